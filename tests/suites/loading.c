/* Finding the driver, and saying why not. */
#include "rig.h"

#include <stdlib.h>

static void simulate_with(const char *setting, const char *value) {
    need_simulator();
    setenv(setting, value, 1);
}

static void open_fails(cupool_status status, const char *words) {
    cupool_device device = 1;
    check_status(cupool_device_open(0, &device), status, words, __FILE__, __LINE__);
    EQUAL(device, 0);
    OK(cupool_device_open(CUPOOL_HOST, &device));
    OK(cupool_release(device));
}

Test(loading, a_missing_driver_is_named, ALONE("sets the environment")) {
    setenv("CUPOOL_DRIVER", "/nowhere/libcuda.so.1", 1);
    open_fails(CUPOOL_ERROR_NO_DRIVER, "/nowhere/libcuda.so.1");
    int32_t count = 1;
    FAILS(cupool_device_count(&count), NO_DRIVER, "install the NVIDIA driver");
    CHECK(count == 0);
}

Test(loading, a_library_that_is_no_driver_is_refused, ALONE("sets the environment")) {
    setenv("CUPOOL_DRIVER", "libm.so.6", 1);
    open_fails(CUPOOL_ERROR_NO_DRIVER, "not a CUDA driver");
}

Test(loading, an_old_driver_is_refused_with_its_version, ALONE("sets the environment")) {
    simulate_with("CUPOOL_SIM_VERSION", "11080");
    open_fails(CUPOOL_ERROR_DRIVER_TOO_OLD, "CUDA 11.8");
}

Test(loading, a_driver_with_no_gpu_counts_none, ALONE("sets the environment")) {
    simulate_with("CUPOOL_SIM_DEVICES", "0");
    int32_t count = 1;
    OK(cupool_device_count(&count));
    CHECK(count == 0);
    open_fails(CUPOOL_ERROR_NO_DEVICE, "sees 0");
}

static void count_release(void *count, cupool_ptr ptr, uint64_t bytes) {
    (void)ptr;
    (void)bytes;
    ++*(int *)count;
}

Test(loading, the_host_works_beside_a_driver_with_no_gpu, ALONE("sets the environment")) {
    simulate_with("CUPOOL_SIM_DEVICES", "0");
    open_fails(CUPOOL_ERROR_NO_DEVICE, "sees 0");
    cupool_device device;
    FAILS(cupool_device_wrap(&device, CUPOOL_BORROWED, &device), NO_DEVICE, "sees 0");

    Rig host = host_rig_with((cupool_pool_options){0});
    cupool_buffer buffer = buffer_on(&host, host.a, KIB);
    set_pattern(address_of(buffer), 7, KIB, host.a);
    CHECK(has_pattern(address_of(buffer), 7, KIB, host.a));
    OK(cupool_release(buffer));

    uint8_t foreign[64];
    int releases = 0;
    cupool_buffer_wrap_options options = {
        .struct_size = sizeof options, .release = count_release, .user_data = &releases};
    OK(cupool_buffer_wrap_ex(HOST(foreign), sizeof foreign, host.a, CUPOOL_OWNED, &options,
                             &buffer));
    set_bytes(HOST(foreign), 3, sizeof foreign, host.a);
    EQUAL(foreign[63], 3);
    OK(cupool_release(buffer));
    CHECK(releases == 1);
    rig_release(&host);
}

Test(loading, a_driver_that_fails_to_start_is_tried_again, ALONE("sets the environment")) {
    simulate_with("CUPOOL_SIM_DEVICES", "1");
    cu.sim->fail("cuInit", 0, CUDA_ERROR_UNKNOWN);
    open_fails(CUPOOL_ERROR_NO_DRIVER, "CUDA_ERROR_UNKNOWN");
    CHECK(cupool_last_driver_error() == CUDA_ERROR_UNKNOWN);
    int32_t count;
    OK(cupool_device_count(&count));
    CHECK(count == 1);
}

Test(loading, a_device_without_pools_says_so, ALONE("sets the environment")) {
    need_driver_pool();
    simulate_with("CUPOOL_SIM_POOLS", "0");
    cupool_device device;
    cupool_pool pool;
    cupool_device_info info = {.struct_size = sizeof info};
    OK(cupool_device_open(0, &device));
    OK(cupool_device_get_info(device, &info));
    EQUAL(info.features, 0);
    FAILS(cupool_device_default_pool(device, &pool), NOT_SUPPORTED,
          "no stream-ordered memory pools");
    OK(cupool_release(device));
}

ANY_TEST(loading, a_direct_setting_that_makes_no_sense_is_refused, ALONE("sets the environment")) {
    cupool_pool pool;
    setenv("CUPOOL_DIRECT", "yes", 1);
    FAILS(cupool_pool_create(rig->device, NULL, &pool), INVALID_ARGUMENT,
          "CUPOOL_DIRECT is \"yes\"");
    setenv("CUPOOL_DIRECT", "1", 1);
    use_pool_with(rig, (cupool_pool_options){0});
    CHECK(!is_cached(rig));
}
