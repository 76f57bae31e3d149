/* Fork and exit. */
#include "rig.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

GPU_TEST(process, exit_with_live_objects_is_silent) {
    char command[PATH_MAX + 64];
    CHECK(rig->device);
    for (int run = 0; run < 50; run++) {
        (void)snprintf(command, sizeof command, "'%s' %s 2>&1", sibling("exit_child"),
                       run % 2 ? "late" : "");
        char output[256] = {0};
        FILE *child = popen(command, "r"); /* NOLINT(cert-env33-c): our own program. */
        size_t length = fread(output, 1, sizeof output - 1, child);
        int status = pclose(child);
        cr_assert(status == 0 && length == 0, "run %d gave status %#x: %s", run, status, output);
    }
}

typedef struct Family {
    Rig *rig;
    cupool_buffer buffer;
    cupool_ptr ptr;
    atomic_bool churning, done;
} Family;

static bool host_works(void) {
    Rig host = {0};
    cupool_ptr ptr = 0;
    char byte = 0;
    return !cupool_device_open(CUPOOL_HOST, &host.device) &&
           !cupool_device_default_pool(host.device, &host.pool) &&
           !cupool_device_default_stream(host.device, &host.a) &&
           !cupool_alloc(host.pool, 1, host.a, &ptr) && !cupool_fill(ptr, 9, 1, 1, host.a, 0) &&
           !cupool_copy(HOST(&byte), ptr, 1, host.a, 0) && byte == 9 && !cupool_free(ptr, 0) &&
           !cupool_pool_trim(host.pool, 0) && !cupool_release(host.pool) &&
           !cupool_release(host.a) && !cupool_release(host.device);
}

/* The simulated driver aborts at any call from a child. */
static int live_as_a_child(const Family *family) {
    const Rig *rig = family->rig;
    cupool_status expected = rig->ordinal == CUPOOL_HOST ? CUPOOL_OK : CUPOOL_ERROR_FORKED;
    cupool_handle result;
    alarm(60);
    if (cupool_alloc(rig->pool, 1, rig->a, &result) != expected ||
        cupool_device_open(rig->ordinal, &result) != expected ||
        (expected && !strstr(cupool_last_error(), "spawn")))
        return 1;
    if (cupool_release(family->buffer) || cupool_free(family->ptr, 0) || cupool_release(rig->a) ||
        cupool_release(rig->b) || cupool_release(rig->pool) || cupool_release(rig->device))
        return 2;
    return host_works() ? 0 : 3;
}

static void fork_or_churn(void *argument, int index) {
    Family *family = argument;
    const Rig *rig = family->rig;
    /* Once warm, this takes each of the library's locks but never calls malloc, whose lock a
     * sanitizer would leave held in the child. */
    for (bool cached = is_cached(rig); index && !family->done; family->churning = true) {
        cupool_handle shared[2];
        if (cached)
            OK(cupool_release(buffer_on(rig, rig->a, 100)));
        OK(cupool_share(family->buffer, &shared[0]));
        OK(cupool_share(rig->pool, &shared[1]));
        OK(cupool_release(shared[0]));
        OK(cupool_release(shared[1]));
    }
    while (!family->churning)
        usleep(100);
    for (int i = 0; !index && i < 20; i++) {
        int status = -1;
        pid_t child = fork();
        if (child == 0)
            _exit(live_as_a_child(family));
        waitpid(child, &status, 0);
        EQUAL((uint64_t)status, 0);
    }
    family->done = true;
}

ANY_TEST(process, a_child_forked_mid_call_drops_everything_and_harms_nothing) {
    Family family = {rig, buffer_on(rig, rig->a, 4096), raw_on(rig, rig->a, 4096), false, false};
    set_bytes(address_of(family.buffer), 1, 4096, rig->b);
    set_bytes(family.ptr, 2, 4096, rig->a);
    on_threads(2, fork_or_churn, &family);
    CHECK(has_bytes(address_of(family.buffer), 1, 4096, rig->b) &&
          has_bytes(family.ptr, 2, 4096, rig->a));
    OK(cupool_release(family.buffer));
    OK(cupool_free(family.ptr, 0));
}
