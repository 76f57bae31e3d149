#include "streams.h"

#include "random.h"
#include "turns.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void *array(size_t count, size_t bytes) {
    void *items = calloc(count, bytes);
    if (!items)
        abort();
    return items;
}

static void open_lanes(const Subject *subject, Lane lanes[MAX_LANES], uint32_t count,
                       bool borrowed) {
    if (!count || count > MAX_LANES)
        abort();
    for (uint32_t i = 0; i < count; i++)
        lanes[i] = lane_open(subject, borrowed);
}

/* As likely in each power of two. */
static uint64_t size_between(uint64_t *seed, uint64_t least, uint32_t doublings) {
    uint64_t low = least << random_below(seed, doublings);
    return (low + low * random_below(seed, 1024) / 1024) & ~UINT64_C(3);
}

double load_results(const Subject *subject, uint32_t requests, uint64_t kept_bytes) {
    uint64_t *results = array(requests, sizeof *results);
    Lane reader = lane_open(subject, false);
    double start = now_us();
    for (uint32_t i = 0; i < requests; i++) {
        Lane lane = lane_open(subject, false);
        uint64_t scratch = subject_alloc(subject, 16 * MIB, lane);
        results[i] = subject_alloc(subject, kept_bytes, lane);
        subject_paint(subject, scratch, MIB, i, lane);
        subject_paint(subject, results[i], kept_bytes, i, lane);
        subject_check(subject, scratch, MIB, i, lane);
        subject_free(subject, scratch, lane, true);
        lane_wait(lane);
        lane_close(lane, false);
    }
    double us = (now_us() - start) / requests;
    for (uint32_t i = 0; i < requests; i++) {
        subject_check(subject, results[i], kept_bytes, i, reader);
        subject_free(subject, results[i], reader, true);
    }
    lane_close(reader, false);
    free(results);
    return us;
}

double load_jobs(const Subject *subject, uint32_t streams, uint32_t jobs) {
    Lane lanes[MAX_LANES];
    open_lanes(subject, lanes, streams, false);
    uint64_t room = free_on_device();
    uint64_t *kept = array(jobs + room / (256 * MIB) + 2, sizeof *kept);
    uint64_t seed = 1;
    for (uint32_t job = 0; job < jobs; job++) {
        Lane lane = lanes[job % streams];
        uint64_t scratch[16];
        for (uint32_t i = 0; i < 16; i++) {
            scratch[i] =
                subject_alloc(subject, size_between(&seed, 25 * MIB / 4, 5) + 2 * MIB, lane);
            subject_paint(subject, scratch[i], MIB, i, lane);
            if (i == 8)
                subject_paint(subject, kept[job] = subject_alloc(subject, MIB, lane), MIB, job,
                              lane);
        }
        for (uint32_t i = 0; i < 16; i++) {
            subject_check(subject, scratch[i], MIB, i, lane);
            subject_free(subject, scratch[i], lane, true);
        }
        lane_wait(lane);
    }
    uint32_t count = jobs;
    while ((kept[count] = subject_try_alloc(subject, 256 * MIB, lanes[0])))
        count++;
    for (uint32_t i = 0; i < count; i++) {
        Lane lane = lanes[i < jobs ? i % streams : 0];
        if (i < jobs)
            subject_check(subject, kept[i], MIB, i, lane);
        subject_free(subject, kept[i], lane, true);
    }
    for (uint32_t i = 0; i < streams; i++)
        lane_close(lanes[i], false);
    free(kept);
    return (double)(jobs + (count - jobs) * UINT64_C(256)) * MIB / (double)room;
}

double load_side_by_side(const Subject *subject, uint32_t streams, uint64_t bytes, uint32_t steps) {
    Lane lanes[MAX_LANES];
    open_lanes(subject, lanes, streams, false);
    double start = now_us();
    for (uint32_t step = 0; step < steps; step++) {
        for (uint32_t i = 0; i < streams; i++) {
            uint64_t blocks[8];
            for (uint32_t j = 0; j < 8; j++)
                subject_paint(subject, blocks[j] = subject_alloc(subject, bytes / 8, lanes[i]), MIB,
                              step + i + j, lanes[i]);
            subject_dawdle(subject, 5000, lanes[i]);
            for (uint32_t j = 0; j < 8; j++) {
                subject_check(subject, blocks[j], MIB, step + i + j, lanes[i]);
                subject_free(subject, blocks[j], lanes[i], true);
            }
        }
        for (uint32_t i = 0; i < streams; i++)
            lane_wait(lanes[i]);
    }
    double us = (now_us() - start) / steps;
    for (uint32_t i = 0; i < streams; i++)
        lane_close(lanes[i], false);
    return us;
}

/* The first tenth of the steps warm it up. */
static double time_pairs(const Subject *subject, Lane lane, uint64_t bytes, uint32_t steps,
                         bool syncs) {
    double start = 0;
    for (uint32_t i = 0; i < steps / 10 + steps; i++) {
        start = i == steps / 10 ? now_us() : start;
        subject_free(subject, subject_alloc(subject, bytes, lane), lane, true);
        if (syncs)
            lane_synchronize(lane);
    }
    return (now_us() - start) / steps;
}

double load_holes(const Subject *subject, uint32_t holes, uint32_t steps) {
    uint64_t(*blocks)[2] = array(holes, sizeof *blocks);
    Lane lane = lane_open(subject, false);
    Lane other = lane_open(subject, false);
    time_pairs(subject, other, 4 * KIB, 1, false);
    for (uint32_t i = 0; i < holes; i++) {
        blocks[i][0] = subject_alloc(subject, 3 * MIB, lane);
        blocks[i][1] = subject_alloc(subject, MIB, lane);
    }
    for (uint32_t i = 0; i < holes; i++)
        subject_free(subject, blocks[i][0], lane, true);
    lane_synchronize(lane);
    double us = time_pairs(subject, lane, MIB, steps, false);
    for (uint32_t i = 0; i < holes; i++)
        subject_free(subject, blocks[i][1], lane, true);
    lane_close(lane, false);
    lane_close(other, false);
    free(blocks);
    return us;
}

double load_graphs(const Subject *subject, uint32_t graphs, uint32_t steps) {
    CUgraph *all = array(graphs, sizeof(CUgraph));
    Lane lane = lane_open(subject, false);
    cupool_pool_options ordinary = {.struct_size = sizeof ordinary,
                                    .flags = CUPOOL_POOL_ORDINARY_IN_CAPTURE};
    if (subject->kind != BARE_DRIVER && cupool_pool_configure(subject->pool, &ordinary))
        abort();
    for (uint32_t i = 0; i < graphs; i++) {
        DRIVE(cuStreamBeginCapture(lane.native, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        uint64_t scratch = subject_alloc(subject, 4 * KIB, lane);
        subject_paint(subject, scratch, 4 * KIB, i, lane);
        subject_free(subject, scratch, lane, true);
        DRIVE(cuStreamEndCapture(lane.native, &all[i]));
    }
    double us = time_pairs(subject, lane, 4 * KIB, steps, true);
    for (uint32_t i = 0; i < graphs; i++)
        DRIVE(cuGraphDestroy(all[i]));
    lane_close(lane, false);
    free((void *)all);
    return us;
}

/* ---- Under a garbage collector ---- */

#define MAX_OBJECTS 65536

typedef struct Object {
    uint64_t ptr, bytes;
    uint32_t seed;
    Lane lane;
} Object;

typedef struct Objects {
    Object all[MAX_OBJECTS];
    uint32_t count;
    uint64_t bytes;
} Objects;

typedef struct Collector {
    const Subject *subject;
    CUcontext context;
    Objects kept, garbage[2];
    Objects *dropped, *doomed; /* the finalizer frees the second */
    pthread_t finalizer;
    bool is_finalizing;
    _Atomic uint64_t held_bytes;
} Collector;

static void add_object(Objects *objects, Object object) {
    objects->all[objects->count++] = object;
    objects->bytes += object.bytes;
}

static void *finalize(void *argument) {
    Collector *collector = argument;
    Objects *doomed = collector->doomed;
    DRIVE(cuCtxSetCurrent(collector->context));
    for (const Object *object = doomed->all; object < doomed->all + doomed->count; object++) {
        subject_free(collector->subject, object->ptr, object->lane, false);
        collector->held_bytes -= object->bytes;
    }
    doomed->bytes = doomed->count = 0;
    return NULL;
}

static void await_finalizer(Collector *collector) {
    if (collector->is_finalizing)
        pthread_join(collector->finalizer, NULL);
    collector->is_finalizing = false;
}

static void collect(Collector *collector) {
    await_finalizer(collector);
    Objects *empty = collector->doomed;
    collector->doomed = collector->dropped;
    collector->dropped = empty;
    if (pthread_create(&collector->finalizer, NULL, finalize, collector))
        abort();
    collector->is_finalizing = true;
}

static void drop(Collector *collector, Object object) {
    subject_check(collector->subject, object.ptr, object.bytes, object.seed, object.lane);
    add_object(collector->dropped, object);
}

static void drop_kept(Collector *collector, uint32_t index) {
    Objects *kept = &collector->kept;
    kept->bytes -= kept->all[index].bytes;
    drop(collector, kept->all[index]);
    kept->all[index] = kept->all[--kept->count];
}

static void new_object(Collector *collector, Lane lane, uint64_t max_bytes, uint64_t *seed) {
    Object object = {0, size_between(seed, 4 * KIB, 14), random_below(seed, UINT32_MAX), lane};
    if (collector->dropped->bytes + object.bytes > max_bytes / 2)
        collect(collector);
    if (collector->held_bytes + object.bytes > max_bytes)
        await_finalizer(collector);
    object.ptr = subject_alloc(collector->subject, object.bytes, lane);
    collector->held_bytes += object.bytes;
    subject_paint(collector->subject, object.ptr, object.bytes, object.seed, lane);
    if (random_below(seed, 8))
        drop(collector, object);
    else
        add_object(&collector->kept, object);
    while (collector->kept.bytes > max_bytes / 2)
        drop_kept(collector, random_below(seed, collector->kept.count));
}

double load_collected(const Subject *subject, Collected load) {
    Collector *collector = array(1, sizeof *collector);
    collector->subject = subject;
    collector->dropped = &collector->garbage[0];
    collector->doomed = &collector->garbage[1];
    DRIVE(cuCtxGetCurrent(&collector->context));
    Lane lanes[MAX_LANES];
    Lane background = lane_open(subject, true);
    open_lanes(subject, lanes, load.streams, true);
    uint64_t seed = 1;
    uint32_t warm_up = load.requests / 3;
    double start = 0;
    double busy_until = 0;
    for (uint32_t i = 0; i < load.requests; i++) {
        double now = now_us();
        start = i == warm_up ? now : start;
        /* The next kernel is launched when the last has half of its time left. */
        if (load.kernel_us && now + (double)load.kernel_us / 2 > busy_until) {
            subject_dawdle(subject, load.kernel_us, background);
            busy_until = (now > busy_until ? now : busy_until) + (double)load.kernel_us;
        }
        Lane lane = lanes[random_below(&seed, load.streams)];
        for (int j = 0; j < 8; j++)
            new_object(collector, lane, load.max_bytes, &seed);
        lane_wait(lane);
    }
    double us = (now_us() - start) / (load.requests - warm_up);
    while (collector->kept.count)
        drop_kept(collector, 0);
    collect(collector);
    await_finalizer(collector);
    for (uint32_t i = 0; i < load.streams; i++)
        lane_close(lanes[i], true);
    lane_close(background, true);
    free(collector);
    return us;
}
