/* Work for the GPU that tests make natively: graphs, and a kernel. */
#include "rig.h"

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
    for (int i = 0; i < 1000 && stats_of(rig->pool).queued_bytes; i++) {
        usleep(1000);
        OK(cupool_pool_trim(rig->pool, 0));
    }
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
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
    /* Each of 65,536 threads takes every 65,536th word. */
    static const char code[] =
        ".version 7.0\n.target sm_50\n.address_size 64\n"
        ".visible .entry count_wrong(.param .u64 at, .param .u64 bytes, .param .u32 seed,\n"
        "                            .param .u64 wrong) {\n"
        "  .reg .b64 %at, %n, %wrong, %i, %a; .reg .b32 %seed, %t, %b, %word; .reg .pred %p;\n"
        "  ld.param.u64 %at, [at]; ld.param.u64 %n, [bytes]; shr.u64 %n, %n, 2;\n"
        "  ld.param.u32 %seed, [seed]; ld.param.u64 %wrong, [wrong];\n"
        "  mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mad.lo.u32 %t, %b, 256, %t;\n"
        "  cvt.u64.u32 %i, %t;\n"
        "AGAIN:\n"
        "  setp.ge.u64 %p, %i, %n; @%p ret;\n"
        "  mad.lo.u64 %a, %i, 4, %at; ld.global.u32 %word, [%a];\n"
        "  cvt.u32.u64 %t, %i; add.u32 %t, %t, %seed; setp.ne.u32 %p, %word, %t;\n"
        "  @%p red.global.add.u32 [%wrong], 1;\n"
        "  add.u64 %i, %i, 65536; bra AGAIN;\n"
        "}\n";
    static CUfunction function;
    if (!function) {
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
