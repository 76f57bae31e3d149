/* Memory that a stream reads unknown to cupool: that of an unmarked pool, and exports. In each test
 * the reader is held, so the GPU is behind the host. */
#include "rig.h"

#include <unistd.h>

#define BYTES (64 * MIB)
#define PART  4096

/* A stream that cupool is never told of, and where it copies what it reads. */
typedef struct Reader {
    CUstream stream;
    CUdeviceptr seen;
} Reader;

static Reader reader_open(void) {
    Reader reader = {.stream = new_native_stream()};
    NATIVE(cuMemAlloc(&reader.seen, PART));
    return reader;
}

/* Fills a block with sevens, and has the reader copy them once the gate opens. */
static void read_later(Reader reader, cupool_ptr ptr, cupool_stream home) {
    OK(cupool_fill(ptr, 7, 1, PART, home, CUPOOL_COPY_WAIT));
    hold(reader.stream);
    NATIVE(cuMemcpyAsync(reader.seen, ptr, PART, reader.stream));
}

static void expect_sevens(const Rig *rig, Reader reader) {
    open_gate();
    NATIVE(cuStreamSynchronize(reader.stream));
    CHECK(has_bytes(reader.seen, 7, PART, rig->b));
    NATIVE(cuStreamDestroy(reader.stream));
    NATIVE(cuMemFree(reader.seen));
}

/* Allocates blocks, and has finished writing nines to them when it returns. Both streams have
 * caught up before each, which gives cupool every chance to hand memory on. */
static void write_nines(const Rig *rig, cupool_stream stream, uint64_t bytes) {
    cupool_ptr ptrs[6];
    uint32_t done;
    for (int i = 0; i < 6; i++) {
        NATIVE(cuStreamSynchronize(native_of(rig->a)));
        OK(cupool_stream_query(rig->a, &done));
        ptrs[i] = raw_on(rig, stream, bytes);
        OK(cupool_fill(ptrs[i], 9, 1, PART, stream, CUPOOL_COPY_WAIT));
    }
    for (int i = 0; i < 6; i++)
        OK(cupool_free(ptrs[i], 0));
}

static void use_unmarked_pool(Rig *rig, cupool_pool_options options) {
    options.flags |= CUPOOL_POOL_UNMARKED_STREAMS;
    use_pool_with(rig, options);
}

/* ---- Unmarked pools ---- */

GPU_TEST(unmarked, another_stream_gets_a_block_only_after_the_gpu) {
    for (int named = 0; named < 2; named++) {
        use_unmarked_pool(rig, (cupool_pool_options){0});
        Reader reader = reader_open();
        cupool_ptr ptr = raw_on(rig, rig->a, BYTES);
        read_later(reader, ptr, rig->a);
        OK(cupool_free(ptr, named ? rig->a : 0));
        write_nines(rig, rig->b, BYTES);
        expect_sevens(rig, reader);
    }
}

GPU_TEST(unmarked, its_own_streams_growth_passes_no_segment_on) {
    need_cache(rig);
    use_unmarked_pool(rig, (cupool_pool_options){0});
    Reader reader = reader_open();
    cupool_ptr ptr = raw_on(rig, rig->a, BYTES);
    read_later(reader, ptr, rig->a);
    OK(cupool_free(ptr, 0));
    /* In a range the larger block covers the freed one, which its own stream may reuse. */
    cupool_ptr larger = raw_on(rig, rig->a, 4 * BYTES);
    write_nines(rig, rig->b, BYTES);
    expect_sevens(rig, reader);
    OK(cupool_free(larger, 0));
}

GPU_TEST(unmarked, no_way_of_giving_memory_back_overtakes_a_reader) {
    enum { FLUSH, SYNC, IDLE_CAP, STREAM_RELEASE, POOL_RELEASE, TRIM, SPILLED, WAYS };
    for (int way = 0; way < WAYS; way++) {
        /* A sync frees the pinned memory of a checked pool that is gone, which waits for the GPU.
         */
        if (way == POOL_RELEASE && (info_of(rig->pool).flags & CUPOOL_POOL_CHECKED))
            continue;
        use_unmarked_pool(
            rig, (cupool_pool_options){.release_threshold = way == SYNC ? CUPOOL_KEEP_NONE : 0,
                                       .max_idle_bytes = way == IDLE_CAP ? CUPOOL_KEEP_NONE : 0,
                                       .limit_bytes = way == SPILLED ? 1 : 0,
                                       .spill_bytes = way == SPILLED ? GIB : 0});
        Reader reader = reader_open();
        uint64_t bytes = way == SPILLED ? MIB : BYTES;
        cupool_stream home;
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &home));
        cupool_ptr ptr = raw_on(rig, home, bytes);
        read_later(reader, ptr, home);
        OK(cupool_free(ptr, 0));
        if (way == FLUSH)
            OK(cupool_stream_flush(home));
        if (way == POOL_RELEASE)
            use_unmarked_pool(rig, (cupool_pool_options){0});
        if (way == TRIM) {
            open_gate_soon();
            OK(cupool_pool_trim(rig->pool, 0));
            CHECK(gate_is_open());
            EQUAL(stats_of(rig->pool).reserved_bytes, 0);
        }
        for (int i = 0; i < 2 && way != STREAM_RELEASE; i++)
            OK(cupool_stream_synchronize(home));
        OK(cupool_release(home));
        write_nines(rig, rig->b, bytes);
        expect_sevens(rig, reader);
        OK(cupool_pool_trim(rig->pool, 0));
        EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    }
}

GPU_TEST(unmarked, a_shortage_waits_for_the_reader_and_then_takes_its_memory) {
    use_unmarked_pool(rig, (cupool_pool_options){0});
    Reader reader = reader_open();
    CUdeviceptr ballast = leave_room(GIB);
    cupool_ptr ptr = raw_on(rig, rig->a, 600 * MIB);
    read_later(reader, ptr, rig->a);
    OK(cupool_free(ptr, rig->a));
    open_gate_soon();
    ptr = raw_on(rig, rig->b, 600 * MIB);
    CHECK(gate_is_open());
    set_bytes(ptr, 9, PART, rig->b);
    expect_sevens(rig, reader);
    OK(cupool_free(ptr, 0));
    drop_ballast(ballast);
}

GPU_TEST(unmarked, its_own_stream_reuses_a_block_at_once) {
    need_cache(rig);
    use_unmarked_pool(rig, (cupool_pool_options){0});
    cupool_ptr first = raw_on(rig, rig->a, BYTES);
    OK(cupool_free(first, 0));
    hold(native_of(rig->b));
    for (int i = 0; i < 20; i++) {
        EQUAL(raw_on(rig, rig->a, BYTES), first);
        OK(cupool_free(first, i % 2 ? rig->a : 0));
    }
}

GPU_TEST(unmarked, streams_in_turn_pass_their_memory_on_once_the_gpu_has) {
    need_no_checks(rig);
    enum { STREAMS = 16 };
    need_context_events(rig);
    use_unmarked_pool(rig, (cupool_pool_options){0});
    uint64_t bytes = BYTES;
    cupool_stream streams[STREAMS];
    for (int i = 0; i < STREAMS; i++) {
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &streams[i]));
        cupool_ptr ptr = raw_on(rig, streams[i], bytes);
        set_bytes(ptr, 1, PART, streams[i]);
        OK(cupool_free(ptr, 0));
        NATIVE(cuCtxSynchronize());
    }
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= 3 * bytes);
    for (int i = 0; i < STREAMS; i++)
        OK(cupool_release(streams[i]));
}

GPU_TEST(unmarked, no_stream_waits_for_a_stalled_one_while_there_is_room) {
    need_cache(rig);
    use_unmarked_pool(rig, (cupool_pool_options){.max_queued_bytes = BYTES});
    cupool_stream streams[6];
    for (int i = 0; i < 6; i++)
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &streams[i]));
    hold(native_of(rig->b));
    for (int i = 0; i < 6; i++)
        OK(cupool_free(raw_on(rig, streams[i], 2 * BYTES), streams[i]));
    CHECK(!gate_is_open());
    for (int i = 0; i < 6; i++)
        OK(cupool_release(streams[i]));
}

static void read_a_dying_graphs_output(Rig *rig, cupool_pool_options options) {
    options.flags |= CUPOOL_POOL_ORDINARY_IN_CAPTURE;
    use_unmarked_pool(rig, options);
    Reader reader = reader_open();
    CUstream native = native_of(rig->a);
    capture_begin(native);
    cupool_ptr output = raw_on(rig, rig->a, BYTES);
    set_bytes(output, 7, PART, rig->a);
    OK(cupool_free(output, rig->a));
    CUgraphExec executable = instantiate(capture_end(native, 1));
    NATIVE(cuGraphLaunch(executable, native));
    /* The GPU passes the free here, and the read comes later. */
    OK(cupool_free(raw_on(rig, rig->b, PART), 0));
    OK(cupool_pool_trim(rig->pool, 0));
    NATIVE(cuStreamSynchronize(native));
    hold(reader.stream);
    NATIVE(cuMemcpyAsync(reader.seen, output, PART, reader.stream));
    NATIVE(cuGraphExecDestroy(executable));
    usleep(20000);
    for (int i = 0; i < 5000 && stats_of(rig->pool).graph_bytes; i++)
        usleep(1000);
    write_nines(rig, rig->a, BYTES);
    write_nines(rig, rig->b, BYTES);
    expect_sevens(rig, reader);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

GPU_TEST(unmarked, a_dead_graphs_memory_waits_for_what_read_it_while_the_graph_lived) {
    read_a_dying_graphs_output(rig, (cupool_pool_options){0});
    read_a_dying_graphs_output(rig, (cupool_pool_options){.flags = CUPOOL_POOL_DIRECT});
}

ANY_TEST(unmarked, the_flag_stays_set) {
    cupool_pool_options options = {.struct_size = sizeof options,
                                   .flags = CUPOOL_POOL_UNMARKED_STREAMS};
    OK(cupool_pool_configure(rig->pool, &options));
    OK(cupool_pool_configure(rig->pool, NULL));
    CHECK(info_of(rig->pool).flags & CUPOOL_POOL_UNMARKED_STREAMS);
    OK(cupool_free(raw_on(rig, rig->a, MIB), 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

/* ---- Exports ---- */

GPU_TEST(exports, a_block_goes_to_nobody_before_the_gpu_and_its_release_does_not_wait) {
    enum { RAW, BUFFER, BORROWED, WAYS };
    for (int round = 0; round < POOL_KINDS * WAYS; round++) {
        int way = round % WAYS;
        use_pool_with(rig, pool_kinds[round / WAYS]);
        Reader reader = reader_open();
        cupool_buffer buffer = way == BUFFER ? buffer_on(rig, rig->a, PART) : 0;
        cupool_ptr ptr = buffer ? address_of(buffer) : raw_on(rig, rig->a, PART);
        if (way == BORROWED)
            OK(cupool_buffer_wrap(ptr + 8, 8, rig->a, CUPOOL_BORROWED, &buffer));
        OK(buffer ? cupool_buffer_mark_exported(buffer) : cupool_pointer_mark_exported(ptr + 1));
        /* Pinning memory may wait for the GPU, so the pool grows first. */
        write_nines(rig, rig->a, PART);
        read_later(reader, ptr, rig->a);
        OK(cupool_release(buffer));
        OK(cupool_free(way == BUFFER ? 0 : ptr, rig->a));
        write_nines(rig, rig->a, PART);
        CHECK(!gate_is_open());
        expect_sevens(rig, reader);
        OK(cupool_pool_trim(rig->pool, 0));
        EQUAL(stats_of(rig->pool).reserved_bytes + stats_of(rig->pool).queued_bytes, 0);
    }
}

GPU_TEST(exports, a_workspace_is_reused_only_after_the_gpu) {
    need_context_events(rig);
    Reader reader = reader_open();
    cupool_scope_options options = {.struct_size = sizeof options,
                                    .workspace = buffer_on(rig, rig->a, PART)};
    cupool_scope scope;
    cupool_ptr member;
    OK(cupool_scope_create(rig->pool, rig->a, &options, &scope));
    OK(cupool_scope_alloc(scope, PART, &member));
    OK(cupool_pointer_mark_exported(member));
    read_later(reader, member, rig->a);
    OK(cupool_scope_free(scope, member));
    OK(cupool_scope_alloc(scope, PART, &member));
    set_bytes(member, 9, PART, rig->a);
    uint32_t done = 0;
    for (int i = 0; i < 100 && !done; i++)
        OK(cupool_stream_query(rig->a, &done));
    CHECK(!done);
    expect_sevens(rig, reader);
    OK(cupool_release(scope));
    OK(cupool_release(options.workspace));
}

static void export_and_release(const Rig *rig, uint64_t bytes) {
    cupool_buffer buffer = buffer_on(rig, rig->a, bytes);
    set_bytes(address_of(buffer), 1, PART, rig->a);
    OK(cupool_buffer_mark_exported(buffer));
    OK(cupool_release(buffer));
}

GPU_TEST(exports, a_loop_of_them_takes_little_memory) {
    need_no_checks(rig);
    need_context_events(rig);
    for (int i = 0; i < 100; i++) {
        export_and_release(rig, BYTES);
        NATIVE(cuCtxSynchronize());
    }
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= 4 * BYTES);
    OK(cupool_stream_synchronize(rig->a));
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
}

GPU_TEST(exports, they_are_bounded_where_no_event_may_be_recorded) {
    need_no_checks(rig);
    cupool_announcement announcement;
    OK(cupool_device_announce_capture(rig->device, &announcement));
    for (int i = 0; i < 100; i++)
        export_and_release(rig, BYTES);
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= GIB);
    OK(cupool_release(announcement));
}

GPU_TEST(exports, behind_a_stalled_stream_they_are_bounded_by_the_cap_on_queued_bytes) {
    need_no_checks(rig);
    use_pool_with(rig, (cupool_pool_options){.max_queued_bytes = 2 * BYTES});
    hold(native_of(rig->b));
    open_gate_soon();
    for (int i = 0; i < 16; i++)
        export_and_release(rig, BYTES);
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= 6 * BYTES);
}

static void count_release(void *count, cupool_ptr ptr, uint64_t bytes) {
    *(int *)count += ptr && bytes;
}

GPU_TEST(exports, a_loan_is_returned_after_the_gpu_with_no_allocation_to_prompt_it) {
    need_context_events(rig);
    static int returned;
    cupool_buffer_wrap_options options = {sizeof options, 0, count_release, &returned};
    Reader reader = reader_open();
    CUdeviceptr theirs;
    returned = 0;
    NATIVE(cuMemAlloc(&theirs, PART));
    read_later(reader, theirs, rig->a);
    for (int i = 0; i < 200; i++) {
        cupool_buffer loan;
        if (i == 50) {
            EQUAL((uint64_t)returned, 0);
            expect_sevens(rig, reader);
        }
        OK(cupool_buffer_wrap_ex(theirs, PART, rig->a, CUPOOL_BORROWED, &options, &loan));
        OK(cupool_buffer_mark_exported(loan));
        OK(cupool_release(loan));
        NATIVE(cuStreamSynchronize(native_of(rig->a)));
    }
    CHECK(returned >= 150);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL((uint64_t)returned, 200);
    NATIVE(cuMemFree(theirs));
}

GPU_TEST(exports, the_next_open_gives_back_those_of_a_closed_device) {
    cupool_buffer buffer = buffer_on(rig, rig->a, BYTES);
    cupool_ptr ptr = address_of(buffer);
    OK(cupool_buffer_mark_exported(buffer));
    rig_release(rig);
    OK(cupool_release(buffer));
    CHECK(driver_knows(ptr));
    finish_releases();
    CHECK(!driver_knows(ptr));
}

ANY_TEST(exports, marking_refuses_what_cupool_does_not_own) {
    int mine;
    OK(cupool_pointer_mark_exported(0));
    FAILS(cupool_pointer_mark_exported(HOST(&mine)), INVALID_POINTER, "not in a block");
    FAILS(cupool_buffer_mark_exported(rig->pool), WRONG_HANDLE_KIND, "pool");
    export_and_release(rig, PART);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}
