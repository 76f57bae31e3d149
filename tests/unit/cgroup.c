#include "os/os.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void write_file(const char *name, const char *text) {
    FILE *file = fopen(name, "we");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

Test(cgroup, what_is_left_under_a_limit_includes_the_file_cache) {
    char folder[] = "/tmp/cupool_cgroup_XXXXXX";
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
    cr_expect_eq(os_memory_left_in(folder), UINT64_MAX);
    write_file("memory.max", "max\n");
    write_file("memory.current", "9000\n");
    write_file("memory.stat",
               "anon 5000\nfile 4000\nshmem 1000\ninactive_file 2000\nactive_file 1000\n");
    cr_expect_eq(os_memory_left_in(folder), UINT64_MAX);
    write_file("memory.max", "10000\n");
    cr_expect_eq(os_memory_left_in(folder), 4000);
    write_file("memory.max", "4096\n");
    cr_expect_eq(os_memory_left_in(folder), 0);
    cr_assert(!unlink("memory.max") && !unlink("memory.current") && !unlink("memory.stat") &&
              !rmdir(folder));
}
