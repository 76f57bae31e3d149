/* Two jobs take turns on one GPU. Each has an expandable pool, which it pauses after its turn. */
#include "example.h"

#define WEIGHT_BYTES (64 * MIB)

typedef struct Job {
    cupool_pool pool;
    cupool_ptr weights;
} Job;

static Job start_job(cupool_device device, cupool_stream stream, const char *name) {
    cupool_pool_options options = {
        .struct_size = sizeof options, .flags = CUPOOL_POOL_EXPANDABLE, .name = name};
    Job job;
    check(cupool_pool_create(device, &options, &job.pool));
    check(cupool_alloc(job.pool, WEIGHT_BYTES, stream, &job.weights));
    check(cupool_fill(job.weights, 0, 4, WEIGHT_BYTES, stream, 0));
    check(cupool_pool_pause(job.pool, 0));
    return job;
}

/* The weights come back at the same address, as the job's last turn left them. */
static void take_turn(Job job, cupool_stream stream, uint32_t turn) {
    uint32_t weight;
    check(cupool_pool_resume(job.pool));
    check(cupool_copy((cupool_ptr)(uintptr_t)&weight, job.weights, sizeof weight, stream, 0));
    expect(weight == turn, "the weights of the last turn");
    check(cupool_fill(job.weights, turn + 1, 4, WEIGHT_BYTES, stream, 0));
    check(cupool_pool_pause(job.pool, 0));
}

int main(void) {
    cupool_device device = open_device();
    cupool_stream stream;
    check(cupool_stream_create(device, 0, &stream));
    Job jobs[] = {start_job(device, stream, "train"), start_job(device, stream, "serve")};
    for (uint32_t turn = 0; turn < 3; turn++)
        for (int i = 0; i < 2; i++)
            take_turn(jobs[i], stream, turn);

    cupool_pool_stats stats = {.struct_size = sizeof stats};
    check(cupool_pool_get_stats(jobs[0].pool, &stats));
    printf("%d MiB are paused, and %d MiB are reserved\n", (int)(stats.paused_bytes / MIB),
           (int)(stats.reserved_bytes / MIB));

    /* A paused pool's blocks are freed as any others are. */
    for (int i = 0; i < 2; i++) {
        check(cupool_free(jobs[i].weights, 0));
        check(cupool_release(jobs[i].pool));
    }
    check(cupool_release(stream));
    check(cupool_release(device));
    return 0;
}
