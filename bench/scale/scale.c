/* Runs each kind of work at full size and at a tenth of it, on GPU 0 and in a process of its own.
 * It prints the time, and fails if the host memory for each item does not stay level. */
#include "cupool.h"
#include "meter.h"
#include "native.h"
#include "timing.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_ITEMS     1000000
#define MAX_HANDLES   (UINT64_C(1) << 26)
#define BLOCK_BYTES   4096
#define SEGMENT_BYTES (2 << 20)
#define STREAMS       10000

static cupool_device gpu;
static cupool_pool pool;
static cupool_stream stream;
static uint64_t items[MAX_ITEMS];
static CUdeviceptr segments[STREAMS];

static void require(bool condition, const char *what) {
    if (!condition) {
        (void)fprintf(stderr, "%s; the last error is: %s\n", what, cupool_last_error());
        _exit(1);
    }
}

#define OK(call) require((call) == 0, #call)

/* ---- The work: each makes item i, and has a way to end it ---- */

static void make_block(size_t i) {
    OK(cupool_alloc(pool, BLOCK_BYTES, stream, &items[i]));
}

static void make_tagged_buffer(size_t i) {
    cupool_alloc_options options = {.struct_size = sizeof options, .tag = "activations"};
    OK(cupool_buffer_alloc_ex(pool, BLOCK_BYTES, stream, &options, &items[i]));
}

static void end_block(size_t i) {
    OK(cupool_free(items[i], 0));
}

static void end_handle(size_t i) {
    OK(cupool_release(items[i]));
}

static void use(cupool_stream on) {
    cupool_ptr ptr;
    OK(cupool_alloc(pool, BLOCK_BYTES, on, &ptr));
    OK(cupool_free(ptr, 0));
}

static void make_stream(size_t i) {
    OK(cupool_stream_create(gpu, CUPOOL_STREAM_NON_BLOCKING, &items[i]));
    use(items[i]);
    OK(cupool_stream_synchronize(items[i]));
}

/* The driver calls that make_stream comes to, and then those of its end. */
static void make_native_stream(size_t i) {
    CUstream native;
    void *native_pool;
    OK(cupool_pool_get_native(pool, &native_pool));
    OK(cu.cuStreamCreate(&native, CU_STREAM_NON_BLOCKING));
    CUresult result = cu.cuMemAllocFromPoolAsync(&segments[i], SEGMENT_BYTES, native_pool, native);
    require(!result || result == CUDA_ERROR_OUT_OF_MEMORY, "the driver's allocation");
    /* A GPU of less than 20 GiB fills up. */
    if (result)
        segments[i] = 0;
    OK(cu.cuStreamSynchronize(native));
    items[i] = (uintptr_t)native;
}

static void end_native_stream(size_t i) {
    CUstream native = (CUstream)(uintptr_t)items[i];
    if (segments[i])
        OK(cu.cuMemFreeAsync(segments[i], native));
    OK(cu.cuStreamDestroy(native));
}

static void pass_stream(size_t i) {
    OK(cupool_stream_create(gpu, CUPOOL_STREAM_NON_BLOCKING, &items[i]));
    use(items[i]);
    end_handle(i);
}

static void pass_borrowed_stream(size_t i) {
    CUstream native;
    OK(cu.cuStreamCreate(&native, CU_STREAM_NON_BLOCKING));
    OK(cupool_stream_wrap(gpu, native, CUPOOL_BORROWED, 0, &items[i]));
    use(items[i]);
    end_handle(i);
    OK(cu.cuStreamDestroy(native));
}

static void *live_briefly(void *unused) {
    cupool_buffer buffer;
    OK(cupool_buffer_alloc(pool, BLOCK_BYTES, stream, &buffer));
    OK(cupool_release(buffer));
    require(cupool_release(buffer) == CUPOOL_ERROR_STALE_HANDLE, "a second release");
    return unused;
}

static void pass_thread(size_t i) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, live_briefly, &items[i]));
    OK(pthread_join(thread, NULL));
}

typedef struct Work {
    const char *name;
    size_t count;
    void (*make)(size_t i), (*end)(size_t i);
} Work;

static const Work works[] = {
    {"live blocks", MAX_ITEMS, make_block, end_block},
    {"live buffers with tags", MAX_ITEMS, make_tagged_buffer, end_handle},
    {"live streams", STREAMS, make_stream, end_handle},
    {"the same driver calls, without cupool", STREAMS, make_native_stream, end_native_stream},
    {"streams made and ended", STREAMS, pass_stream, NULL},
    {"borrowed streams made and ended", STREAMS, pass_borrowed_stream, NULL},
    {"threads made and ended", 10000, pass_thread, NULL},
};

/* ---- Measuring ---- */

typedef struct Figures {
    double ns, bytes; /* for each item */
} Figures;

static Figures measure(const Work *work, size_t count) {
    void *context;
    require(native_start(), "there is no GPU, real or simulated");
    OK(cupool_device_open(0, &gpu));
    OK(cupool_device_get_native(gpu, &context));
    OK(cu.cuCtxSetCurrent(context));
    OK(cupool_pool_create(gpu, NULL, &pool));
    OK(cupool_stream_create(gpu, CUPOOL_STREAM_NON_BLOCKING, &stream));
    use(stream);
    int64_t before = meter_bytes();
    double start = now_ns();
    for (size_t i = 0; i < count; i++)
        work->make(i);
    int64_t held = meter_bytes() - before;
    for (size_t i = 0; work->end && i < count; i++)
        work->end(i);
    return (Figures){(now_ns() - start) / (double)count, (double)held / (double)count};
}

/* Needs 4 GiB. */
static void use_every_handle(void) {
    cupool_handle handle;
    cupool_handle last = 0;
    uint64_t count = 1;
    OK(cupool_device_open(CUPOOL_HOST, &gpu));
    for (; cupool_share(gpu, &handle) == CUPOOL_OK; count++)
        last = handle;
    require(count == MAX_HANDLES && strstr(cupool_last_error(), "67108864 handles are in use"),
            "the limit on handles");
    require(cupool_pool_create(gpu, NULL, &pool) == CUPOOL_ERROR_OUT_OF_RESOURCES, "a refusal");
    OK(cupool_release(last));
    OK(cupool_pool_create(gpu, NULL, &pool));
}

/* False in the new process, and true in this one once that has succeeded. */
static bool await_child(void) {
    int status = -1;
    (void)fflush(stdout);
    pid_t child = fork();
    require(child == 0 || (waitpid(child, &status, 0) == child && status == 0), "a run failed");
    return child != 0;
}

int main(void) {
    Figures *figures =
        mmap(NULL, 2 * sizeof *figures, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    bool level = true;
    printf("| work | count | ns each, at a tenth | in full | host bytes each, at a tenth | in full "
           "|\n|---|--:|--:|--:|--:|--:|\n");
    for (const Work *work = works; work < works + sizeof works / sizeof *works; work++) {
        for (int full = 0; full < 2; full++) {
            if (!await_child()) {
                figures[full] = measure(work, full ? work->count : work->count / 10);
                _exit(0);
            }
        }
        printf("| %s | %zu | %.0f | %.0f | %.0f | %.0f |\n", work->name, work->count, figures[0].ns,
               figures[1].ns, figures[0].bytes, figures[1].bytes);
        level = level && figures[1].bytes <= 1.1 * figures[0].bytes + 1;
    }
    require(level, "the host memory for each item grew");

    if ((uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) < UINT64_C(12) << 30)
        puts("skipped the limit on handles, which needs a machine with 12 GiB");
    else
        use_every_handle();
    return 0;
}
