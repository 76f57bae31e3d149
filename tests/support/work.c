/* Work for the GPU that tests make natively: graphs, ballast, and a kernel. */
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Graphs ---- */

void capture_begin(CUstream stream) {
    NATIVE(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

CUgraph capture_end(CUstream stream, size_t nodes) {
    CUgraph graph;
    size_t count = 0;
    NATIVE(cuStreamEndCapture(stream, &graph));
    NATIVE(cuGraphGetNodes(graph, NULL, &count));
    EQUAL(count, nodes);
    return graph;
}

CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec executable;
    NATIVE(cuGraphInstantiateWithFlags(&executable, graph, 0));
    NATIVE(cuGraphDestroy(graph));
    return executable;
}

/* The driver reports a graph's death from a thread of its own. */
void destroy_and_see_memory_return(const Rig *rig, CUgraphExec executable) {
    NATIVE(cuGraphExecDestroy(executable));
    for (int i = 0; i < 1000 && stats_of(rig->pool).queued_bytes + stats_of(rig->pool).graph_bytes;
         i++) {
        usleep(1000);
        OK(cupool_pool_trim(rig->pool, 0));
    }
    EQUAL(stats_of(rig->pool).queued_bytes + stats_of(rig->pool).graph_bytes, 0);
}

/* ---- Ballast ---- */

CUdeviceptr leave_room(uint64_t room) {
    native_enter();
    CUdeviceptr ballast = ballast_take(room);
    native_leave();
    return ballast;
}

void drop_ballast(CUdeviceptr ballast) {
    if (ballast)
        NATIVE(cuMemFree(ballast));
}

/* ---- Patterns ---- */

uint32_t *new_pattern(uint32_t seed, uint64_t bytes) {
    uint32_t *words = malloc(bytes + sizeof *words);
    for (uint64_t i = 0; i <= bytes / sizeof *words; i++)
        words[i] = (uint32_t)(seed + i);
    return words;
}

void set_pattern(cupool_ptr ptr, uint32_t seed, uint64_t bytes, cupool_stream stream) {
    uint32_t *words = new_pattern(seed, bytes);
    OK(cupool_copy(ptr, HOST(words), bytes, stream, 0));
    free(words);
}

bool has_pattern(cupool_ptr ptr, uint32_t seed, uint64_t bytes, cupool_stream stream) {
    uint32_t *expected = new_pattern(seed, bytes);
    uint32_t *found = new_pattern(~seed, bytes);
    uint8_t beyond = ((uint8_t *)found)[bytes];
    OK(cupool_copy(HOST(found), ptr, bytes, stream, 0));
    bool same = memcmp(expected, found, bytes) == 0 && ((uint8_t *)found)[bytes] == beyond;
    free(expected);
    free(found);
    return same;
}

bool kernel_finds_pattern(cupool_ptr ptr, uint32_t seed, uint64_t bytes, cupool_stream stream) {
    /* The kernel goes with its context, which may be a new one since the last test. */
    static CUfunction function;
    static unsigned long long loaded_in;
    CUcontext context;
    unsigned long long id;
    NATIVE(cuCtxGetCurrent(&context));
    NATIVE(cuCtxGetId(context, &id));
    if (!function || loaded_in != id) {
        loaded_in = id;
        static char code[4096];
        FILE *file = fopen("../examples/count_wrong.ptx", "r");
        CHECK(file && fread(code, 1, sizeof code - 1, file) && fclose(file) == 0);
        CUmodule module;
        NATIVE(cuModuleLoadData(&module, code));
        NATIVE(cuModuleGetFunction(&function, module, "count_wrong"));
    }
    CUdeviceptr wrong;
    NATIVE(cuMemAlloc(&wrong, sizeof(uint32_t)));
    set_bytes(wrong, 0, sizeof(uint32_t), stream);
    void *parameters[] = {&ptr, &bytes, &seed, &wrong};
    CUstream native = native_of(stream);
    NATIVE(cuLaunchKernel(function, 256, 1, 1, 256, 1, 1, 0, native, parameters, NULL));
    bool right = has_bytes(wrong, 0, sizeof(uint32_t), stream);
    NATIVE(cuMemFree(wrong));
    return right;
}
