/* One program that uses every export. */
#include "cupool.h"
#include "harness.h"
#include "native.h"

#include <criterion/criterion.h>
#include <ffi.h>
#include <stdio.h>
#include <string.h>

static uint64_t device, pool, stream, context;

static void use_library(void) {
    cr_expect_eq(CALL0(version), CUPOOL_VERSION_MAJOR * 1000000 + CUPOOL_VERSION_MINOR * 1000 +
                                     CUPOOL_VERSION_PATCH);
    cr_expect_str_eq(TEXT(CALL(status_name, (uint64_t)-1)), "unknown status");
#define CONSTANT(name, value)                                                                      \
    if (strstr(#name, "_ERROR_") || strcmp(#name, "CUPOOL_OK") == 0)                               \
        cr_expect_str_eq(TEXT(CALL(status_name, (uint64_t)(value))), #name);
#define STRUCT(name, size)
#define FIELD(name, field, offset)
#define FUNCTION(name, result, parameters)
#include "abi.inc"
}

static void use_device(void) {
    int32_t count = 0;
    EXERCISE(device_count, AT(count));
    cr_expect_geq(count, 1);
    cr_expect_eq(CALL0(last_driver_error), 0);
    EXERCISE(device_open, 0, AT(device));
    EXERCISE(device_get_native, device, AT(context));

    uint64_t wrapped = 0;
    uint64_t same = 0;
    EXERCISE(device_wrap, context, CUPOOL_BORROWED, AT(wrapped));
    EXERCISE(device_get_native, wrapped, AT(same));
    cr_expect(context && same == context);
    EXERCISE(release, wrapped);

    cupool_device_info info = {.struct_size = sizeof info};
    uint64_t free_bytes = 0;
    uint64_t total_bytes = 0;
    EXERCISE(device_get_info, device, AT(info));
    EXERCISE(device_get_memory, device, AT(free_bytes), AT(total_bytes));
    cr_expect(info.name[0] && free_bytes && free_bytes <= total_bytes &&
              total_bytes == info.total_bytes);
}

static void use_streams(void) {
    uint64_t native = 0;
    uint64_t other = 0;
    uint64_t same = 0;
    uint32_t done = 0;
    EXERCISE(device_default_stream, device, AT(other));
    EXERCISE(stream_get_native, other, AT(native));
    cr_expect_eq(native, (uintptr_t)CU_STREAM_LEGACY);
    EXERCISE(release, other);

    EXERCISE(stream_create, device, CUPOOL_STREAM_NON_BLOCKING, AT(stream));
    EXERCISE(stream_get_native, stream, AT(native));
    EXERCISE(stream_wrap, device, native, CUPOOL_BORROWED, 0, AT(other));
    EXERCISE(stream_get_native, other, AT(same));
    cr_expect_eq(same, native);
    EXERCISE(stream_flush, other);
    EXERCISE(stream_synchronize, other);
    EXERCISE(stream_query, other, AT(done));
    cr_expect_eq(done, 1);
    EXERCISE(release, other);
}

static void use_events(void) {
    uint64_t event = 0;
    uint64_t native = 0;
    uint64_t wrapped = 0;
    uint32_t done = 0;
    EXERCISE(event_create, device, 0, AT(event));
    EXERCISE(event_get_native, event, AT(native));
    EXERCISE(event_wrap, device, native, CUPOOL_BORROWED, AT(wrapped));
    EXERCISE(event_record, event, stream);
    EXERCISE(stream_wait_event, stream, event);
    EXERCISE(event_synchronize, wrapped);
    EXERCISE(event_query, event, AT(done));
    cr_expect_eq(done, 1);
    EXERCISE(release, wrapped);
    EXERCISE(release, event);
}

static void use_pools(void) {
    cupool_pool_options options = {.struct_size = sizeof options, .name = "foreign"};
    cupool_pool_info info = {.struct_size = sizeof info};
    uint64_t other = 0;
    uint64_t native = 0;
    EXERCISE(device_default_pool, device, AT(other));
    EXERCISE(pool_get_info, other, AT(info));
    cr_expect_str_eq(info.name, "default");
    EXERCISE(release, other);

    EXERCISE(pool_create, device, AT(options), AT(pool));
    options.release_threshold = UINT64_C(5) << 32;
    EXERCISE(pool_configure, pool, AT(options));
    EXERCISE(pool_get_native, pool, AT(native));
    EXERCISE(pool_wrap, device, native, CUPOOL_BORROWED, 0, AT(other));
    EXERCISE(pool_get_info, other, AT(info));
    cr_expect(info.release_threshold == options.release_threshold &&
              (info.flags & CUPOOL_POOL_DIRECT));
    EXERCISE(release, other);
}

static void use_pointers(void) {
    cupool_alloc_options options = {.struct_size = sizeof options, .alignment = 8192};
    cupool_pointer_info info = {.struct_size = sizeof info};
    cupool_pool_info pool_info = {.struct_size = sizeof pool_info};
    uint64_t plain = 0;
    uint64_t aligned = 0;
    uint64_t found = 0;
    uint16_t values[50] = {0};
    EXERCISE(alloc, pool, sizeof values, stream, AT(plain));
    EXERCISE(alloc_ex, pool, 1, stream, AT(options), AT(aligned));
    cr_expect(aligned && aligned % 8192 == 0);
    EXERCISE(fill, plain, 0xBEEF, 2, sizeof values, stream, 0);
    EXERCISE(pointer_mark_used, plain, stream);
    EXERCISE(copy, AT(values), plain, sizeof values, stream, CUPOOL_COPY_WAIT);
    cr_expect(values[0] == 0xBEEF && values[49] == 0xBEEF);
    EXERCISE(pointer_get_info, plain + 1, AT(info));
    EXERCISE(pointer_get_pool, plain, AT(found));
    EXERCISE(pool_get_info, found, AT(pool_info));
    cr_expect(info.base == plain && info.bytes == sizeof values && info.pool_id == pool_info.id);
    EXERCISE(release, found);
    EXERCISE(free, plain, stream);
    EXERCISE(free, aligned, 0);
}

static void use_buffers(void) {
    cupool_alloc_options options = {.struct_size = sizeof options, .alignment = 1024};
    uint64_t buffer = 0;
    uint64_t shared = 0;
    uint64_t view = 0;
    uint64_t ptr = 0;
    uint64_t inner = 0;
    uint64_t bytes = 0;
    EXERCISE(buffer_alloc_ex, pool, 100, stream, AT(options), AT(buffer));
    EXERCISE(buffer_detach, buffer, AT(ptr));
    EXERCISE(buffer_wrap, ptr, 100, stream, CUPOOL_OWNED, AT(buffer));
    EXERCISE(share, buffer, AT(shared));
    EXERCISE(buffer_view, shared, 10, 20, AT(view));
    EXERCISE(buffer_get_range, view, AT(inner), AT(bytes));
    cr_expect(ptr % 1024 == 0 && inner == ptr + 10 && bytes == 20);
    EXERCISE(buffer_mark_used, view, stream);
    EXERCISE(buffer_release_on, buffer, stream);
    EXERCISE(release, shared);
    EXERCISE(release, view);
    EXERCISE(buffer_alloc, pool, 7, stream, AT(buffer));
    EXERCISE(release, buffer);
}

static void add_bytes(ffi_cif *cif, void *result, void **arguments, void *unused) {
    (void)cif;
    (void)result;
    (void)unused;
    **(uint64_t **)arguments[0] += *(uint64_t *)arguments[2];
}

/* The callback is a closure, as a foreign runtime's would be. */
static void use_callbacks(void) {
    uint64_t released = 0;
    uint64_t buffer = 0;
    cupool_buffer_wrap_options options = {.struct_size = sizeof options, .user_data = &released};
    ffi_type *types[] = {&ffi_type_pointer, &ffi_type_uint64, &ffi_type_uint64};
    ffi_cif cif;
    void *code;
    ffi_closure *closure = ffi_closure_alloc(sizeof *closure, &code);
    cr_assert_eq(ffi_prep_cif(&cif, FFI_DEFAULT_ABI, 3, &ffi_type_void, types), FFI_OK);
    cr_assert_eq(ffi_prep_closure_loc(closure, &cif, add_bytes, NULL, code), FFI_OK);
    *(void **)&options.release = code;
    for (int round = 0; round < 2; round++) {
        EXERCISE(buffer_wrap_ex, AT(cif), 5, stream, CUPOOL_BORROWED, AT(options), AT(buffer));
        EXERCISE(release, buffer);
        EXERCISE(stream_synchronize, stream);
        cr_expect_eq(released, 5);
        cr_expect_eq(CALL0(callbacks_disable), CUPOOL_OK);
    }
    ffi_closure_free(closure);
}

static void read_statistics(void) {
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    EXERCISE(pool_get_stats, pool, AT(stats));
    cr_expect(stats.alloc_count == 4 && stats.free_count == 4 && stats.peak_live_bytes == 101,
              "a refused call changed the pool");
    EXERCISE(pool_trim, pool, 0);
    EXERCISE(pool_reset_peaks, pool);
    EXERCISE(pool_get_stats, pool, AT(stats));
    cr_expect(!stats.reserved_bytes && !stats.peak_reserved_bytes && !stats.peak_live_bytes);
}

Test(ffi, every_export_works_and_refuses_bad_input) {
    if (!native_start()) {
        (void)fprintf(stderr, "skipped: there is no GPU, real or simulated\n");
        cr_skip_test("no GPU");
    }
    harness_open();
    use_library();
    use_device();
    use_streams();
    use_events();
    use_pools();
    use_pointers();
    use_buffers();
    use_callbacks();
    read_statistics();
    harness_check_coverage();
}
