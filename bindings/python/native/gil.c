/* Runs cupool's callbacks into Python, which need the GIL.
 *
 * A torch.cuda.MemPool calls its hooks while it holds PyTorch's allocator lock, and other threads
 * wait for that lock with the GIL held. A hook that waited for the GIL would deadlock with them. So
 * inside a hook a callback runs on a new thread, and the hook waits for it only for a while. */
#include "python.h"

#include <stdlib.h>

#define PATIENCE_US 1000000

_Thread_local bool gil_is_forbidden;

static bool start_thread(void (*function)(void *), void *argument) {
    return python.start_thread(function, argument) != (unsigned long)-1;
}

/* ---- Dropping a reference ---- */

static void drop_with_gil(void *object) {
    int state = python.take_lock();
    python.drop_reference(object);
    python.drop_lock(state);
}

void gil_drop_reference(void *object, cupool_ptr ptr, uint64_t bytes) {
    (void)ptr;
    (void)bytes;
    if (gil_is_forbidden)
        start_thread(drop_with_gil, object);
    else
        drop_with_gil(object);
}

/* ---- Raising an exception later ---- */

static int raise_now(void *saved) {
    Object **error = saved;
    python.restore_error(error[0], error[1], error[2]);
    free(error);
    return -1;
}

void gil_raise_later(void) {
    Object **error = malloc(3 * sizeof(Object *));
    if (error) {
        python.fetch_error(&error[0], &error[1], &error[2]);
        if (python.add_pending_call(raise_now, error) != 0)
            raise_now(error);
    }
    /* The exception is still set only if there was no room to keep it. */
    python.clear_error();
}

/* ---- Pressure callbacks ---- */

/* A ctypes callback, which takes the GIL. */
static cupool_pressure_callback relieve_in_python;

/* The arguments of a callback that runs on a new thread; there is at most one at a time. The hook
 * locks the mutex `busy` and fills in the rest, and the new thread unlocks it when it is done. */
static struct {
    void *busy;
    void *user_data;
    uint64_t bytes;
    uint32_t round;
} job;

static void run_job(void *unused) {
    (void)unused;
    relieve_in_python(job.user_data, job.bytes, job.round);
    python.release_mutex(job.busy);
}

static void relieve(void *user_data, uint64_t bytes, uint32_t round) {
    if (!gil_is_forbidden) {
        relieve_in_python(user_data, bytes, round);
        return;
    }
    /* If an earlier round has not finished, it may be blocked until this hook returns. Skip. */
    if (!python.acquire_mutex(job.busy, 0, 0))
        return;
    job.user_data = user_data;
    job.bytes = bytes;
    job.round = round;
    if (!start_thread(run_job, NULL) || python.acquire_mutex(job.busy, PATIENCE_US, 0))
        python.release_mutex(job.busy);
}

/* Returns the pressure callback to give to cupool in place of Python's own, or null if there is no
 * memory. It is called with the GIL, and always with the same callback. */
EXPORT cupool_pressure_callback cupool_python_guard_pressure(cupool_pressure_callback callback) {
    relieve_in_python = callback;
    if (!job.busy)
        job.busy = python.new_mutex();
    return job.busy ? relieve : NULL;
}
