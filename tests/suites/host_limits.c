/* Pausing under a limit on host memory. The tests stand in for the kernel's files on cgroups. */
#ifndef _WIN32
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#include "rig.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define V1 "/sys/fs/cgroup/memory"
#define V2 "/sys/fs/cgroup"

/* A path may come several times. Each reading then takes the next, and the last one stays. */
typedef struct FakeFile {
    const char *path, *text;
    bool was_read;
} FakeFile;

/* While this list is set, it is all that this thread sees of cgroups. A null path ends it. */
static _Thread_local FakeFile *fake_files;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
__attribute__((visibility("default"))) FILE *fopen(const char *path, const char *mode) {
    if (!fake_files || !strstr(path, "/cgroup")) {
        FILE *(*real)(const char *, const char *);
        *(void **)&real = dlsym(RTLD_NEXT, "fopen");
        return real(path, mode);
    }
    FakeFile *found = NULL;
    for (FakeFile *file = fake_files; file->path && (!found || found->was_read); file++)
        found = strcmp(file->path, path) == 0 ? file : found;
    if (!found)
        return NULL;
    found->was_read = true;
    return fmemopen((void *)(uintptr_t)found->text, strlen(found->text), "r");
}

#define FILE_WITH(its_path, its_text)                                                              \
    { .path = (its_path), .text = (its_text) }
#define PAUSE_SEEING(rig, ...) pause_seeing(rig, (FakeFile[]){__VA_ARGS__, {0}})

static cupool_status pause_seeing(const Rig *rig, FakeFile *files) {
    fake_files = files;
    cupool_status status = cupool_pool_pause(rig->pool, 0);
    fake_files = NULL;
    return status;
}

static cupool_ptr fill_pool(Rig *rig) {
    use_expandable_pool(rig);
    cupool_ptr ptr = raw_on(rig, rig->a, 16 * MIB);
    set_pattern(ptr, 7, 16 * MIB, rig->a);
    return ptr;
}

static void check_and_free(const Rig *rig, cupool_ptr ptr) {
    EQUAL(stats_of(rig->pool).backup_bytes, 0);
    CHECK(has_pattern(ptr, 7, 16 * MIB, rig->a));
    OK(cupool_free(ptr, 0));
}

/* In these files 1048576 is 1 MiB, 8388608 is 8 MiB and 33554432 is 32 MiB. */

GPU_TEST(host_limits, a_pause_sees_every_cgroup_above_the_process) {
    need_cache(rig);
    cupool_ptr ptr = fill_pool(rig);
    /* A batch job's limit is on a cgroup above its task's. */
    FAILS(PAUSE_SEEING(rig, FILE_WITH("/proc/self/cgroup", "0::/slurm/job 1/task\n"),
                       FILE_WITH(V2 "/slurm/job 1/task/memory.max", "max\n"),
                       FILE_WITH(V2 "/slurm/job 1/memory.max", "8388608\n"),
                       FILE_WITH(V2 "/slurm/job 1/memory.current", "1048576\n"),
                       FILE_WITH(V2 "/slurm/memory.max", "33554432\n")),
          OUT_OF_MEMORY, "it may have 7 MiB");
    /* A container has its own cgroup at the mount, under either name. */
    FAILS(PAUSE_SEEING(rig, FILE_WITH("/proc/self/cgroup", "0::/\n"),
                       FILE_WITH(V2 "/memory.max", "8388608\n")),
          OUT_OF_MEMORY, "it may have 8 MiB");
    FAILS(PAUSE_SEEING(rig,
                       FILE_WITH("/proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/1\n0::/\n"),
                       FILE_WITH(V1 "/other/memory.limit_in_bytes", "1048576\n"),
                       FILE_WITH(V1 "/memory.limit_in_bytes", "8388608\n"),
                       FILE_WITH(V1 "/memory.usage_in_bytes", "8388608\n"),
                       FILE_WITH(V1 "/memory.stat", "active_file 1\ntotal_active_file 1048576\n"
                                                    "total_inactive_file 1048576\n")),
          OUT_OF_MEMORY, "it may have 2 MiB");
    check_and_free(rig, ptr);
}

GPU_TEST(host_limits, the_file_cache_counts_as_free_and_the_backup_is_filled_in_steps) {
    need_cache(rig);
    cupool_ptr ptr = fill_pool(rig);
    OK(PAUSE_SEEING(
        rig, FILE_WITH("/proc/self/cgroup", "0::/job\n"),
        FILE_WITH(V2 "/job/memory.max", "33554432\n"),
        FILE_WITH(V2 "/job/memory.current", "33554432\n"),
        FILE_WITH(V2 "/job/memory.stat", "file 1\ninactive_file 8388608\nactive_file 8388608\n")));
    OK(cupool_pool_resume(rig->pool));
    check_and_free(rig, ptr);
}

GPU_TEST(host_limits, a_pause_stops_when_other_processes_take_the_memory) {
    need_cache(rig);
    cupool_ptr ptr = fill_pool(rig);
    FAILS(PAUSE_SEEING(rig, FILE_WITH("/proc/self/cgroup", "0::/job\n"),
                       FILE_WITH(V2 "/job/memory.max", "33554432\n"),
                       FILE_WITH(V2 "/job/memory.current", "0\n"),
                       FILE_WITH(V2 "/job/memory.current", "8388608\n"),
                       FILE_WITH(V2 "/job/memory.current", "33554432\n")),
          OUT_OF_MEMORY, "is still running: it may have 4 MiB");
    check_and_free(rig, ptr);
}
#endif
