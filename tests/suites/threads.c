/* Many threads at once. */
#include "random.h"
#include "rig.h"

#include <pthread.h>
#include <stdatomic.h>

static pthread_barrier_t line;

static void fail_own_way(void *argument, int index) {
    const Rig *rig = argument;
    cupool_ptr ptr;
    CHECK(*cupool_last_error() == '\0');
    for (int round = 0; round < 100; round++) {
        CHECK(index ? cupool_alloc(rig->pool, UINT64_MAX, rig->a, &ptr) : cupool_release(12345));
        pthread_barrier_wait(&line);
        OK(cupool_free(raw_on(rig, rig->a, 1), 0));
        CHECK(strstr(cupool_last_error(),
                     index ? "cupool_alloc: 18446744073709551615" : "cupool_release: 0x3039"));
    }
}

ANY_TEST(threads, each_thread_keeps_its_own_error_through_successes) {
    pthread_barrier_init(&line, NULL, 2);
    on_threads(2, fail_own_way, rig);
}

typedef struct Contest {
    const Rig *rig;
    cupool_handle handles[4]; /* a pool, a stream, a buffer and a raw block */
    atomic_int wins[4];
} Contest;

static bool is_ok_or_stale(cupool_status status) {
    return status == CUPOOL_OK || status == CUPOOL_ERROR_STALE_HANDLE;
}

static void use_and_release(void *argument, int index) {
    Contest *contest = argument;
    const cupool_handle *h = contest->handles;
    pthread_barrier_wait(&line);
    for (int turn = 0; turn < 4; turn++) {
        cupool_handle made[2];
        CHECK(is_ok_or_stale(cupool_buffer_alloc(h[0], 100, h[1], &made[0])));
        CHECK(is_ok_or_stale(cupool_share(h[2], &made[1])));
        CHECK(is_ok_or_stale(cupool_stream_synchronize(h[1])));
        int which = (turn + index) % 4;
        contest->wins[which] +=
            (which == 3 ? cupool_free(h[3], 0) : cupool_release(h[which])) == CUPOOL_OK;
        OK(cupool_release(made[0]));
        OK(cupool_release(made[1]));
    }
}

ANY_TEST(threads, of_racing_releases_one_wins_and_other_calls_see_a_stale_handle) {
    pthread_barrier_init(&line, NULL, 4);
    for (int round = 0; round < 150; round++) {
        Contest contest = {.rig = rig};
        OK(cupool_pool_create(rig->device, NULL, &contest.handles[0]));
        OK(cupool_stream_create(rig->device, 0, &contest.handles[1]));
        OK(cupool_buffer_alloc(contest.handles[0], 100, contest.handles[1], &contest.handles[2]));
        contest.handles[3] = raw_on(rig, rig->a, 100);
        on_threads(4, use_and_release, &contest);
        for (int i = 0; i < 4; i++)
            EQUAL((uint64_t)contest.wins[i], 1);
    }
}

enum { TRAYS = 32 };

typedef struct Market {
    const Rig *rig;
    uint64_t round;
    _Atomic cupool_buffer trays[TRAYS];
} Market;

/* A buffer's bytes follow from its size, so whoever takes it can check them. */
static void check_and_release(cupool_buffer buffer, cupool_stream stream, bool on_stream) {
    cupool_ptr ptr;
    uint64_t bytes;
    OK(cupool_buffer_get_range(buffer, &ptr, &bytes));
    CHECK(has_bytes(ptr, (uint8_t)bytes, bytes, stream));
    /* This is still to run at the release, and must not reach the block's next owner. */
    set_bytes(ptr, (uint8_t)~bytes, bytes, stream);
    OK(on_stream ? cupool_buffer_release_on(buffer, stream) : cupool_release(buffer));
}

static void trade(void *argument, int index) {
    Market *market = argument;
    const Rig *rig = market->rig;
    uint64_t random = market->round * 100 + (uint64_t)index;
    cupool_stream stream;
    OK(index == 0   ? cupool_device_default_stream(rig->device, &stream)
       : index == 1 ? cupool_share(rig->a, &stream)
                    : cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &stream));
    for (int step = 0; step < 100; step++) {
        uint64_t bytes = random_size(&random, 20);
        cupool_buffer buffer = buffer_on(rig, stream, bytes);
        set_bytes(address_of(buffer), (uint8_t)bytes, bytes, stream);
        OK(cupool_stream_synchronize(stream));
        buffer = atomic_exchange(&market->trays[random_below(&random, TRAYS)], buffer);
        if (buffer)
            check_and_release(buffer, stream, step % 2);
        uint32_t chore = random_below(&random, 40);
        if (chore == 0)
            OK(cupool_pool_trim(rig->pool, 0));
        if (chore == 1)
            OK(cupool_stream_flush(stream));
        if (chore == 2)
            stats_of(rig->pool);
    }
    OK(cupool_release(stream));
}

ANY_TEST(threads, buffers_pass_between_short_lived_threads_and_streams) {
    static Market market;
    for (market.rig = rig; market.round < 4; market.round++)
        on_threads(8, trade, &market);
    for (int i = 0; i < TRAYS; i++)
        check_and_release(market.trays[i], rig->b, false);
    OK(cupool_pool_trim(rig->pool, 0));
    cupool_pool_stats stats = stats_of(rig->pool);
    CHECK(stats.alloc_count == 3200 && stats.free_count == 3200);
    EQUAL(stats.live_bytes + stats.queued_bytes + stats.reserved_bytes, 0);
}

#define WATCHED_STREAMS 64

typedef struct Watched {
    const Rig *rig;
    cupool_stream streams[WATCHED_STREAMS];
    atomic_bool done;
    uint64_t lost;
} Watched;

/* Each round's peak is a new one, and lasts only from an allocation to the next call. */
static void peak_or_watch(void *argument, int index) {
    Watched *watched = argument;
    const Rig *rig = watched->rig;
    /* The reads are counted, since they may starve the other thread of a lock. */
    for (int reads = 0; index && !watched->done && reads < 100000; reads++)
        stats_of(rig->pool);
    uint64_t random = 1;
    for (uint64_t bytes = 1; !index && bytes <= 3000; bytes++) {
        cupool_ptr older =
            raw_on(rig, watched->streams[random_below(&random, WATCHED_STREAMS)], bytes);
        cupool_ptr newer =
            raw_on(rig, watched->streams[random_below(&random, WATCHED_STREAMS)], bytes);
        OK(cupool_free(older, 0));
        OK(cupool_free(newer, 0));
        watched->lost += stats_of(rig->pool).peak_live_bytes < 2 * bytes;
    }
    watched->done = true;
}

ANY_TEST(threads, a_peak_is_not_lost_while_another_thread_reads_the_statistics) {
    Watched watched = {.rig = rig};
    for (int i = 0; i < WATCHED_STREAMS; i++)
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &watched.streams[i]));
    on_threads(2, peak_or_watch, &watched);
    EQUAL(watched.lost, 0);
    for (int i = 0; i < WATCHED_STREAMS; i++)
        OK(cupool_release(watched.streams[i]));
}
