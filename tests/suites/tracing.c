/* CUPOOL_TRACE, read back by the benchmark's reader. Python's tests check the text. */
#include "rig.h"
#include "trace.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define THREADS 4
#define ROUNDS  500

static char path[64];

static void start_tracing(void) {
    (void)snprintf(path, sizeof path, "/tmp/cupool-trace-%d.csv", (int)getpid());
    setenv("CUPOOL_TRACE", path, 1);
}

static void remove_trace(void) {
    (void)remove(path);
}

TestSuite(tracing, .init = start_tracing, .fini = remove_trace);

/* Two threads share each stream, so one often gets the address that the other has just freed. */
static void churn(void *argument, int index) {
    const Rig *rig = argument;
    cupool_stream stream = index % 2 ? rig->a : rig->b;
    cupool_alloc_options options = {.struct_size = sizeof options, .tag = "a,\"b\"\nalloc,1,1"};
    for (int i = 0; i < ROUNDS; i++) {
        cupool_ptr ptr;
        OK(cupool_alloc_ex(rig->pool, 1000, stream, &options, &ptr));
        OK(cupool_free(ptr, 0));
        OK(cupool_free(raw_on(rig, stream, 1000), stream));
        OK(cupool_release(buffer_on(rig, stream, 1000)));
    }
}

ANY_TEST(tracing, the_trace_of_several_threads_has_every_block_in_an_order_that_replays,
         ALONE("sets the environment")) {
    on_threads(THREADS, churn, rig);
    cupool_ptr ptr;
    FAILS(cupool_alloc(rig->pool, UINT64_C(1) << 50, rig->a, &ptr), OUT_OF_MEMORY, "");
    Trace trace;
    CHECK(trace_read(path, &trace));
    EQUAL(trace.allocations, 3 * THREADS * ROUNDS);
    CHECK(trace.peak_bytes >= 1000 && trace.peak_bytes <= THREADS * UINT64_C(1000));
    trace_free(&trace);
}
