/* The per-thread default stream, which is another stream on each thread. */
#include "rig.h"

#define LARGE (16 * MIB)

typedef struct Job {
    const Rig *rig;
    cupool_stream stream;
    cupool_ptr ptr;
    cupool_scope scope;
    uint64_t id;
} Job;

static uint64_t id_of(cupool_stream stream) {
    uint64_t id;
    OK(cupool_stream_get_id(stream, &id));
    return id;
}

GPU_TEST(per_thread, it_allocates_copies_and_captures_like_any_borrowed_stream) {
    cupool_stream stream = borrow(rig, CU_STREAM_PER_THREAD, CUPOOL_STREAM_OUTLIVES_POOL);
    cupool_stream again = borrow(rig, CU_STREAM_PER_THREAD, 0);
    CHECK(native_of(stream) == CU_STREAM_PER_THREAD);
    EQUAL(id_of(again), id_of(stream));
    cupool_ptr ptr = raw_on(rig, stream, LARGE);
    set_pattern(ptr, 3, LARGE, stream);
    CHECK(has_pattern(ptr, 3, LARGE, stream) && has_pattern(ptr, 3, LARGE, rig->a));

    capture_begin(CU_STREAM_PER_THREAD);
    set_bytes(ptr, 4, 4096, stream);
    OK(cupool_free(ptr, stream));
    CUgraphExec executable = instantiate(capture_end(CU_STREAM_PER_THREAD, 1));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, LARGE);
    OK(cupool_release(stream));
    OK(cupool_release(again));
    destroy_and_see_memory_return(rig, executable);
}

static void write_nines(void *argument, int index) {
    Job *job = argument;
    (void)index;
    CHECK(id_of(job->stream) != job->id);
    for (int i = 0; i < 3; i++) {
        cupool_ptr ptr = raw_on(job->rig, job->stream, 4096);
        CHECK(ptr != job->ptr);
        OK(cupool_fill(ptr, 9, 1, 4096, job->stream, CUPOOL_COPY_WAIT));
        OK(cupool_free(ptr, job->stream));
    }
    cupool_ptr member;
    FAILS(cupool_scope_alloc(job->scope, 1, &member), INVALID_ARGUMENT, "another thread's");
}

GPU_TEST(per_thread, one_handle_gives_each_thread_its_own_stream_and_blocks) {
    Job job = {.rig = rig, .stream = borrow(rig, CU_STREAM_PER_THREAD, 0)};
    cupool_ptr result = raw_on(rig, job.stream, 4096);
    job.id = id_of(job.stream);
    job.ptr = raw_on(rig, job.stream, 4096);
    OK(cupool_scope_create(rig->pool, job.stream, NULL, &job.scope));
    OK(cupool_fill(job.ptr, 7, 1, 4096, job.stream, CUPOOL_COPY_WAIT));
    hold(CU_STREAM_PER_THREAD);
    OK(cupool_copy(result, job.ptr, 4096, job.stream, 0));
    OK(cupool_free(job.ptr, 0));
    on_threads(1, write_nines, &job);
    open_gate();
    CHECK(has_bytes(result, 7, 4096, job.stream));
    OK(cupool_free(result, job.stream));
    OK(cupool_release(job.scope));
    OK(cupool_release(job.stream));
}

static void allocate_and_end(void *argument, int index) {
    const Job *job = argument;
    (void)index;
    cupool_ptr ptr = raw_on(job->rig, job->stream, 64 * MIB);
    OK(cupool_fill(ptr, 1, 1, 4096, job->stream, CUPOOL_COPY_WAIT));
    OK(cupool_free(ptr, 0));
}

static void see_a_new_stream(void *argument, int index) {
    Job *job = argument;
    (void)index;
    allocate_and_end(job, index);
    CHECK(id_of(job->stream) != job->id);
    job->id = id_of(job->stream);
}

/* It may have an ended thread's stack, while that thread's work is still to come. */
GPU_TEST(per_thread, a_later_thread_has_another_stream) {
    Job job = {.rig = rig, .stream = borrow(rig, CU_STREAM_PER_THREAD, 0)};
    for (int i = 0; i < 4; i++)
        on_threads(1, see_a_new_stream, &job);
    OK(cupool_release(job.stream));
}

GPU_TEST(per_thread, threads_that_have_ended_leave_little_memory) {
    Job job = {.rig = rig, .stream = borrow(rig, CU_STREAM_PER_THREAD, 0)};
    for (int i = 0; i < 64; i++)
        on_threads(1, allocate_and_end, &job);
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= GIB);
    OK(cupool_release(job.stream));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}
