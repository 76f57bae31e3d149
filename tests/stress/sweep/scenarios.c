/* Programs that between them reach every kind of memory and every way to copy, order and free. */
#include "sweep.h"

#include <string.h>
#include <unistd.h>

#define MIB           (UINT64_C(1) << 20)
#define HOST(pointer) ((cupool_ptr)(uintptr_t)(pointer))
#define SIZED(type, ...)                                                                           \
    &(type) {                                                                                      \
        .struct_size = sizeof(type), __VA_ARGS__                                                   \
    }
#define POOL(...) SIZED(cupool_pool_options, __VA_ARGS__)

/* What a scenario has opened, which end releases. */
static cupool_device gpu;
static cupool_pool pool;
static cupool_stream a, b;

static void begin(const cupool_pool_options *options) {
    RETRY(cupool_device_open(0, &gpu));
    RETRY(cupool_pool_create(gpu, options, &pool));
    RETRY(cupool_stream_create(gpu, CUPOOL_STREAM_NON_BLOCKING, &a));
    RETRY(cupool_device_default_stream(gpu, &b));
}

static void end(void) {
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    for (int i = 0; i < 2; i++)
        RETRY(cupool_pool_trim(pool, 0));
    RETRY(cupool_pool_get_stats(pool, &stats));
    CHECK(!stats.live_bytes && !stats.queued_bytes && !stats.spilled_bytes);
    OK(cupool_release(gpu));
    OK(cupool_release(a));
    OK(cupool_release(pool));
    OK(cupool_release(b));
}

static cupool_ptr address_of(cupool_buffer buffer) {
    cupool_ptr ptr;
    uint64_t bytes;
    OK(cupool_buffer_get_range(buffer, &ptr, &bytes));
    return ptr;
}

static void check_word(cupool_ptr ptr, uint32_t expected, cupool_stream stream) {
    uint32_t word = 0;
    RETRY(cupool_copy(HOST(&word), ptr, sizeof word, stream, 0));
    CHECK(word == expected);
}

static void blocks(void) {
    cupool_buffer buffer;
    cupool_buffer view;
    cupool_ptr ptr;
    cupool_event event;
    begin(NULL);
    RETRY(cupool_event_create(gpu, 0, &event));
    RETRY(cupool_buffer_alloc_ex(pool, 64, a, SIZED(cupool_alloc_options, .tag = "x"), &buffer));
    RETRY(cupool_buffer_view(buffer, 4, 8, &view));
    RETRY(cupool_alloc(pool, 3 * MIB, b, &ptr));
    RETRY(cupool_fill(address_of(buffer), 77, 4, 64, a, 0));
    RETRY(cupool_copy(ptr, address_of(buffer), 64, b, 0));
    OK(cupool_release(buffer));
    RETRY(cupool_buffer_release_on(view, b));
    RETRY(cupool_event_record(event, b));
    RETRY(cupool_stream_wait_event(a, event));
    check_word(ptr, 77, a);
    RETRY(cupool_free(ptr, a));
    RETRY(cupool_alloc(pool, 100, a, &ptr));
    RETRY(cupool_free(ptr, a));
    RETRY(cupool_stream_flush(b));
    RETRY(cupool_pool_configure(pool, POOL(.release_threshold = CUPOOL_KEEP_NONE)));
    RETRY(cupool_stream_synchronize(a));
    OK(cupool_release(event));
    end();
}

static void count_call(void *count, cupool_ptr ptr, uint64_t bytes) {
    (void)ptr;
    (void)bytes;
    ++*(int *)count;
}

static void foreign(void) {
    static uint32_t words[64];
    int calls = 0;
    cupool_buffer_wrap_options *counted =
        SIZED(cupool_buffer_wrap_options, .release = count_call, .user_data = &calls);
    CUstream native;
    CUdeviceptr plain;
    cupool_handle made[5];
    begin(NULL);
    NATIVE(cuStreamCreate(&native, CU_STREAM_NON_BLOCKING));
    NATIVE(cuMemAlloc(&plain, 256));
    RETRY(cupool_stream_wrap(gpu, native, CUPOOL_BORROWED, 0, &made[0]));
    RETRY(cupool_buffer_wrap(plain, 256, made[0], CUPOOL_OWNED, &made[1]));
    RETRY(cupool_buffer_wrap_ex(plain, 8, a, CUPOOL_BORROWED, counted, &made[2]));
    RETRY(cupool_buffer_register(HOST(words), sizeof words, a, counted, &made[3]));
    RETRY(cupool_buffer_alloc(pool, 256, made[0], &made[4]));
    RETRY(cupool_fill(address_of(made[4]), 77, 4, 256, made[0], 0));
    RETRY(cupool_copy(plain, address_of(made[4]), 256, a, 0));
    RETRY(cupool_copy(HOST(words), plain, 256, a, CUPOOL_COPY_WAIT));
    CHECK(words[63] == 77);
    for (int i = 0; i < 5; i++)
        OK(cupool_release(made[i]));
    NATIVE(cuStreamDestroy(native));
    for (int i = 0; i < 2; i++)
        RETRY(cupool_stream_synchronize(a));
    end();
    CHECK(calls == 2);
}

static void kinds(void) {
    const cupool_pool_options *options[] = {
        POOL(.memory = CUPOOL_MEMORY_PINNED), POOL(.memory = CUPOOL_MEMORY_MANAGED),
        POOL(.memory = CUPOOL_MEMORY_HOST), POOL(.flags = CUPOOL_POOL_PLAIN)};
    begin(NULL);
    for (int i = 0; i < 4; i++) {
        cupool_pool other;
        RETRY(cupool_pool_create(gpu, options[i], &other));
        for (int round = 0; round < 2; round++) {
            cupool_ptr ptr;
            RETRY(cupool_alloc(other, 512, round ? a : b, &ptr));
            RETRY(cupool_fill(ptr, 77, 4, 256, a, 0));
            RETRY(cupool_copy(ptr + 256, ptr, 256, a, 0));
            if (options[i]->memory == CUPOOL_MEMORY_MANAGED)
                RETRY(cupool_managed_prefetch(ptr, 512, 0, a));
            check_word(ptr + 508, 77, a);
            OK(cupool_free(ptr, 0));
            RETRY(cupool_stream_flush(b));
        }
        OK(cupool_release(other));
    }
    end();
}

static void free_reserve(void *reserve, uint64_t bytes, uint32_t round) {
    (void)bytes;
    (void)round;
    OK(cupool_free(*(cupool_ptr *)reserve, 0));
    *(cupool_ptr *)reserve = 0;
}

static void running_out(void) {
    cupool_ptr reserve = 0;
    cupool_ptr ptrs[2];
    cupool_hook hook;
    begin(POOL(.limit_bytes = 300, .spill_bytes = MIB, .headroom_bytes = 1, .max_queued_bytes = 1));
    RETRY(cupool_alloc(pool, 256, a, &reserve));
    RETRY(cupool_pointer_mark_used(reserve, b));
    RETRY(cupool_pool_on_pressure(
        pool, SIZED(cupool_pressure_options, .relieve = free_reserve, .user_data = &reserve),
        &hook));
    RETRY(cupool_alloc(pool, 256, a, &ptrs[0]));
    RETRY(cupool_alloc(pool, 256, a, &ptrs[1]));
    /* A copy on another stream is sure to follow only the allocation, and not this fill. */
    RETRY(cupool_fill(ptrs[0], 77, 4, 256, a, CUPOOL_COPY_WAIT));
    RETRY(cupool_copy(ptrs[1], ptrs[0], 256, b, 0));
    check_word(ptrs[1], 77, b);
    CHECK(!reserve);
    OK(cupool_free(ptrs[0], 0));
    OK(cupool_free(ptrs[1], 0));
    OK(cupool_release(hook));
    end();
}

static void scopes(void) {
    const uint32_t words[2] = {77, 78};
    cupool_ptr sources[2] = {HOST(&words[0]), HOST(&words[1])};
    uint64_t sizes[2] = {4, 4};
    cupool_ptr ptrs[4];
    cupool_buffer workspace;
    cupool_scope scope;
    begin(NULL);
    RETRY(cupool_buffer_alloc(pool, 256, b, &workspace));
    RETRY(cupool_scope_create(pool, a,
                              SIZED(cupool_scope_options, .name = "x", .workspace = workspace,
                                    .flags = CUPOOL_SCOPE_OVERFLOW_TO_POOL),
                              &scope));
    OK(cupool_release(workspace));
    RETRY(cupool_scope_upload(scope, sources[0], 4, &ptrs[0]));
    RETRY(cupool_scope_free(scope, ptrs[0]));
    RETRY(cupool_scope_alloc(scope, 256, &ptrs[0]));
    RETRY(cupool_scope_upload_batch(scope, sources, sizes, 2, &ptrs[1]));
    RETRY(cupool_scope_upload(scope, ptrs[2], 4, &ptrs[3]));
    RETRY(cupool_scope_detach(scope, ptrs[3]));
    check_word(ptrs[1], 77, a);
    OK(cupool_release(scope));
    check_word(ptrs[3], 78, a);
    OK(cupool_free(ptrs[3], 0));
    end();
}

static void copies(void) {
    static uint32_t words[MIB];
    char text[32];
    uint64_t shown;
    cupool_ptr ptr;
    begin(NULL);
    words[0] = words[MIB - 1] = 77;
    RETRY(cupool_alloc(pool, sizeof words, a, &ptr));
    RETRY(cupool_copy(ptr, HOST(words), sizeof words, a, 0));
    RETRY(cupool_copy_2d(ptr + 4, 8, ptr, 8, 4, 2, a, 0));
    RETRY(cupool_copy_batch((cupool_ptr[]){ptr + 8}, (cupool_ptr[]){ptr + sizeof words - 4},
                            (uint64_t[]){4}, 1, a, 0));
    RETRY(cupool_copy(HOST(words), ptr, 16, a, CUPOOL_COPY_NO_WAIT));
    RETRY(cupool_format(ptr, 3, CUPOOL_TYPE_UINT32, a, text, sizeof text, &shown));
    CHECK(words[1] == 77 && words[2] == 77 && strcmp(text, "77, 77, 77") == 0);
    OK(cupool_free(ptr, 0));
    end();
}

static void two_gpus(void) {
    cupool_handle there[3];
    cupool_ptr ptrs[2];
    begin(NULL);
    RETRY(cupool_device_open(1, &there[0]));
    RETRY(cupool_device_default_pool(there[0], &there[1]));
    RETRY(cupool_device_default_stream(there[0], &there[2]));
    RETRY(cupool_pool_set_access(pool, 1, CUPOOL_ACCESS_READ_WRITE));
    RETRY(cupool_alloc(pool, 4, a, &ptrs[0]));
    RETRY(cupool_alloc(there[1], 4, there[2], &ptrs[1]));
    RETRY(cupool_fill(ptrs[0], 77, 4, 4, a, 0));
    RETRY(cupool_copy(ptrs[1], ptrs[0], 4, there[2], 0));
    OK(cupool_free(ptrs[0], 0));
    check_word(ptrs[1], 77, there[2]);
    OK(cupool_free(ptrs[1], 0));
    for (int i = 0; i < 3; i++)
        OK(cupool_release(there[i]));
    end();
}

/* The graph reads two older blocks, which are freed during the capture and must not be reused. */
static void graphs(void) {
    void *native;
    CUgraph graph;
    CUgraphExec executable;
    cupool_scope scope;
    cupool_ptr ptrs[4];
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    begin(NULL);
    RETRY(cupool_stream_get_native(a, &native));
    RETRY(cupool_scope_create(pool, a, NULL, &scope));
    RETRY(cupool_scope_alloc(scope, 256, &ptrs[0]));
    RETRY(cupool_alloc(pool, 256, a, &ptrs[1]));
    RETRY(cupool_alloc(pool, 256, a, &ptrs[2]));
    NATIVE(cuStreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_GLOBAL));
    RETRY(cupool_alloc(pool, 256, a, &ptrs[3]));
    RETRY(cupool_fill(ptrs[3], 77, 4, 256, a, 0));
    NATIVE(cuMemcpyAsync(ptrs[0], ptrs[3], 4, native));
    NATIVE(cuMemcpyAsync(ptrs[1], ptrs[0], 4, native));
    RETRY(cupool_copy(ptrs[2], ptrs[3], 4, a, 0));
    RETRY(cupool_scope_free(scope, ptrs[0]));
    OK(cupool_free(ptrs[1], 0));
    RETRY(cupool_free(ptrs[3], a));
    NATIVE(cuStreamEndCapture(native, &graph));
    NATIVE(cuGraphInstantiateWithFlags(&executable, graph, 0));
    NATIVE(cuGraphDestroy(graph));
    RETRY(cupool_pool_trim(pool, 0));
    RETRY(cupool_pool_get_stats(pool, &stats));
    CHECK(stats.queued_bytes == 512);
    NATIVE(cuGraphLaunch(executable, native));
    check_word(ptrs[2], 77, a);
    NATIVE(cuGraphExecDestroy(executable));
    OK(cupool_free(ptrs[2], 0));
    OK(cupool_release(scope));
    end();
}

/* One graph has its own heap, and two share one. Each passes a word through a temporary. */
static void graph_heaps(void) {
    void *native;
    cupool_graph_heap heap;
    cupool_ptr result;
    begin(POOL(.flags = CUPOOL_POOL_ORDINARY_IN_CAPTURE));
    RETRY(cupool_stream_get_native(a, &native));
    RETRY(cupool_graph_heap_create(0, &heap));
    RETRY(cupool_alloc(pool, 256, a, &result));
    for (uint32_t i = 0; i < 3; i++) {
        CUgraph graph;
        CUgraphExec executable;
        cupool_ptr temporary;
        NATIVE(cuStreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_GLOBAL));
        if (i)
            RETRY(cupool_graph_heap_join(heap, a));
        RETRY(cupool_alloc(pool, 256, a, &temporary));
        RETRY(cupool_fill(temporary, i, 4, 256, a, 0));
        NATIVE(cuMemcpyAsync(result, temporary, 4, native));
        OK(cupool_free(temporary, 0));
        NATIVE(cuStreamEndCapture(native, &graph));
        NATIVE(cuGraphInstantiateWithFlags(&executable, graph, 0));
        NATIVE(cuGraphDestroy(graph));
        RETRY(cupool_pool_trim(pool, 0));
        NATIVE(cuGraphLaunch(executable, native));
        check_word(result, i, a);
        NATIVE(cuGraphExecDestroy(executable));
    }
    OK(cupool_free(result, 0));
    OK(cupool_release(heap));
    end();
}

static void sharing(void) {
    char descriptor[CUPOOL_DESCRIPTOR_BYTES];
    uint64_t file;
    cupool_pool imported;
    cupool_buffer buffers[2];
    cupool_ptr ptr;
    begin(POOL(.flags = CUPOOL_POOL_SHAREABLE));
    RETRY(cupool_pool_export(pool, descriptor, sizeof descriptor, &file));
    RETRY(cupool_pool_import(gpu, descriptor, sizeof descriptor, file, &imported));
    close((int)file);
    RETRY(cupool_alloc(pool, 256, a, &ptr));
    RETRY(cupool_fill(ptr, 77, 4, 256, a, CUPOOL_COPY_WAIT));
    RETRY(cupool_pointer_export(ptr, descriptor, sizeof descriptor));
    RETRY(cupool_buffer_import(imported, descriptor, sizeof descriptor, a, &buffers[0]));
    RETRY(cupool_buffer_import(imported, descriptor, sizeof descriptor, b, &buffers[1]));
    check_word(address_of(buffers[1]), 77, b);
    OK(cupool_release(buffers[0]));
    OK(cupool_release(buffers[1]));
    for (int i = 0; i < 2; i++)
        RETRY(cupool_pool_trim(imported, 0));
    OK(cupool_release(imported));
    OK(cupool_free(ptr, 0));
    end();
}

/* A sender that receives its own descriptor goes through all but the socket. The sending suite
 * fails each step of another process's receive. */
static void sending(void) {
    char descriptor[CUPOOL_DESCRIPTOR_BYTES];
    cupool_buffer buffer;
    begin(POOL(.flags = CUPOOL_POOL_EXPANDABLE | CUPOOL_POOL_SHAREABLE));
    RETRY(cupool_buffer_alloc(pool, 256, a, &buffer));
    RETRY(cupool_fill(address_of(buffer), 77, 4, 256, a, 0));
    RETRY(cupool_buffer_send(buffer, 0, descriptor, sizeof descriptor));
    OK(cupool_release(buffer));
    RETRY(cupool_pool_pause(pool, 0));
    RETRY(cupool_pool_resume(pool));
    RETRY(cupool_buffer_receive(descriptor, sizeof descriptor, a, &buffer));
    check_word(address_of(buffer), 77, a);
    OK(cupool_release(buffer));
    end();
}

/* No failure may make a right program's blocks look damaged. The third block pushes the first two
 * out of the quarantine. */
static void checked(void) {
    const uint64_t sizes[] = {100, 3 * MIB, 65 * MIB, 100};
    begin(POOL(.flags = CUPOOL_POOL_CHECKED));
    for (uint32_t i = 0; i < 4; i++) {
        cupool_ptr ptr;
        RETRY(cupool_alloc(pool, sizes[i], a, &ptr));
        RETRY(cupool_fill(ptr, 77, 4, 64, a, 0));
        check_word(ptr, 77, a);
        RETRY(cupool_free(ptr, i % 2 ? a : 0));
    }
    RETRY(cupool_pool_check(pool));
    end();
}

static void expandable(void) {
    const uint64_t sizes[] = {64, 3 * MIB, 2 * MIB};
    cupool_ptr ptrs[3];
    begin(POOL(.flags = CUPOOL_POOL_EXPANDABLE));
    for (uint32_t i = 0; i < 3; i++) {
        RETRY(cupool_alloc(pool, sizes[i], a, &ptrs[i]));
        RETRY(cupool_fill(ptrs[i], 77 + i, 4, 64, a, 0));
    }
    RETRY(cupool_pool_set_access(pool, 1, CUPOOL_ACCESS_READ_WRITE));
    RETRY(cupool_pool_pause(pool, 0));
    OK(cupool_free(ptrs[1], 0));
    RETRY(cupool_pool_resume(pool));
    for (uint32_t i = 0; i < 3; i += 2) {
        check_word(ptrs[i], 77 + i, a);
        RETRY(cupool_free(ptrs[i], b));
    }
    end();
}

/* Each allocation grows, so it asks the GPU's timeline for the blocks before it. */
static void after_the_gpu(void) {
    cupool_announcement announcement;
    cupool_stream own;
    cupool_buffer buffer;
    cupool_ptr ptr;
    begin(POOL(.flags = CUPOOL_POOL_UNMARKED_STREAMS));
    RETRY(cupool_stream_wrap(gpu, CU_STREAM_PER_THREAD, CUPOOL_BORROWED, 0, &own));
    RETRY(cupool_buffer_alloc(pool, 3 * MIB, a, &buffer));
    OK(cupool_buffer_mark_exported(buffer));
    OK(cupool_release(buffer));
    RETRY(cupool_alloc(pool, 30 * MIB, own, &ptr));
    RETRY(cupool_fill(ptr, 77, 4, 64, own, 0));
    RETRY(cupool_device_announce_capture(gpu, &announcement));
    check_word(ptr, 77, b);
    OK(cupool_release(announcement));
    OK(cupool_pointer_mark_exported(ptr));
    OK(cupool_free(ptr, 0));
    OK(cupool_release(own));
    RETRY(cupool_stream_synchronize(a));
    end();
}

const Scenario scenarios[] = {{"blocks", blocks, 0},
                              {"foreign", foreign, 0},
                              {"kinds", kinds, 0},
                              {"running_out", running_out, 0},
                              {"scopes", scopes, 0},
                              {"copies", copies, 0},
                              {"two_gpus", two_gpus, 0},
                              {"graphs", graphs, 0},
                              {"sharing", sharing, 0},
                              {"sending", sending, 2},
                              {"expandable", expandable, 0},
                              {"checked", checked, 0},
                              {"graph_heaps", graph_heaps, 0},
                              {"after_the_gpu", after_the_gpu, 0},
                              {NULL, NULL, 0}};
