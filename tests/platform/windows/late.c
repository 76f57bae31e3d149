/* A user's DLL that cleans up when the process ends. By then the driver has been closed, cupool has
 * not, and the threads that were using it have been killed. */
#include "late.h"

#include <stdatomic.h>
#include <windows.h>

static cupool_device device;
static cupool_pool pool;
static cupool_stream stream;
static cupool_buffer buffer;
static cupool_ptr raw;
static atomic_int rounds;

static DWORD WINAPI churn(void *unused) {
    (void)unused;
    for (cupool_handle handle;; rounds++) {
        cupool_buffer_alloc(pool, 100, stream, &handle);
        cupool_release(handle);
        cupool_share(pool, &handle);
        cupool_release(handle);
    }
    return 0;
}

int late_start(int32_t ordinal) {
    if (cupool_device_open(ordinal, &device) || cupool_pool_create(device, NULL, &pool) ||
        cupool_stream_create(device, 0, &stream) || cupool_alloc(pool, 1000, stream, &raw) ||
        cupool_buffer_alloc(pool, 1000, stream, &buffer) ||
        !CreateThread(NULL, 0, churn, NULL, 0, NULL))
        return 1;
    while (rounds < 1000)
        Sleep(1);
    return 0;
}

BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *reserved) {
    (void)self;
    (void)reserved;
    if (reason == DLL_PROCESS_DETACH &&
        (cupool_free(raw, stream) || cupool_release(buffer) || cupool_release(stream) ||
         cupool_release(pool) || cupool_release(device)))
        TerminateProcess(GetCurrentProcess(), 2);
    return TRUE;
}
