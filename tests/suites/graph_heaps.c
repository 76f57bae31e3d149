/* The heaps that let a capture reuse its temporaries, and let graphs share them. */
#include "rig.h"
#include "trace.h"

#include <stdlib.h>

static void use_ordinary_memory(Rig *rig, uint64_t limit_bytes) {
    need_cache(rig);
    use_pool_with(rig,
                  (cupool_pool_options){.flags = CUPOOL_POOL_ORDINARY_IN_CAPTURE | rig_pool_flags(),
                                        .limit_bytes = limit_bytes});
}

static void see_nothing_reserved(const Rig *rig, CUgraphExec executable) {
    destroy_and_see_memory_return(rig, executable);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

static cupool_graph_heap new_heap(void) {
    cupool_graph_heap heap;
    OK(cupool_graph_heap_create(0, &heap));
    return heap;
}

static cupool_status alloc_in(const Rig *rig, cupool_graph_heap heap, uint64_t bytes,
                              cupool_ptr address, cupool_ptr *out) {
    cupool_alloc_options options = {
        .struct_size = sizeof options, .graph_heap = heap, .address = address};
    return cupool_alloc_ex(rig->pool, bytes, rig->a, &options, out);
}

/* Adds two nodes, which pass a value through a temporary into 64 bytes of the result. */
static void pass_through(const Rig *rig, cupool_ptr temporary, uint8_t value, cupool_ptr result) {
    set_bytes(temporary, value, 64, rig->a);
    OK(cupool_copy(result, temporary, 64, rig->a, 0));
}

static void free_it(void *ptr, int index) {
    (void)index;
    OK(cupool_free(*(cupool_ptr *)ptr, 0));
}

GPU_TEST(graph_heaps, a_capture_reuses_its_temporaries_however_they_are_freed) {
    enum { STEPS = 12 };
    use_ordinary_memory(rig, 20 * MIB);
    CUstream native = native_of(rig->a);
    const uint64_t sizes[] = {100, 16 * MIB};
    for (int size = 0; size < 2; size++) {
        cupool_ptr result = raw_on(rig, rig->a, UINT64_C(64) * STEPS);
        cupool_ptr first = 0;
        capture_begin(native);
        for (uint8_t i = 0; i < (uint8_t)STEPS; i++) {
            cupool_buffer buffer = i % 4 ? 0 : buffer_on(rig, rig->a, sizes[size]);
            cupool_ptr ptr = buffer ? address_of(buffer) : raw_on(rig, rig->a, sizes[size]);
            first = first ? first : ptr;
            EQUAL(ptr, first);
            pass_through(rig, ptr, i, result + UINT64_C(64) * i);
            if (buffer)
                OK(cupool_release(buffer));
            else if (i % 4 == 1)
                on_threads(1, free_it, &ptr);
            else
                OK(cupool_free(ptr, i % 4 == 2 ? rig->a : 0));
        }
        CUgraphExec executable = instantiate(capture_end(native, (size_t)2 * STEPS));
        cupool_pool_stats stats = stats_of(rig->pool);
        EQUAL(stats.queued_bytes, sizes[size]);
        CHECK(stats.graph_bytes >= sizes[size] && stats.graph_bytes <= sizes[size] + 64 * KIB);

        NATIVE(cuGraphLaunch(executable, native));
        for (uint8_t i = 0; i < (uint8_t)STEPS; i++)
            CHECK(has_bytes(result + UINT64_C(64) * i, i, 64, rig->a));
        OK(cupool_free(result, rig->a));
        see_nothing_reserved(rig, executable);
    }
}

GPU_TEST(graph_heaps, nothing_else_gets_a_live_graphs_memory) {
    use_ordinary_memory(rig, 0);
    CUstream native = native_of(rig->a);
    CUgraphExec executables[2];
    cupool_ptr kept[4];
    capture_begin(native);
    cupool_ptr temporary = raw_on(rig, rig->a, 4 * MIB);
    cupool_ptr output = raw_on(rig, rig->a, 4 * MIB);
    set_bytes(temporary, 1, 4 * MIB, rig->a);
    set_bytes(output, 1, 4 * MIB, rig->a);
    OK(cupool_free(temporary, rig->a));
    executables[0] = instantiate(capture_end(native, 2));
    OK(cupool_free(output, 0));

    /* Another graph, the same stream and another stream ask, after every way of giving it up. */
    OK(cupool_stream_synchronize(rig->a));
    kept[0] = raw_on(rig, rig->b, 4 * MIB);
    OK(cupool_stream_flush(rig->a));
    OK(cupool_pool_trim(rig->pool, 0));
    capture_begin(native);
    kept[1] = raw_on(rig, rig->a, 4 * MIB);
    executables[1] = instantiate(capture_end(native, 0));
    kept[2] = raw_on(rig, rig->a, 4 * MIB);
    kept[3] = raw_on(rig, rig->b, 4 * MIB);
    for (int i = 0; i < 4; i++)
        set_bytes(kept[i], 2, 4 * MIB, rig->a);
    NATIVE(cuGraphLaunch(executables[0], native));
    for (int i = 0; i < 4; i++) {
        CHECK(has_bytes(kept[i], 2, 4 * MIB, rig->a));
        OK(cupool_free(kept[i], 0));
    }
    NATIVE(cuGraphExecDestroy(executables[1]));
    see_nothing_reserved(rig, executables[0]);
}

GPU_TEST(graph_heaps, a_block_that_another_stream_has_used_is_not_reused) {
    use_ordinary_memory(rig, 0);
    CUstream native = native_of(rig->a);
    for (int named = 0; named < 2; named++) {
        capture_begin(native);
        cupool_ptr constant = raw_on(rig, rig->a, 64);
        cupool_ptr result = raw_on(rig, rig->a, 64);
        OK(cupool_fill(constant, 5, 1, 64, rig->b, CUPOOL_COPY_WAIT));
        OK(cupool_copy(result, constant, 64, rig->a, 0));
        OK(cupool_free(constant, named ? rig->a : 0));
        OK(cupool_stream_synchronize(rig->b));
        cupool_ptr next = raw_on(rig, rig->a, 64);
        set_bytes(next, 6, 64, rig->a);
        CUgraphExec executable = instantiate(capture_end(native, 2));
        NATIVE(cuGraphLaunch(executable, native));
        NATIVE(cuGraphLaunch(executable, native));
        CHECK(has_bytes(result, 5, 64, rig->a));
        OK(cupool_free(result, rig->a));
        OK(cupool_free(next, rig->a));
        see_nothing_reserved(rig, executable);
    }
}

GPU_TEST(graph_heaps, one_graphs_output_is_held_for_another_that_reads_it) {
    use_ordinary_memory(rig, 0);
    CUstream native = native_of(rig->a);
    capture_begin(native);
    cupool_ptr output = raw_on(rig, rig->a, 4 * MIB);
    CUgraph first = capture_end(native, 0);
    capture_begin(native);
    OK(cupool_free(output, rig->a));
    CUgraphExec second = instantiate(capture_end(native, 0));
    NATIVE(cuGraphDestroy(first));
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(stats_of(rig->pool).reserved_bytes >= 4 * MIB);
    see_nothing_reserved(rig, second);
}

GPU_TEST(graph_heaps, graphs_that_share_a_heap_take_the_memory_of_one) {
    enum { GRAPHS = 6 };
    CUstream native = native_of(rig->a);
    cupool_graph_heap heap = new_heap();
    CUgraphExec executables[GRAPHS];
    cupool_ptr results[GRAPHS];
    cupool_ptr last = 0;
    FAILS(cupool_graph_heap_join(heap, rig->a), INVALID_ARGUMENT, "begin the capture");
    for (uint8_t i = 0; i < (uint8_t)GRAPHS; i++) {
        capture_begin(native);
        OK(cupool_graph_heap_join(heap, rig->a));
        /* One graph's temporary is freed in its capture, after it, or in the next. */
        if (last)
            OK(cupool_free(last, i % 2 ? rig->a : 0));
        results[i] = raw_on(rig, rig->a, 64);
        last = raw_on(rig, rig->a, 32 * MIB);
        pass_through(rig, last, i, results[i]);
        executables[i] = instantiate(capture_end(native, 2));
        if (i % 3 == 2) {
            OK(cupool_free(last, 0));
            last = 0;
        }
    }
    OK(cupool_release(heap));
    CHECK(stats_of(rig->pool).graph_bytes <= 33 * MIB);
    for (uint8_t i = 0; i < (uint8_t)GRAPHS; i++) {
        OK(cupool_pool_trim(rig->pool, 0));
        CHECK(stats_of(rig->pool).reserved_bytes >= 32 * MIB);
        NATIVE(cuGraphLaunch(executables[i], native));
        CHECK(has_bytes(results[i], i, 64, rig->a));
        OK(cupool_free(results[i], rig->a));
        if (i + 1 < GRAPHS)
            NATIVE(cuGraphExecDestroy(executables[i]));
    }
    see_nothing_reserved(rig, executables[GRAPHS - 1]);
}

ANY_TEST(graph_heaps, a_heap_gives_a_block_again_at_its_address) {
    cupool_graph_heap heap = new_heap();
    const uint64_t sizes[] = {700, 3 * MIB};
    cupool_ptr ptr;
    for (int size = 0; size < 2; size++) {
        uint64_t bytes = sizes[size];
        cupool_ptr blocks[3];
        for (int i = 0; i < 3; i++)
            OK(alloc_in(rig, heap, bytes, 0, &blocks[i]));
        FAILS(alloc_in(rig, heap, bytes, blocks[1], &ptr), INVALID_POINTER, "free bytes at");
        OK(cupool_pointer_mark_used(blocks[1], rig->b));
        for (int i = 0; i < 3; i++)
            OK(cupool_free(blocks[i], 0));
        FAILS(alloc_in(rig, heap, sizes[!size], blocks[1], &ptr), INVALID_POINTER, "free bytes at");
        FAILS(alloc_in(rig, heap, bytes, blocks[1] + 1, &ptr), INVALID_ARGUMENT, "alignment");
        FAILS(alloc_in(rig, 0, bytes, blocks[1], &ptr), INVALID_ARGUMENT, "only a graph heap");
        for (int i = 0; i < 3; i++) {
            OK(alloc_in(rig, heap, bytes, blocks[(i + 1) % 3], &ptr));
            EQUAL(ptr, blocks[(i + 1) % 3]);
        }
        EQUAL(stats_of(rig->pool).live_bytes, 3 * bytes);
        for (int i = 0; i < 3; i++)
            OK(cupool_free(blocks[i], 0));
    }
    cupool_ptr ordinary = raw_on(rig, rig->a, 64);
    FAILS(alloc_in(rig, heap, 64, ordinary + 512, &ptr), INVALID_POINTER, "free bytes at");
    cupool_alloc_options trying = {
        .struct_size = sizeof trying, .flags = CUPOOL_ALLOC_TRY, .graph_heap = heap};
    OK(cupool_alloc_ex(rig->pool, 64, rig->a, &trying, &ptr));
    EQUAL(ptr, 0);
    OK(cupool_free(ordinary, 0));
    /* The heap is released last, and the memory still goes. */
    rig_release(rig);
    OK(cupool_release(heap));
}

GPU_TEST(graph_heaps, memory_that_the_cpu_can_touch_is_never_reused) {
    use_pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    CUstream native = native_of(rig->a);
    cupool_graph_heap heap = new_heap();
    cupool_ptr ptr;
    FAILS(alloc_in(rig, heap, 64, 0, &ptr), NOT_SUPPORTED, "the CPU");
    capture_begin(native);
    OK(alloc_in(rig, heap, 64, 0, &ptr));
    OK(cupool_free(ptr, rig->a));
    cupool_ptr next = raw_on(rig, rig->a, 64);
    CHECK(next != ptr);
    OK(cupool_free(next, rig->a));
    OK(cupool_release(heap));
    destroy_and_see_memory_return(rig, instantiate(capture_end(native, 0)));
}

GPU_TEST(graph_heaps, many_small_graphs_take_little) {
    enum { GRAPHS = 200 };
    use_ordinary_memory(rig, 0);
    CUstream native = native_of(rig->a);
    CUgraph graphs[GRAPHS];
    for (int i = 0; i < GRAPHS; i++) {
        capture_begin(native);
        OK(cupool_free(raw_on(rig, rig->a, 1000), rig->a));
        graphs[i] = capture_end(native, 0);
    }
    CHECK(stats_of(rig->pool).reserved_bytes <= 32 * MIB);
    for (int i = 1; i < GRAPHS; i++)
        NATIVE(cuGraphDestroy(graphs[i]));
    see_nothing_reserved(rig, instantiate(graphs[0]));
}

GPU_TEST(graph_heaps, a_heap_grows_ahead_by_at_most_an_eighth) {
    need_driver_pool();
    use_ordinary_memory(rig, 0);
    CUstream native = native_of(rig->a);
    capture_begin(native);
    cupool_ptr blocks[] = {raw_on(rig, rig->a, 160 * MIB), raw_on(rig, rig->a, MIB)};
    CHECK(stats_of(rig->pool).graph_bytes <= 180 * MIB);
    for (int i = 0; i < 2; i++)
        OK(cupool_free(blocks[i], 0));
    see_nothing_reserved(rig, instantiate(capture_end(native, 0)));
}

GPU_TEST(graph_heaps, a_dead_graphs_memory_serves_the_next_with_no_trim) {
    use_ordinary_memory(rig, 0);
    CUstream native = native_of(rig->a);
    for (int i = 0; i < 20; i++) {
        capture_begin(native);
        OK(cupool_free(raw_on(rig, rig->a, 64 * MIB), rig->a));
        NATIVE(cuGraphDestroy(capture_end(native, 0)));
        OK(cupool_stream_synchronize(rig->a));
    }
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= 256 * MIB);
}

GPU_TEST(graph_heaps, captured_programs_pack_tightly) {
    use_ordinary_memory(rig, 0);
    CUstream native = native_of(rig->a);
    const char *paths[] = {"../bench/traces/gpt2_generate.csv.gz",
                           "../bench/traces/gpt2_train.csv.gz",
                           "../bench/traces/resnet50_train.csv.gz"};
    for (int which = 0; which < 3; which++) {
        Trace trace;
        CHECK(trace_read(paths[which], &trace));
        cupool_ptr *slots = calloc(trace.slots, sizeof *slots);
        capture_begin(native);
        for (const Step *step = trace.steps; step < trace.steps + trace.count; step++) {
            if (step->is_free)
                OK(cupool_free(slots[step->slot], 0));
            else
                slots[step->slot] = raw_on(rig, rig->a, step->bytes);
        }
        /* A graph keeps its holes, and gpt2_train's blocks change size at every step. */
        uint64_t slack = trace.peak_bytes / (is_expandable(rig) ? 10 : which == 1 ? 2 : 6);
        CHECK(stats_of(rig->pool).graph_bytes <= trace.peak_bytes + slack);
        see_nothing_reserved(rig, instantiate(capture_end(native, 0)));
        free(slots);
        trace_free(&trace);
    }
}
