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
    /* A real driver takes about a second to start in each child. */
    for (int run = 0; run < (cu.sim ? 50 : 4); run++) {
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
    uint64_t heap_calls_in_the_race;
    int child_status;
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

/* AddressSanitizer does not lock its allocator around a fork. If another thread is inside malloc or
 * free at that moment, the child can hang in its own next call. The sanitizers call these hooks, so
 * that a thread which races a fork can prove that it stays out of both. */
static _Thread_local uint64_t heap_calls;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the runtimes' names. */
void __sanitizer_malloc_hook(const volatile void *memory, size_t bytes) {
    (void)memory;
    (void)bytes;
    heap_calls++;
}

void __sanitizer_free_hook(const volatile void *memory) {
    (void)memory;
    heap_calls++;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* A direct pool calls malloc for each block, so only a cached one allocates here. */
static void take_each_lock(const Family *family, bool cached) {
    const Rig *rig = family->rig;
    cupool_handle shared[2];
    if (cached)
        OK(cupool_release(buffer_on(rig, rig->a, 100)));
    OK(cupool_share(family->buffer, &shared[0]));
    OK(cupool_share(rig->pool, &shared[1]));
    OK(cupool_release(shared[0]));
    OK(cupool_release(shared[1]));
}

static void churn(Family *family) {
    bool cached = is_cached(family->rig);
    take_each_lock(family, cached);
    heap_calls = 0;
    family->churning = true;
    while (!family->done)
        take_each_lock(family, cached);
    family->heap_calls_in_the_race = heap_calls;
}

static void fork_or_churn(void *argument, int index) {
    Family *family = argument;
    if (index) {
        churn(family);
        return;
    }
    while (!family->churning)
        usleep(100);
    for (int i = 0; i < 20 && !family->child_status; i++) {
        pid_t child = fork();
        if (child == 0)
            _exit(live_as_a_child(family));
        CHECK(waitpid(child, &family->child_status, 0) == child);
    }
    family->done = true;
}

ANY_TEST(process, a_child_forked_mid_call_drops_everything_and_harms_nothing, ALONE("forks")) {
    Family family = {
        .rig = rig, .buffer = buffer_on(rig, rig->a, 4096), .ptr = raw_on(rig, rig->a, 4096)};
    set_bytes(address_of(family.buffer), 1, 4096, rig->b);
    set_bytes(family.ptr, 2, 4096, rig->a);
    /* The simulated driver calls free when it finishes work, on whichever thread called it. */
    OK(cupool_stream_synchronize(rig->a));
    OK(cupool_stream_synchronize(rig->b));
    on_threads(2, fork_or_churn, &family);
    EQUAL(family.heap_calls_in_the_race, 0);
    EQUAL((uint64_t)family.child_status, 0);
    CHECK(has_bytes(address_of(family.buffer), 1, 4096, rig->b) &&
          has_bytes(family.ptr, 2, 4096, rig->a));
    OK(cupool_release(family.buffer));
    OK(cupool_free(family.ptr, 0));
}

typedef struct Parent {
    Rig *rig;
    cupool_buffer buffer;
    cupool_hook hook;
    atomic_bool inside, forked;
} Parent;

static void stay_inside(void *argument, uint64_t bytes, uint32_t round) {
    Parent *parent = argument;
    CHECK(bytes == 1 && round < 3);
    parent->inside = true;
    while (!parent->forked)
        usleep(1000);
}

/* The simulated driver aborts at any call from a child. */
static void fork_and_drop_everything(Parent *parent) {
    const Rig *rig = parent->rig;
    int status = -1;
    while (!parent->inside)
        usleep(1000);
    usleep(50000);
    pid_t child = fork();
    if (child == 0) {
        alarm(10);
        _exit(cupool_release(parent->buffer) || cupool_release(parent->hook) ||
              cupool_release(rig->a) || cupool_release(rig->b) || cupool_release(rig->pool) ||
              cupool_release(rig->device) || cupool_callbacks_disable());
    }
    waitpid(child, &status, 0);
    parent->forked = true;
    open_gate();
    EQUAL((uint64_t)status, 0);
}

static void fork_or_call_back(void *argument, int index) {
    Parent *parent = argument;
    cupool_ptr ptr;
    if (index)
        fork_and_drop_everything(parent);
    else
        FAILS(cupool_alloc(parent->rig->pool, 1, parent->rig->b, &ptr), OUT_OF_MEMORY, "limit");
}

static void fork_or_wait(void *argument, int index) {
    Parent *parent = argument;
    if (index) {
        fork_and_drop_everything(parent);
    } else {
        parent->inside = true;
        OK(cupool_fill(address_of(parent->buffer), 7, 1, 1, parent->rig->a, CUPOOL_COPY_WAIT));
    }
}

GPU_TEST(process, a_fork_while_a_thread_is_stopped_inside_a_call_hangs_nothing, ALONE("forks")) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 4096});
    Parent parent = {.rig = rig, .buffer = buffer_on(rig, rig->a, 4096)};
    cupool_pressure_options options = {sizeof options, 0, stay_inside, NULL, &parent};
    OK(cupool_pool_on_pressure(rig->pool, &options, &parent.hook));
    set_bytes(address_of(parent.buffer), 7, 4096, rig->a);
    on_threads(2, fork_or_call_back, &parent);
    parent.inside = false;
    hold(native_of(rig->a));
    on_threads(2, fork_or_wait, &parent);
    CHECK(has_bytes(address_of(parent.buffer), 7, 4096, rig->a));
    OK(cupool_release(parent.hook));
    OK(cupool_release(parent.buffer));
}
