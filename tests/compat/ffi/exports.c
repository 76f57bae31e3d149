/* One program that uses every export. */
#include "alone.h"
#include "cupool.h"
#include "harness.h"
#include "native.h"

#include <criterion/criterion.h>
#include <ffi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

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

    uint64_t announcement = 0;
    EXERCISE(device_announce_capture, device, AT(announcement));
    cr_expect(announcement);
    EXERCISE(release, announcement);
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
    EXERCISE(device_pinned_pool, device, AT(other));
    EXERCISE(pool_get_info, other, AT(info));
    cr_expect_eq(info.memory, CUPOOL_MEMORY_PINNED);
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
    int32_t ordinal;
    uint32_t memory;
    EXERCISE(pointer_locate, plain, AT(ordinal), AT(memory));
    cr_expect(ordinal == info.ordinal && memory == info.memory);
    EXERCISE(pool_get_info, found, AT(pool_info));
    cr_expect(info.base == plain && info.bytes == sizeof values && info.pool_id == pool_info.id);
    cupool_live_block live[2] = {{.struct_size = sizeof *live}};
    uint64_t count = 0;
    uint64_t id = 0;
    EXERCISE(pool_list_blocks, found, AT(live), 2, AT(count));
    EXERCISE(stream_get_id, stream, AT(id));
    cr_expect(count == 2 && live[0].stream_id == id &&
              live[0].base + live[1].base == plain + aligned);
    EXERCISE(release, found);
    EXERCISE(pointer_mark_exported, plain);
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
    EXERCISE(buffer_mark_exported, view);
    EXERCISE(buffer_release_on, buffer, stream);
    EXERCISE(release, shared);
    EXERCISE(release, view);
    EXERCISE(buffer_alloc, pool, 7, stream, AT(buffer));
    uint64_t owner = 0;
    uint64_t native = 0;
    EXERCISE(buffer_get_stream, buffer, AT(shared));
    EXERCISE(get_device, shared, AT(owner));
    EXERCISE(device_get_native, owner, AT(native));
    cr_expect_eq(native, context);
    EXERCISE(release, owner);
    EXERCISE(release, shared);
    EXERCISE(release, buffer);
}

/* The second stream follows the allocations by an event, and each call is told so. */
static void use_ordered_calls(void) {
    const uint8_t wanted[] = {7, 7, 9, 9};
    const uint64_t one = 1;
    uint8_t values[sizeof wanted] = {0};
    uint64_t own = 0;
    uint64_t second = 0;
    uint64_t event = 0;
    uint64_t buffer = 0;
    uint64_t from = 0;
    uint64_t to = 0;
    uint64_t bytes = 0;
    EXERCISE(pool_create, device, 0, AT(own));
    EXERCISE(stream_create, device, CUPOOL_STREAM_NON_BLOCKING, AT(second));
    EXERCISE(event_create, device, 0, AT(event));
    EXERCISE(alloc, own, sizeof values, stream, AT(from));
    EXERCISE(buffer_alloc, own, sizeof values, stream, AT(buffer));
    EXERCISE(buffer_get_range, buffer, AT(to), AT(bytes));
    cr_expect(from % 512 == 0 && to % 512 == 0);
    EXERCISE(event_record, event, stream);
    EXERCISE(stream_wait_event, second, event);

    EXERCISE(pointer_mark_used_ex, from + 1, second, CUPOOL_MARK_ORDERED);
    EXERCISE(buffer_mark_used_ex, buffer, second, CUPOOL_MARK_ORDERED);
    EXERCISE(fill, from, 7, 1, 2, second, CUPOOL_COPY_ORDERED);
    EXERCISE(fill, from + 2, 9, 1, 2, second, CUPOOL_COPY_ORDERED | CUPOOL_COPY_WAIT);
    EXERCISE(copy_batch, AT(to), AT(from), AT(one), 1, second, CUPOOL_COPY_ORDERED);
    EXERCISE(copy_2d, to + 1, 2, from + 1, 2, 1, 2, second, CUPOOL_COPY_ORDERED);
    EXERCISE(copy, to + 2, from + 2, 1, second, CUPOOL_COPY_ORDERED);
    EXERCISE(copy, AT(values), to, sizeof values, second, CUPOOL_COPY_ORDERED);
    cr_expect(memcmp(values, wanted, sizeof values) == 0);
    EXERCISE(pointer_mark_used_ex, from, second, 0);
    EXERCISE(buffer_mark_used_ex, buffer, second, 0);
    cr_expect_eq(CALL(pointer_mark_used_ex, 0, second, CUPOOL_MARK_ORDERED), CUPOOL_OK);

    /* No call takes another's flags, or the bit after its own, even with nothing to do. */
#define UNKNOWN(...) cr_expect_eq(CALL(__VA_ARGS__), CUPOOL_ERROR_UNKNOWN_FLAG)
    UNKNOWN(pointer_mark_used_ex, from, second, CUPOOL_COPY_ORDERED);
    UNKNOWN(pointer_mark_used_ex, 0, second, CUPOOL_MARK_ORDERED << 1);
    UNKNOWN(buffer_mark_used_ex, buffer, second, CUPOOL_COPY_ORDERED);
    UNKNOWN(buffer_mark_used_ex, buffer, second, CUPOOL_MARK_ORDERED << 1);
    UNKNOWN(copy, to, from, 1, second, CUPOOL_COPY_ORDERED << 1);
    UNKNOWN(fill, to, 0, 1, 1, second, CUPOOL_COPY_ORDERED | CUPOOL_COPY_NO_WAIT);
    cr_expect_eq(CALL(copy, to + 1, from, sizeof values, second, CUPOOL_COPY_ORDERED),
                 CUPOOL_ERROR_OUT_OF_BOUNDS);
    cr_expect_eq(CALL(pointer_mark_used_ex, AT(values), second, CUPOOL_MARK_ORDERED),
                 CUPOOL_ERROR_INVALID_POINTER);

    EXERCISE(free, from, 0);
    EXERCISE(release, buffer);
    EXERCISE(release, event);
    EXERCISE(release, second);
    EXERCISE(release, own);
}

static void use_managed_memory(void) {
    cupool_pool_options options = {.struct_size = sizeof options, .memory = CUPOOL_MEMORY_MANAGED};
    uint64_t managed = 0;
    uint64_t ptr = 0;
    uint32_t access = 0;
    EXERCISE(pool_create, device, AT(options), AT(managed));
    EXERCISE(alloc, managed, 4096, stream, AT(ptr));
    EXERCISE(managed_advise, ptr, 4096, CUPOOL_ADVICE_READ_MOSTLY, 0);
    EXERCISE(managed_prefetch, ptr, 4096, 0, stream);
    EXERCISE(pool_set_access, managed, 0, CUPOOL_ACCESS_READ_WRITE);
    EXERCISE(pool_get_access, managed, (uint64_t)CUPOOL_HOST, AT(access));
    cr_expect_eq(access, CUPOOL_ACCESS_READ_WRITE);
    EXERCISE(free, ptr, stream);
    EXERCISE(release, managed);

    static char range[4096];
    uint64_t buffer = 0;
    EXERCISE(buffer_register, AT(range), sizeof range, stream, 0, AT(buffer));
    EXERCISE(release, buffer);
}

static void use_scopes_and_copies(void) {
    cupool_scope_options options = {.struct_size = sizeof options, .name = "foreign"};
    const uint8_t values[] = {1, 2, 3, 4};
    const uint64_t src = AT(values);
    const uint64_t size = sizeof values;
    uint64_t other = 0;
    uint64_t scope = 0;
    uint64_t ptrs[3] = {0};
    EXERCISE(device_default_pool, device, AT(other));
    EXERCISE(scope_create, other, stream, AT(options), AT(scope));
    EXERCISE(scope_alloc, scope, size, AT(ptrs[0]));
    EXERCISE(scope_upload, scope, src, size, AT(ptrs[1]));
    EXERCISE(scope_upload_batch, scope, AT(src), AT(size), 1, AT(ptrs[2]));
    EXERCISE(copy_batch, AT(ptrs[0]), AT(ptrs[1]), AT(size), 1, stream, 0);
    EXERCISE(copy_2d, ptrs[0], 1, ptrs[2] + 1, 2, 1, 2, stream, 0);
    EXERCISE(scope_free, scope, ptrs[1]);
    EXERCISE(scope_detach, scope, ptrs[0]);
    EXERCISE(scope_synchronize, scope);
    EXERCISE(release, scope);

    char text[32];
    uint64_t shown = 0;
    EXERCISE(format, ptrs[0], size, CUPOOL_TYPE_UINT8, stream, AT(text), sizeof text, AT(shown));
    cr_expect_str_eq(text, "2, 4, 3, 4");
    EXERCISE(free, ptrs[0], 0);
    EXERCISE(release, other);

    uint32_t workers = 1;
    EXERCISE(workers_set_limit, 0);
    EXERCISE(workers_get_limit, AT(workers));
    cr_expect_eq(workers, 0);
}

static void use_sharing(void) {
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_SHAREABLE};
    char descriptor[CUPOOL_DESCRIPTOR_BYTES];
    uint64_t pools[2] = {0};
    uint64_t file = 0;
    uint64_t ptr = 0;
    uint64_t buffer = 0;
    uint64_t bytes = 0;
    uint64_t imported = 0;
    EXERCISE(pool_create, device, AT(options), AT(pools[0]));
    EXERCISE(pool_export, pools[0], AT(descriptor), sizeof descriptor, AT(file));
    EXERCISE(pool_import, device, AT(descriptor), sizeof descriptor, file, AT(pools[1]));
    EXERCISE(alloc, pools[0], 100, stream, AT(ptr));
    EXERCISE(pointer_export, ptr, AT(descriptor), sizeof descriptor);
    EXERCISE(buffer_import, pools[1], AT(descriptor), sizeof descriptor, stream, AT(buffer));
    EXERCISE(buffer_get_range, buffer, AT(imported), AT(bytes));
    cr_expect(imported && bytes == 100);
    EXERCISE(release, buffer);
    EXERCISE(stream_synchronize, stream);
    EXERCISE(buffer_wrap, ptr, 100, stream, CUPOOL_OWNED, AT(buffer));
    int ends[2];
    uint64_t withdrawn = 0;
    cr_assert_eq(pipe(ends), 0);
    EXERCISE(buffer_send_tied, buffer, 0, (uint64_t)ends[1], AT(descriptor), sizeof descriptor);
    EXERCISE(buffer_receive, AT(descriptor), sizeof descriptor, stream, AT(withdrawn));
    EXERCISE(release, withdrawn);
    close(ends[0]);
    close(ends[1]);
    EXERCISE(buffer_send, buffer, 0, AT(descriptor), sizeof descriptor);
    EXERCISE(release, buffer);
    EXERCISE(buffer_receive, AT(descriptor), sizeof descriptor, stream, AT(buffer));
    EXERCISE(buffer_get_range, buffer, AT(imported), AT(bytes));
    cr_expect(imported == ptr && bytes == 100);
    EXERCISE(release, buffer);
    EXERCISE(release, pools[1]);
    EXERCISE(release, pools[0]);
}

static void count_rounds(void *rounds, uint64_t bytes, uint32_t round) {
    *(uint64_t *)rounds += bytes == 1 && round == *(uint64_t *)rounds;
}

static void use_pressure(void) {
    cupool_pool_options options = {.struct_size = sizeof options, .limit_bytes = 1};
    uint64_t rounds = 0;
    cupool_pressure_options callbacks = {
        .struct_size = sizeof callbacks, .relieve = count_rounds, .user_data = &rounds};
    uint64_t limited = 0;
    uint64_t hook = 0;
    uint64_t ptrs[2] = {0};
    EXERCISE(pool_create, device, AT(options), AT(limited));
    EXERCISE(pool_on_pressure, limited, AT(callbacks), AT(hook));
    EXERCISE(alloc, limited, 1, stream, AT(ptrs[0]));
    cr_expect_eq(CALL(alloc, limited, 1, stream, AT(ptrs[1])), CUPOOL_ERROR_OUT_OF_MEMORY);
    cr_expect_eq(rounds, 3);
    EXERCISE(release, hook);
    EXERCISE(free, ptrs[0], 0);
    EXERCISE(release, limited);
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

static void check_a_pool(void) {
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_CHECKED};
    static const char source[] = "caller:1";
    cupool_pool checked = 0;
    EXERCISE(pool_create, device, AT(options), AT(checked));
    EXERCISE(note_source, AT(source));
    EXERCISE(pool_check, checked);
    EXERCISE(release, checked);
}

static void pause_a_pool(void) {
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_EXPANDABLE};
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    cupool_pool expandable = 0;
    EXERCISE(pool_create, device, AT(options), AT(expandable));
    EXERCISE(pool_pause, expandable, 0);
    EXERCISE(pool_get_stats, expandable, AT(stats));
    cr_expect_eq(stats.flags, CUPOOL_STATS_PAUSED);
    EXERCISE(pool_resume, expandable);
    EXERCISE(pool_get_stats, expandable, AT(stats));
    cr_expect_eq(stats.flags, 0);
    EXERCISE(release, expandable);
}

static void share_a_graph_heap(void) {
    uint64_t heap = 0;
    uint64_t ptr = 0;
    uint64_t count = 0;
    CUstream native = NULL;
    CUgraph graph = NULL;
    cupool_segment_info segments[2] = {{.struct_size = sizeof *segments}};
    EXERCISE(graph_heap_create, 0, AT(heap));
    EXERCISE(stream_get_native, stream, AT(native));
    cr_assert_eq(cu.cuStreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_RELAXED), 0);
    EXERCISE(graph_heap_join, heap, stream);
    EXERCISE(alloc, pool, 100, stream, AT(ptr));
    EXERCISE(pool_list_segments, pool, AT(segments), 2, AT(count));
    cr_expect(count == 2 && segments[0].base == ptr && (segments[0].flags & CUPOOL_SEGMENT_GRAPH));
    cr_expect(!segments[1].stream_id && segments[1].idle_bytes == segments[1].bytes);
    EXERCISE(free, ptr, stream);
    cr_assert_eq(cu.cuStreamEndCapture(native, &graph), 0);
    cr_assert_eq(cu.cuGraphDestroy(graph), 0);
    EXERCISE(release, heap);
}

static void *use_everything(void *current) {
    cr_assert_eq(cu.cuCtxSetCurrent(current), 0);
    harness_open();
    use_library();
    use_device();
    use_streams();
    use_events();
    use_pools();
    use_pointers();
    use_buffers();
    use_ordered_calls();
    use_managed_memory();
    use_scopes_and_copies();
    use_sharing();
    use_pressure();
    use_callbacks();
    read_statistics();
    pause_a_pool();
    check_a_pool();
    share_a_graph_heap();
    cr_expect_eq(CALL0(prefer_expandable), CUPOOL_OK);
    harness_check_coverage();
    return NULL;
}

static void use_everything_on_a_new_thread(bool in_unrelated_context) {
    CUcontext unrelated = NULL;
    pthread_t thread;
    if (!native_start()) {
        (void)fprintf(stderr, "skipped: there is no GPU, real or simulated\n");
        cr_skip_test("%s", "there is no GPU");
    }
    cr_assert(!in_unrelated_context || cu.cuCtxCreate(&unrelated, 0, 0) == 0);
    cr_assert_eq(pthread_create(&thread, NULL, use_everything, unrelated), 0);
    pthread_join(thread, NULL);
}

Test(ffi, every_export_works_and_refuses_bad_input, ALONE("disables callbacks")) {
    use_everything_on_a_new_thread(false);
}

Test(ffi, every_export_does_the_same_under_an_unrelated_context, ALONE("disables callbacks")) {
    use_everything_on_a_new_thread(true);
}
