/* GPUs under Windows and WSL, which may have no concurrent managed access, and another address for
 * registered memory. */
#include "rig.h"

#include <stdlib.h>

/* Until the gate opens, a kernel is under way. */
static void start_a_kernel(const Rig *rig) {
    CUmodule module;
    CUfunction function;
    NATIVE(cuModuleLoadData(&module, "dawdle"));
    NATIVE(cuModuleGetFunction(&function, module, "dawdle"));
    hold(native_of(rig->b));
    NATIVE(
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, native_of(rig->b), (void *[]){NULL}, NULL));
}

static void keep_the_cpu_off_managed_memory(Rig *rig) {
    cupool_pool pool;
    cupool_pool_options options = {.struct_size = sizeof options, .memory = CUPOOL_MEMORY_MANAGED};
    FAILS(cupool_pool_create(rig->device, &options, &pool), NOT_SUPPORTED,
          "concurrent managed access");
    Rig host = host_rig_with(options);

    CUdeviceptr managed;
    NATIVE(cuMemAllocManaged(&managed, 8 * MIB, CU_MEM_ATTACH_GLOBAL));
    start_a_kernel(rig);
    char text[8] = "";
    uint64_t shown;
    FAILS(cupool_copy(HOST(text), managed, 4, host.a, 0), NOT_SUPPORTED, "a stream of that GPU");
    FAILS(cupool_copy(managed, HOST(text), 4, host.a, 0), NOT_SUPPORTED, "a stream of that GPU");
    FAILS(cupool_fill(managed, 0, 1, 4, host.a, 0), NOT_SUPPORTED, "concurrent managed access");
    FAILS(cupool_format(managed, 1, CUPOOL_TYPE_UINT8, host.a, text, sizeof text, &shown),
          NOT_SUPPORTED, "concurrent managed access");

    /* On a GPU's stream the driver does the work, whatever the size. */
    for (uint64_t bytes = 32; bytes <= 8 * MIB; bytes *= 8) {
        set_pattern(managed, (uint32_t)bytes, bytes, rig->a);
        CHECK(has_pattern(managed, (uint32_t)bytes, bytes, rig->a));
    }
    cupool_scope scope;
    cupool_ptr member;
    set_bytes(managed, 5, 4, rig->a);
    OK(cupool_scope_create(rig->pool, rig->a, NULL, &scope));
    OK(cupool_scope_upload(scope, managed, 4, &member));
    CHECK(has_bytes(member, 5, 4, rig->a));
    OK(cupool_release(scope));
    FAILS(cupool_managed_prefetch(managed, 4, 0, rig->a), NOT_SUPPORTED, "on demand");

    open_gate();
    OK(cupool_stream_synchronize(rig->b));
    EQUAL(ON_CPU(managed)[0], 5);
    NATIVE(cuMemFree(managed));
    rig_release(&host);
}

Test(wddm, without_concurrent_access_the_cpu_is_kept_off_managed_memory,
     ALONE("sets the environment")) {
    setenv("CUPOOL_SIM_CONCURRENT_MANAGED", "0", 1);
    need_simulator();
    rig_run(keep_the_cpu_off_managed_memory, 0);
}

static void count_release(void *releases, cupool_ptr ptr, uint64_t bytes) {
    (void)ptr;
    (void)bytes;
    ++*(int *)releases;
}

static void keep_the_gpu_off_registered_addresses(Rig *rig) {
    uint32_t *words = new_pattern(0, 8 * MIB);
    int releases = 0;
    cupool_buffer buffer;
    cupool_buffer_wrap_options options = {sizeof options, 0, count_release, &releases};
    FAILS(cupool_buffer_register(HOST(words), MIB, rig->a, &options, &buffer), NOT_SUPPORTED,
          "host pointer for registered memory");
    CHECK(!releases && !driver_knows(HOST(words)));

    /* Staging memory is registered too, but only copies use it. */
    cupool_ptr ptr = raw_on(rig, rig->a, 8 * MIB);
    for (uint64_t bytes = 32; bytes <= 8 * MIB; bytes *= 8) {
        set_pattern(ptr, (uint32_t)bytes, bytes, rig->a);
        CHECK(kernel_finds_pattern(ptr, (uint32_t)bytes, bytes, rig->a));
    }

    /* What the caller has registered can be copied and filled, even once it is adopted. */
    NATIVE(cuMemHostRegister(words, MIB, CU_MEMHOSTREGISTER_PORTABLE));
    OK(cupool_copy(ptr, HOST(words), MIB, rig->a, CUPOOL_COPY_ASYNC_HOST));
    OK(cupool_fill(HOST(words), 7, 4, MIB, rig->a, CUPOOL_COPY_ASYNC_HOST));
    OK(cupool_buffer_wrap_ex(HOST(words), MIB, rig->a, CUPOOL_OWNED, &options, &buffer));
    OK(cupool_fill(HOST(words), 9, 4, 4, rig->a, CUPOOL_COPY_WAIT));
    CHECK(words[0] == 9 && words[1] == 7 && has_pattern(ptr, 0, MIB, rig->a));
    OK(cupool_release(buffer));
    OK(cupool_free(ptr, 0));
    OK(cupool_stream_synchronize(rig->a));
    EQUAL((uint64_t)releases, 1);
    NATIVE(cuMemHostUnregister(words));
    free(words);

    use_pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    ptr = raw_on(rig, rig->a, MIB);
    hold(native_of(rig->a));
    set_bytes(ptr, 1, MIB, rig->a);
    open_gate();
    CHECK(has_bytes(ptr, 1, MIB, rig->a));
    OK(cupool_free(ptr, 0));
}

Test(wddm, without_host_pointers_the_gpu_is_kept_off_registered_memory,
     ALONE("sets the environment")) {
    setenv("CUPOOL_SIM_HOST_POINTERS", "0", 1);
    need_simulator();
    rig_run(keep_the_gpu_off_registered_addresses, 0);
}
