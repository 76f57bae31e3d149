/* What a checked pool tells compute-sanitizer. tests/python/test_checking.py runs the real tool. */
#include "rig.h"
#include "simulated_sanitizer.h"
#include "trace.h"

#include <dlfcn.h>
#include <stdlib.h>

static __typeof__(sanitizer_allows) *allows;

static void use_sanitized_pool(Rig *rig, uint32_t flags) {
    need_simulator();
    const char *path = sibling("libsimulated_sanitizer.so");
    void *tool = dlopen(path, RTLD_NOW);
    if (!tool)
        rig_skip("it needs NVTX's headers");
    *(void **)&allows = dlsym(tool, "sanitizer_allows");
    CHECK(setenv("NVTX_INJECTION64_PATH", path, 1) == 0);
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_CHECKED | flags});
}

static bool has_exact_bounds(cupool_ptr ptr, uint64_t bytes) {
    return allows(ptr, bytes) && !allows(ptr - 1, 1) && !allows(ptr + bytes, 1);
}

GPU_TEST(sanitizer, blocks_have_their_bounds_while_chunks_come_and_go, ALONE("loads a tool")) {
    use_sanitized_pool(rig, 0);
    Trace trace;
    CHECK(trace_read("../bench/traces/gpt2_train.csv.gz", &trace));
    cupool_ptr *slots = calloc(trace.slots, sizeof *slots);
    for (const Step *step = trace.steps; step < trace.steps + trace.count / 4; step++) {
        cupool_ptr *slot = &slots[step->slot];
        OK(cupool_free(*slot, 0));
        CHECK(!*slot || !allows(*slot, 1));
        *slot = step->is_free ? 0 : raw_on(rig, rig->a, step->bytes);
        CHECK(!*slot || has_exact_bounds(*slot, step->bytes));
    }
    for (size_t i = 0; i < trace.slots; i++)
        OK(cupool_free(slots[i], 0));
    free(slots);
    trace_free(&trace);
}

GPU_TEST(sanitizer, a_graph_may_use_its_freed_blocks_and_their_neighbours, ALONE("loads a tool")) {
    use_sanitized_pool(rig, CUPOOL_POOL_ORDINARY_IN_CAPTURE);
    cupool_ptr older = raw_on(rig, rig->b, 1000);
    CHECK(has_exact_bounds(older, 1000));
    capture_begin(native_of(rig->a));
    cupool_ptr temporary = raw_on(rig, rig->a, 1000);
    set_bytes(temporary, 1, 1000, rig->a);
    OK(cupool_free(temporary, rig->a));
    CUgraphExec executable = instantiate(capture_end(native_of(rig->a), 1));
    CHECK(allows(temporary, 1000) && allows(older, 1000));
    OK(cupool_free(older, 0));
    CHECK(allows(temporary, 1000));
    destroy_and_see_memory_return(rig, executable);
    OK(cupool_pool_trim(rig->pool, 0));
    cupool_ptr later = raw_on(rig, rig->a, 1000);
    CHECK(has_exact_bounds(later, 1000));
    OK(cupool_free(later, 0));
}
