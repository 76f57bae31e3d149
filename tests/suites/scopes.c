/* Scopes. */
#include "rig.h"

#include <stdlib.h>

static cupool_scope scope_with(const Rig *rig, cupool_buffer workspace, uint32_t flags) {
    cupool_scope_options options = {sizeof options, flags, "conv", workspace};
    cupool_scope scope;
    OK(cupool_scope_create(rig->pool, rig->a, &options, &scope));
    return scope;
}

static cupool_ptr member_of(cupool_scope scope, uint64_t bytes) {
    cupool_ptr ptr;
    OK(cupool_scope_alloc(scope, bytes, &ptr));
    return ptr;
}

static void release_elsewhere(void *scope, int unused) {
    (void)unused;
    OK(cupool_release(*(cupool_scope *)scope));
}

ANY_TEST(scopes, only_what_was_moved_out_survives_in_any_order) {
    cupool_scope outer = scope_with(rig, 0, 0);
    cupool_scope inner = scope_with(rig, 0, 0);
    cupool_ptr kept[] = {member_of(outer, 10), member_of(inner, 200)};
    cupool_ptr lost[] = {member_of(outer, 3000), member_of(inner, 40000)};
    set_bytes(kept[0], 1, 10, rig->a);
    set_bytes(lost[1], 2, 40000, rig->a);
    OK(cupool_scope_detach(outer, kept[0]));
    OK(cupool_release(outer));
    EQUAL(stats_of(rig->pool).live_bytes, 40210);
    OK(cupool_copy(kept[1], lost[1], 200, rig->a, 0));
    OK(cupool_scope_detach(inner, kept[1]));
    on_threads(1, release_elsewhere, &inner);
    EQUAL(stats_of(rig->pool).live_bytes, 210);
    CHECK(has_bytes(kept[0], 1, 10, rig->a) && has_bytes(kept[1], 2, 200, rig->a));
    for (int i = 0; i < 2; i++) {
        FAILS(cupool_free(lost[i], 0), INVALID_POINTER, "already freed");
        OK(cupool_free(kept[i], 0));
    }
    FAILS(cupool_scope_alloc(inner, 1, &lost[0]), STALE_HANDLE, "scope handle");
}

ANY_TEST(scopes, own_their_members_and_name_themselves_in_errors) {
    cupool_scope scope = scope_with(rig, 0, 0);
    cupool_scope other = scope_with(rig, 0, 0);
    cupool_ptr ptrs[100];
    cupool_ptr result;
    for (int i = 0; i < 100; i++)
        ptrs[i] = member_of(scope, 100);
    cupool_ptr foreign = member_of(other, 100);
    EQUAL(block_at(ptrs[0]).flags, CUPOOL_POINTER_IN_SCOPE);
    FAILS(cupool_free(ptrs[0], 0), OWNERSHIP, "a scope owns");
    FAILS(cupool_buffer_wrap(ptrs[0], 1, rig->a, CUPOOL_OWNED, &result), OWNERSHIP, "a scope owns");
    FAILS(cupool_scope_free(scope, foreign), INVALID_POINTER, "scope \"conv\": ");
    FAILS(cupool_scope_detach(scope, ptrs[0] + 1), INVALID_POINTER, "scope \"conv\": ");
    FAILS(cupool_scope_alloc(scope, UINT64_MAX, &result), OVERFLOW, "scope \"conv\": ");
    FAILS(cupool_scope_alloc(scope, UINT64_C(1) << 50, &result), OUT_OF_MEMORY,
          "scope \"conv\": pool");
    EQUAL(member_of(scope, 0), 0);
    OK(cupool_scope_free(scope, 0));
    for (int i = 0; i < 50; i++)
        OK(cupool_scope_free(scope, ptrs[i * 7 % 100]));
    FAILS(cupool_scope_free(scope, ptrs[7]), INVALID_POINTER, "already freed");
    EQUAL(stats_of(rig->pool).live_blocks, 51);

    /* A second handle keeps it, and it keeps its pool and stream. */
    OK(cupool_release(other));
    OK(cupool_share(scope, &other));
    OK(cupool_release(scope));
    rig_release(rig);
    OK(cupool_scope_upload(other, HOST("text"), 4, &result));
    OK(cupool_scope_synchronize(other));
    OK(cupool_release(other));
}

GPU_TEST(scopes, upload_and_release_without_waiting_and_in_stream_order) {
    cupool_ptr result = raw_on(rig, rig->a, 8192);
    cupool_scope scope = scope_with(rig, 0, 0);
    uint32_t *words = new_pattern(1, 8192);
    cupool_ptr halves[] = {HOST(words) + 4096, 0};
    cupool_ptr first;
    hold(native_of(rig->a));
    OK(cupool_scope_upload(scope, HOST(words), 4096, &first));
    OK(cupool_scope_upload_batch(scope, halves, (uint64_t[]){4096, 1}, 2, halves));
    memset(words, 0, 8192);
    OK(cupool_copy(result, first, 4096, rig->a, 0));
    OK(cupool_copy(result + 4096, halves[0], 4096, rig->a, 0));
    OK(cupool_release(scope));

    scope = scope_with(rig, 0, 0);
    OK(cupool_scope_upload(scope, HOST(words), 8192, &first));
    open_gate();
    CHECK(has_pattern(result, 1, 8192, rig->a));
    OK(cupool_release(scope));
    OK(cupool_free(result, 0));
    free(words);
}

GPU_TEST(scopes, uploads_wait_once_staging_is_full) {
    cupool_scope scope = scope_with(rig, 0, 0);
    cupool_ptr ptrs[12];
    hold(native_of(rig->a));
    for (uint32_t i = 0; i < 12; i++) {
        uint32_t *words = new_pattern(i, 2 * MIB);
        if (i == 8)
            open_gate_soon();
        OK(cupool_scope_upload(scope, HOST(words), 2 * MIB, &ptrs[i]));
        CHECK(gate_is_open() == (i >= 8));
        free(words);
    }
    for (uint32_t i = 0; i < 12; i++)
        CHECK(has_pattern(ptrs[i], i, 2 * MIB, rig->a));
    OK(cupool_release(scope));
}

ANY_TEST(scopes, a_batch_is_one_block_and_one_transfer) {
    enum { COUNT = 1000 };
    static cupool_ptr srcs[COUNT];
    static cupool_ptr ptrs[COUNT];
    static uint64_t sizes[COUNT];
    cupool_scope scope = scope_with(rig, 0, 0);
    for (uint32_t i = 0; i < COUNT; i++) {
        sizes[i] = i % 300;
        srcs[i] = i % 7 ? HOST(new_pattern(i, sizes[i])) : 0;
    }
    uint64_t copies = cu.sim ? cu.sim->calls("cuMemcpyAsync") : 0;
    OK(cupool_scope_upload_batch(scope, srcs, sizes, COUNT, ptrs));
    EQUAL(stats_of(rig->pool).alloc_count, 1);
    CHECK(!cu.sim || cu.sim->calls("cuMemcpyAsync") == copies + 1);
    FAILS(cupool_scope_detach(scope, ptrs[1]), OWNERSHIP, "a batch");
    for (uint32_t i = 0; i < COUNT; i++) {
        CHECK(ptrs[i] % 256 == 0 && !ptrs[i] == !sizes[i]);
        CHECK(!srcs[i] || has_pattern(ptrs[i], i, sizes[i], rig->a));
        EQUAL(stats_of(rig->pool).live_blocks, 1);
        OK(cupool_scope_free(scope, ptrs[i]));
        free(ON_CPU(srcs[i]));
    }
    EQUAL(stats_of(rig->pool).live_blocks, 0);
    OK(cupool_scope_upload_batch(scope, NULL, NULL, 0, NULL));
    OK(cupool_release(scope));
}

ANY_TEST(scopes, a_batch_takes_any_source_and_fails_whole) {
    cupool_scope scope = scope_with(rig, 0, 0);
    cupool_ptr block = raw_on(rig, rig->a, 100);
    set_pattern(block, 0, 100, rig->a);
    cupool_ptr host = HOST(new_pattern(0, 5 * MIB));
    cupool_ptr srcs[] = {host, block, host, host, 0, host, host, host};
    uint64_t sizes[] = {8, 101, 1500 * KIB, 1500 * KIB, 3 * MIB, 4, 5 * MIB, 2 * MIB};
    cupool_ptr ptrs[8] = {1};
    FAILS(cupool_scope_upload_batch(scope, srcs, sizes, 8, ptrs), OUT_OF_BOUNDS,
          "scope \"conv\": range 1: ");
    FAILS(cupool_scope_upload_batch(scope, srcs, sizes, UINT64_MAX, ptrs), OVERFLOW, "negative");
    CHECK(ptrs[0] == 0 && stats_of(rig->pool).live_blocks == 1);
    sizes[1] = 100;
    if (cu.sim) {
        cu.sim->fail("cuMemcpyAsync", 1, CUDA_ERROR_UNKNOWN);
        FAILS(cupool_scope_upload_batch(scope, srcs, sizes, 8, ptrs), DRIVER, "(999)");
        EQUAL(stats_of(rig->pool).live_blocks, 1);
    }
    OK(cupool_scope_upload_batch(scope, srcs, sizes, 8, ptrs));
    for (int i = 0; i < 8; i++)
        CHECK(!srcs[i] || has_pattern(ptrs[i], 0, sizes[i], rig->a));
    OK(cupool_release(scope));
    OK(cupool_free(block, 0));
    free(ON_CPU(host));
}

ANY_TEST(scopes, carve_from_a_workspace_until_it_is_full) {
    cupool_buffer whole = buffer_on(rig, rig->b, 2000);
    cupool_ptr start = address_of(whole) + 256;
    cupool_buffer workspace;
    cupool_ptr ptr;
    OK(cupool_buffer_view(whole, 1, 255 + 1000, &workspace));
    cupool_scope scope = scope_with(rig, workspace, 0);
    OK(cupool_release(whole));
    EQUAL(member_of(scope, 1), start);
    OK(cupool_scope_upload(scope, HOST("\3\3\3"), 3, &ptr));
    CHECK(ptr == start + 256 && has_bytes(ptr, 3, 3, rig->a));
    FAILS(cupool_scope_alloc(scope, 489, &ptr), OUT_OF_MEMORY,
          "scope \"conv\": its workspace has no room for 489 bytes, with 488 of 1000 left");
    EQUAL(member_of(scope, 488), start + 512);
    FAILS(cupool_scope_detach(scope, start), OWNERSHIP, "a workspace");
    OK(cupool_scope_free(scope, start + 256));
    FAILS(cupool_scope_alloc(scope, 1, &ptr), OUT_OF_MEMORY, "with 0 of");
    OK(cupool_scope_free(scope, start + 512));
    EQUAL(member_of(scope, 744), start + 256);
    OK(cupool_release(scope));

    scope = scope_with(rig, workspace, CUPOOL_SCOPE_OVERFLOW_TO_POOL);
    OK(cupool_release(workspace));
    EQUAL(member_of(scope, 600), start);
    EQUAL(stats_of(rig->pool).live_bytes, 2000);
    OK(cupool_scope_free(scope, member_of(scope, 600)));
    EQUAL(stats_of(rig->pool).alloc_count, 2);
    OK(cupool_release(scope));
    EQUAL(stats_of(rig->pool).live_bytes, 0);
}

GPU_TEST(scopes, a_workspace_is_reused_only_after_other_streams_have_read_it) {
    cupool_ptr result = raw_on(rig, rig->b, 256);
    /* By the same scope and by the next, in a buffer that owns it and in one that borrows it. */
    for (int way = 0; way < 4; way++) {
        cupool_buffer owner = buffer_on(rig, rig->a, 256);
        cupool_buffer borrowed;
        OK(cupool_buffer_wrap(address_of(owner), 256, rig->a, CUPOOL_BORROWED, &borrowed));
        cupool_scope scope = scope_with(rig, way < 2 ? owner : borrowed, 0);
        cupool_ptr member = member_of(scope, 256);
        OK(cupool_fill(member, 1, 1, 256, rig->a, CUPOOL_COPY_WAIT));
        hold(native_of(rig->b));
        OK(cupool_copy(result, member, 256, rig->b, 0));
        OK(way % 2 ? cupool_release(scope) : cupool_scope_free(scope, member));
        if (way % 2)
            scope = scope_with(rig, way < 2 ? owner : borrowed, 0);
        set_bytes(member_of(scope, 256), 2, 256, rig->a);
        open_gate_soon();
        OK(cupool_scope_synchronize(scope));
        CHECK(has_bytes(result, 1, 256, rig->b));
        OK(cupool_release(scope));
        OK(cupool_release(borrowed));
        OK(cupool_release(owner));
    }
    OK(cupool_free(result, 0));
}

GPU_TEST(scopes, a_batch_leaves_alone_the_members_that_the_cpu_fills) {
    use_pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    cupool_scope scope = scope_with(rig, 0, 0);
    cupool_ptr sources[] = {HOST("a"), 0, HOST("c")};
    cupool_ptr ptrs[3];
    hold(native_of(rig->a));
    OK(cupool_scope_upload_batch(scope, sources, (uint64_t[]){1, 1, 1}, 3, ptrs));
    *ON_CPU(ptrs[1]) = 'b';
    open_gate();
    OK(cupool_scope_synchronize(scope));
    CHECK(*ON_CPU(ptrs[0]) == 'a' && *ON_CPU(ptrs[1]) == 'b' && *ON_CPU(ptrs[2]) == 'c');
    OK(cupool_release(scope));
}

GPU_TEST(scopes, a_workspace_that_the_cpu_can_touch_is_reused_only_after_a_wait) {
    use_pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    cupool_buffer workspace = buffer_on(rig, rig->a, 1024);
    cupool_scope scope = scope_with(rig, workspace, 0);
    cupool_ptr first = member_of(scope, 1);
    OK(cupool_scope_free(scope, first));
    CHECK(member_of(scope, 1) != first);
    OK(cupool_release(scope));
    hold(native_of(rig->a));
    open_gate_soon();
    scope = scope_with(rig, workspace, 0);
    CHECK(gate_is_open());
    OK(cupool_release(workspace));
    OK(cupool_release(scope));
}

GPU_TEST(scopes, in_a_capture_members_are_ordinary_memory_and_uploads_are_refused) {
    CUstream native = native_of(rig->a);
    cupool_ptr result = raw_on(rig, rig->a, 64);
    cupool_scope scope = scope_with(rig, 0, 0);
    cupool_ptr older = member_of(scope, 64);
    cupool_ptr ptr;
    capture_begin(native);
    FAILS(cupool_scope_upload(scope, HOST("text"), 4, &ptr), CAPTURE, "scope \"conv\": ");
    ptr = member_of(scope, 64);
    set_bytes(ptr, 7, 64, rig->a);
    OK(cupool_copy(result, ptr, 64, rig->a, 0));
    OK(cupool_scope_free(scope, older));
    OK(cupool_release(scope));
    CUgraphExec executable = instantiate(capture_end(native, 2));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 128);
    for (int launch = 0; launch < 3; launch++) {
        set_bytes(result, 0, 64, rig->a);
        NATIVE(cuGraphLaunch(executable, native));
        CHECK(has_bytes(result, 7, 64, rig->a));
    }
    OK(cupool_free(result, 0));
    destroy_and_see_memory_return(rig, executable);
}

static void use_or_release(void *argument, int index) {
    cupool_scope scope = *(cupool_scope *)argument;
    cupool_status status = CUPOOL_OK;
    for (int i = 0; i < 200 && !status; i++) {
        cupool_ptr ptr;
        status = cupool_scope_upload(scope, HOST(&i), sizeof i, &ptr);
        if (!status && i % 2)
            status = cupool_scope_free(scope, ptr);
        if (!index && i == 100)
            OK(cupool_release(scope));
    }
    CHECK(!status || status == CUPOOL_ERROR_STALE_HANDLE);
}

ANY_TEST(scopes, may_be_released_while_other_threads_use_them) {
    cupool_scope scope = scope_with(rig, 0, 0);
    on_threads(4, use_or_release, &scope);
    EQUAL(stats_of(rig->pool).live_bytes, 0);
}

GPU_TEST(scopes, a_host_scope_waits_for_a_gpu_that_still_reads_its_workspace) {
    Rig host = host_rig_with((cupool_pool_options){0});
    cupool_buffer workspace = buffer_on(&host, host.a, 1024);
    cupool_ptr ptr = raw_on(rig, rig->a, 1024);
    memset(ON_CPU(address_of(workspace)), 1, 1024);
    hold(native_of(rig->a));
    OK(cupool_copy(ptr, address_of(workspace), 1024, rig->a, CUPOOL_COPY_NO_WAIT));
    open_gate_soon();
    cupool_scope_options options = {.struct_size = sizeof options, .workspace = workspace};
    cupool_scope scope;
    cupool_ptr member;
    OK(cupool_scope_create(host.pool, host.a, &options, &scope));
    OK(cupool_scope_alloc(scope, 1024, &member));
    memset(ON_CPU(member), 2, 1024);
    CHECK(has_bytes(ptr, 1, 1024, rig->a));
    OK(cupool_release(scope));
    OK(cupool_release(workspace));
    OK(cupool_free(ptr, 0));
    OK(cupool_stream_synchronize(rig->a));
    rig_release(&host);
}
