/* Checked pools. Each bug has a correct twin, which must get no report. */
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>

static const cupool_pool_options kinds[] = {
    {.flags = CUPOOL_POOL_CHECKED},
    {.flags = CUPOOL_POOL_CHECKED | CUPOOL_POOL_EXPANDABLE},
    {.flags = CUPOOL_POOL_CHECKED | CUPOOL_POOL_DIRECT},
    {.flags = CUPOOL_POOL_CHECKED | CUPOOL_POOL_PLAIN},
    {.flags = CUPOOL_POOL_CHECKED, .memory = CUPOOL_MEMORY_PINNED},
    {.flags = CUPOOL_POOL_CHECKED, .memory = CUPOOL_MEMORY_MANAGED},
    {.flags = CUPOOL_POOL_CHECKED, .memory = CUPOOL_MEMORY_HOST}};
enum { KINDS = sizeof kinds / sizeof *kinds, KINDS_ON_DEVICE = 4 };

/* A write that cupool knows nothing of. */
static void scribble(const Rig *rig, cupool_ptr ptr, uint64_t bytes, CUstream on) {
    if (rig->ordinal == CUPOOL_HOST || info_of(rig->pool).memory == CUPOOL_MEMORY_HOST)
        memset(ON_CPU(ptr), 7, bytes);
    else
        NATIVE(cuMemsetD8Async(ptr, 7, bytes, on));
}

static bool says(const char *words) {
    return strstr(cupool_last_error(), words) != NULL;
}

static cupool_ptr labelled(const Rig *rig, uint64_t bytes, uint64_t alignment) {
    cupool_alloc_options options = {.struct_size = sizeof options,
                                    .alignment = alignment,
                                    .tag = "weights",
                                    .source = "model.c:12"};
    cupool_ptr ptr;
    OK(cupool_alloc_ex(rig->pool, bytes, rig->a, &options, &ptr));
    return ptr;
}

ANY_TEST(checking, one_byte_outside_a_block_is_reported_once) {
    const uint64_t sizes[] = {1, 512, 1000, 511 * KIB + 1, 512 * KIB, 2 * MIB};
    for (size_t kind = 0; kind < KINDS; kind++) {
        use_pool_with(rig, kinds[kind]);
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
            char offset[64];
            uint64_t alignment = i % 3 == 2 ? MIB : 0;
            cupool_ptr first = labelled(rig, sizes[i], alignment);
            cupool_ptr second = labelled(rig, sizes[i], alignment);
            CHECK(first % (alignment ? alignment : 512) == 0);
            EQUAL(block_at(first).given_bytes, sizes[i]);
            EQUAL(stats_of(rig->pool).live_bytes, 2 * sizes[i]);
            scribble(rig, first, sizes[i], native_of(rig->a));
            OK(cupool_pool_check(rig->pool));

            scribble(rig, first + sizes[i], 1, native_of(rig->a));
            FAILS(cupool_pool_check(rig->pool), CORRUPTED, "past the end of a block");
            (void)snprintf(offset, sizeof offset, "offset %u was changed, to 07.",
                           (unsigned)sizes[i]);
            CHECK(says(offset) && says("\"weights\"") && says("model.c:12, and is still live"));

            scribble(rig, second - 1, 1, native_of(rig->a));
            OK(cupool_note_source("model.c:30"));
            OK(cupool_free(second, 0));
            OK(cupool_free(first, 0));
            FAILS(cupool_pool_check(rig->pool), CORRUPTED, "before the start of a block");
            CHECK(says("offset -1 ") && says("model.c:12, and freed at model.c:30"));
            OK(cupool_pool_check(rig->pool));
        }
        OK(cupool_pool_trim(rig->pool, 0));
        EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    }
}

ANY_TEST(checking, the_line_of_a_free_in_another_pool_or_of_nothing_is_not_blamed) {
    cupool_pool checked;
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_CHECKED};
    OK(cupool_pool_create(rig->device, &options, &checked));
    for (int way = 0; way < 4; way++) {
        bool is_buffer = way & 1;
        bool is_null = way & 2;
        cupool_ptr damaged;
        OK(cupool_alloc(checked, 100, rig->a, &damaged));
        scribble(rig, damaged + 100, 1, native_of(rig->a));
        uint64_t other = is_null     ? 0
                         : is_buffer ? buffer_on(rig, rig->a, 100)
                                     : raw_on(rig, rig->a, 100);
        OK(cupool_note_source("innocent.c:7"));
        OK(is_buffer ? cupool_release(other) : cupool_free(other, 0));
        OK(cupool_free(damaged, 0));
        FAILS(cupool_pool_check(checked), CORRUPTED, "and freed at");
        CHECK(!says("innocent.c"));
    }
    OK(cupool_release(checked));
}

ANY_TEST(checking, a_freed_block_is_watched_and_cannot_be_freed_again) {
    for (size_t kind = 0; kind < KINDS; kind++) {
        use_pool_with(rig, kinds[kind]);
        cupool_ptr ptr = labelled(rig, MIB, 0);
        scribble(rig, ptr, MIB, native_of(rig->a));
        OK(cupool_free(ptr, 0));
        OK(cupool_pool_check(rig->pool));
        cupool_ptr next = raw_on(rig, rig->a, MIB);
        FAILS(cupool_free(ptr, 0), INVALID_POINTER, "already freed");
        CHECK(next != ptr && has_bytes(next, 0xFF, MIB, rig->a));
        scribble(rig, ptr + 300000, 20, native_of(rig->a));
        FAILS(cupool_pool_check(rig->pool), CORRUPTED, "after it was freed");
        CHECK(says("20 bytes from offset 300000 to 300019"));
        OK(cupool_free(next, 0));
    }
}

GPU_TEST(checking, a_kernels_bugs_are_found_by_later_calls_with_the_gpu_behind) {
    native_enter();
    Subject subject = subject_start(rig->device);
    native_leave();
    for (size_t kind = 0; kind < KINDS_ON_DEVICE; kind++) {
        for (int bug = 0; bug < 3; bug++) {
            use_pool_with(rig, kinds[kind]);
            Lane lane = {native_of(rig->a), rig->a};
            cupool_ptr ptr = labelled(rig, MIB, 0);
            native_enter();
            subject_dawdle(&subject, 20000, lane);
            subject_paint(&subject, ptr + MIB - 64, bug == 1 ? 68 : 64, 1, lane);
            OK(cupool_free(ptr, 0));
            lane.native = native_of(rig->a);
            if (bug == 2)
                subject_paint(&subject, ptr, 4, 1, lane);
            native_leave();

            /* Enough frees push it out of the quarantine, and no call waits. */
            cupool_status status = CUPOOL_OK;
            for (int i = 0; i < 1100 && !status; i++)
                if (!(status = cupool_alloc(rig->pool, 100, rig->a, &ptr)))
                    OK(cupool_free(ptr, 0));
            status = status ? status : cupool_stream_synchronize(rig->a);
            EQUAL((uint64_t)status, bug ? CUPOOL_ERROR_CORRUPTED : CUPOOL_OK);
            CHECK(!bug || says(bug == 1 ? "past the end" : "after it was freed"));
            OK(cupool_pool_check(rig->pool));
        }
    }
    native_enter();
    subject_stop(&subject);
    native_leave();
}

static CUstream to_hold;

static void hold_now(void) {
    hold(to_hold);
}

static void hold_at_next_copy(void) {
    cu.sim->before("cuMemcpyAsync", hold_now);
}

GPU_TEST(checking, blocks_that_leave_the_quarantine_together_are_examined_once_all_are_copied) {
    need_simulator();
    use_pool_with(rig, kinds[0]);
    to_hold = native_of(rig->a);
    cupool_ptr sound = raw_on(rig, rig->a, 100);
    cupool_ptr damaged = raw_on(rig, rig->a, 200);
    cupool_ptr large = raw_on(rig, rig->a, 256 * MIB);
    scribble(rig, damaged + 200, 1, to_hold);
    OK(cupool_free(sound, 0));
    OK(cupool_free(damaged, 0));
    OK(cupool_free(large, 0));

    /* The large block pushes the others out, and the GPU stalls between their copies. */
    cu.sim->before("cuMemcpyAsync", hold_at_next_copy);
    for (int i = 0; i < 500; i++)
        OK(cupool_free(raw_on(rig, rig->a, 100), 0));
    open_gate();
    FAILS(cupool_pool_check(rig->pool), CORRUPTED, "past the end of a block of 200 bytes");
    OK(cupool_pool_check(rig->pool));
}

/* A released pool leaves its pinned memory to the device, even if a stream has yet to read it. A
 * checked pool needs pinned memory too, to copy a block's ends to. */
GPU_TEST(checking, a_block_is_not_examined_in_pinned_memory_that_a_stream_still_reads) {
    need_no_checks(rig);
    const uint64_t bytes = 32 * KIB;
    cupool_pool spilling =
        pool_with(rig, (cupool_pool_options){.limit_bytes = 1, .spill_bytes = MIB});
    cupool_ptr result = raw_on(rig, rig->a, bytes);
    cupool_ptr spilled;
    use_pool_with(rig, kinds[0]);
    OK(cupool_alloc(spilling, bytes, rig->a, &spilled));
    set_bytes(spilled, 9, bytes, rig->a);
    NATIVE(cuStreamSynchronize(native_of(rig->a)));
    hold(native_of(rig->a));
    OK(cupool_copy(result, spilled, bytes, rig->a, 0));
    OK(cupool_free(spilled, rig->a));
    OK(cupool_release(spilling));

    for (int i = 0; i < 4; i++)
        OK(cupool_free(raw_on(rig, rig->b, 40 * MIB), rig->b));
    NATIVE(cuStreamSynchronize(native_of(rig->b)));
    open_gate();
    CHECK(has_bytes(result, 9, bytes, rig->a));
    OK(cupool_free(result, 0));
}

ANY_TEST(checking, a_scopes_synchronize_reports_as_a_streams_does) {
    use_pool_with(rig, kinds[0]);
    cupool_scope scope;
    OK(cupool_scope_create(rig->pool, rig->a, NULL, &scope));
    cupool_ptr ptr = labelled(rig, 1000, 0);
    scribble(rig, ptr + 1000, 1, rig->ordinal == CUPOOL_HOST ? NULL : native_of(rig->a));
    OK(cupool_free(ptr, 0));
    FAILS(cupool_scope_synchronize(scope), CORRUPTED, "past the end");
    OK(cupool_scope_synchronize(scope));
    OK(cupool_release(scope));
}

GPU_TEST(checking, a_late_read_gets_poison_unless_the_block_was_marked) {
    for (int marks = 0; marks < 2; marks++) {
        use_pool_with(rig, kinds[0]);
        cupool_ptr result = raw_on(rig, rig->b, 4);
        cupool_ptr ptr = raw_on(rig, rig->a, 4 * KIB);
        set_bytes(ptr, 1, 4 * KIB, rig->a);
        OK(cupool_stream_synchronize(rig->a));
        if (marks)
            OK(cupool_pointer_mark_used(ptr, rig->b));
        hold(native_of(rig->b));
        NATIVE(cuMemcpyAsync(result, ptr, 4, native_of(rig->b)));
        OK(cupool_free(ptr, 0));
        set_bytes(ptr = raw_on(rig, rig->a, 4 * KIB), 7, 4 * KIB, rig->a);
        NATIVE(cuStreamSynchronize(native_of(rig->a)));
        open_gate();
        CHECK(has_bytes(result, marks ? 1 : 0xFF, 4, rig->b));
        OK(cupool_free(ptr, 0));
        OK(cupool_free(result, 0));
        OK(cupool_pool_check(rig->pool));
    }
}

GPU_TEST(checking, a_frameworks_block_is_left_alone_until_its_stream_next_allocates) {
    use_pool_with(
        rig, (cupool_pool_options){.flags = CUPOOL_POOL_CHECKED | CUPOOL_POOL_UNMARKED_STREAMS});
    cupool_ptr result = raw_on(rig, rig->b, 4);
    cupool_ptr ptr = raw_on(rig, rig->a, 4);
    set_bytes(ptr, 1, 4, rig->a);
    OK(cupool_stream_synchronize(rig->a));
    hold(native_of(rig->b));
    NATIVE(cuMemcpyAsync(result, ptr, 4, native_of(rig->b)));
    OK(cupool_free(ptr, rig->a));
    NATIVE(cuStreamSynchronize(native_of(rig->a)));
    open_gate();
    CHECK(has_bytes(result, 1, 4, rig->b));
    OK(cupool_free(result, 0));
}

GPU_TEST(checking, the_cpu_lays_no_poison_under_a_reader_that_is_unmarked) {
    use_pool_with(rig,
                  (cupool_pool_options){.flags = CUPOOL_POOL_CHECKED | CUPOOL_POOL_UNMARKED_STREAMS,
                                        .memory = CUPOOL_MEMORY_PINNED});
    cupool_ptr ptr = raw_on(rig, rig->a, 4);
    memset(ON_CPU(ptr), 1, 4);
    hold(native_of(rig->b));
    OK(cupool_free(ptr, rig->a));
    OK(cupool_stream_synchronize(rig->a));
    OK(cupool_free(raw_on(rig, rig->a, 4), 0));
    CHECK(*(const uint8_t *)ON_CPU(ptr) == 1);
    open_gate();
    OK(cupool_pool_check(rig->pool));
    CHECK(*(const uint8_t *)ON_CPU(ptr) == 0xFF);
}

GPU_TEST(checking, a_release_enqueues_nothing) {
    need_simulator();
    use_pool_with(rig, kinds[0]);
    cupool_buffer buffer = buffer_on(rig, rig->a, 100);
    uint64_t fills = cu.sim->calls("cuMemsetD8Async");
    OK(cupool_release(buffer));
    EQUAL(cu.sim->calls("cuMemsetD8Async"), fills);
    OK(cupool_stream_flush(rig->a));
    EQUAL(cu.sim->calls("cuMemsetD8Async"), fills + 1);
}

GPU_TEST(checking, streams_that_are_gone_do_not_make_the_quarantine_grow) {
    use_pool_with(rig, kinds[0]);
    for (int i = 0; i < 150; i++) {
        CUstream native = new_native_stream();
        cupool_stream stream = borrow(rig, native, 0);
        OK(cupool_free(raw_on(rig, stream, 40 * MIB), 0));
        NATIVE(cuStreamSynchronize(native));
        OK(cupool_release(stream));
        NATIVE(cuStreamDestroy(native));
    }
    CHECK(stats_of(rig->pool).peak_reserved_bytes <=
          (has_context_events(rig) ? GIB / 2 : 3 * GIB / 2));
}

GPU_TEST(checking, the_blocks_of_streams_that_are_gone_are_examined_too) {
    use_pool_with(rig, kinds[1]);
    int reports = 0;
    for (int i = 0; i < 60; i++) {
        cupool_stream stream;
        cupool_ptr ptr;
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &stream));
        while (cupool_alloc(rig->pool, 4 * MIB, stream, &ptr) == CUPOOL_ERROR_CORRUPTED)
            reports++;
        scribble(rig, ptr + 4 * MIB - 1, i == 3 ? 2 : 1, native_of(stream));
        OK(cupool_free(ptr, 0));
        NATIVE(cuStreamSynchronize(native_of(stream)));
        OK(cupool_release(stream));
    }
    EQUAL((uint64_t)reports, 1);
    CHECK(stats_of(rig->pool).peak_reserved_bytes < 128 * MIB);
}

GPU_TEST(checking, the_quarantine_gives_way_and_a_limit_stays_exact) {
    for (size_t kind = 0; kind < 2; kind++) {
        cupool_pool_options options = kinds[kind];
        options.limit_bytes = 20 * MIB;
        options.max_reserved_bytes = 32 * MIB;
        use_pool_with(rig, options);
        for (int i = 0; i < 6; i++)
            OK(cupool_free(raw_on(rig, i % 3 ? rig->a : rig->b, 20 * MIB), 0));
        OK(cupool_pool_check(rig->pool));
    }
}

GPU_TEST(checking, zones_last_through_a_pause_with_or_without_the_contents) {
    for (uint32_t flags = 0; flags <= CUPOOL_PAUSE_DISCARD; flags++) {
        use_pool_with(rig, kinds[1]);
        cupool_ptr kept = raw_on(rig, rig->a, 3 * MIB);
        cupool_ptr gone = raw_on(rig, rig->a, 100);
        OK(cupool_pool_pause(rig->pool, flags));
        OK(cupool_free(gone, rig->a));
        OK(cupool_pool_check(rig->pool));
        OK(cupool_pool_resume(rig->pool));
        OK(cupool_pool_check(rig->pool));
        scribble(rig, kept + 3 * MIB, 1, native_of(rig->a));
        FAILS(cupool_pool_check(rig->pool), CORRUPTED, "past the end");
        OK(cupool_free(kept, 0));
    }
}

ANY_TEST(checking, an_unchecked_pool_says_how_to_get_a_checked_one) {
    if (!(info_of(rig->pool).flags & CUPOOL_POOL_CHECKED))
        FAILS(cupool_pool_check(rig->pool), NOT_SUPPORTED, "CUPOOL_CHECK=1");
    FAILS(cupool_pool_check(0), INVALID_HANDLE, "");
}
