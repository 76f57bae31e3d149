/* Raw blocks, and what is known of them. */
#include "rig.h"

ANY_TEST(pointers, a_block_knows_its_pool_place_and_sizes) {
    need_no_checks(rig);
    cupool_pool_info pool = {.struct_size = sizeof pool};
    OK(cupool_pool_get_info(rig->pool, &pool));
    const uint64_t sizes[] = {1, 1000, 512 * KIB, 512 * KIB + 1, 70 * MIB};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        cupool_ptr ptr = raw_on(rig, rig->a, sizes[i]);
        cupool_pointer_info info = block_at(ptr + sizes[i] - 1);
        EQUAL(ptr % 512, 0);
        EQUAL(info.base, ptr);
        EQUAL(info.bytes, sizes[i]);
        EQUAL(info.given_bytes, is_cached(rig) ? (sizes[i] + 511) / 512 * 512 : sizes[i]);
        EQUAL(info.pool_id, pool.id);
        EQUAL(info.memory, rig->ordinal == CUPOOL_HOST ? CUPOOL_MEMORY_HOST : CUPOOL_MEMORY_DEVICE);
        CHECK(info.ordinal == rig->ordinal && info.flags == 0);
        OK(cupool_free(ptr, 0));
        FAILS(cupool_pointer_get_info(ptr, &info), INVALID_POINTER, "already freed");
    }
}

ANY_TEST(pointers, a_block_gives_back_its_released_pool) {
    cupool_ptr ptr = raw_on(rig, rig->a, 100);
    OK(cupool_release(rig->pool));
    OK(cupool_pointer_get_pool(ptr, &rig->pool));
    EQUAL(stats_of(rig->pool).live_bytes, 100);
    OK(cupool_free(ptr, 0));
    OK(cupool_free(raw_on(rig, rig->a, 100), 0));
}

ANY_TEST(pointers, a_try_gives_only_what_the_heap_has_at_hand) {
    need_no_checks(rig);
    cupool_alloc_options try = {.struct_size = sizeof try, .flags = CUPOOL_ALLOC_TRY};
    cupool_ptr ptr = 1;
    cupool_buffer buffer = 1;
    OK(cupool_alloc_ex(rig->pool, 100, rig->a, &try, &ptr));
    OK(cupool_buffer_alloc_ex(rig->pool, 100, rig->a, &try, &buffer));
    CHECK(!ptr && !buffer && !stats_of(rig->pool).reserved_bytes);

    OK(cupool_release(buffer_on(rig, rig->a, 100)));
    OK(cupool_buffer_alloc_ex(rig->pool, 100, rig->a, &try, &buffer));
    OK(cupool_alloc_ex(rig->pool, 100, rig->a, &try, &ptr));
    EQUAL(stats_of(rig->pool).live_blocks, is_cached(rig) ? 2 : 0);
    OK(cupool_free(ptr, 0));
    OK(cupool_release(buffer));
    OK(cupool_alloc_ex(rig->pool, UINT64_C(1) << 50, rig->a, &try, &ptr));
    EQUAL(ptr, 0);
}

ANY_TEST(pointers, every_alignment_is_honoured) {
    cupool_ptr ptrs[22];
    cupool_alloc_options options = {.struct_size = sizeof options};
    for (int i = 0; i < 22; i++) {
        options.alignment = UINT64_C(1) << i;
        OK(cupool_alloc_ex(rig->pool, 300, rig->a, &options, &ptrs[i]));
        CHECK(ptrs[i] % options.alignment == 0 && ptrs[i] % 256 == 0);
        set_bytes(ptrs[i], (uint8_t)i, 300, rig->a);
    }
    for (int i = 0; i < 22; i++) {
        CHECK(has_bytes(ptrs[i], (uint8_t)i, 300, rig->a));
        OK(cupool_free(ptrs[i], rig->a));
    }
    options.alignment = 4 * MIB;
    FAILS(cupool_alloc_ex(rig->pool, 1, rig->a, &options, ptrs), INVALID_ARGUMENT, "up to 2 MiB");
    options.alignment = 768;
    FAILS(cupool_alloc_ex(rig->pool, 1, rig->a, &options, ptrs), INVALID_ARGUMENT, "power of two");
}

ANY_TEST(pointers, only_the_start_of_a_live_raw_block_can_be_freed) {
    int local;
    cupool_ptr ptr = raw_on(rig, rig->a, 1024);
    cupool_buffer buffer = buffer_on(rig, rig->a, 1024);
    OK(cupool_free(0, 0));
    FAILS(cupool_free(HOST(&local), 0), INVALID_POINTER, "another allocator");
    FAILS(cupool_free(UINT64_MAX, 0), INVALID_POINTER, "another allocator");
    FAILS(cupool_free(ptr + 1, 0), INVALID_POINTER, "free its start");
    FAILS(cupool_free(ptr + 256, rig->a), INVALID_POINTER, "free its start");
    FAILS(cupool_free(address_of(buffer), 0), OWNERSHIP, "detach");
    FAILS(cupool_release(ptr), INVALID_HANDLE, "not an address");
    EQUAL(stats_of(rig->pool).live_blocks, 2);
    OK(cupool_free(ptr, 0));
    FAILS(cupool_free(ptr, 0), INVALID_POINTER, "already freed");
    OK(cupool_release(buffer));
}

ANY_TEST(pointers, impossible_sizes_are_refused_and_change_nothing) {
    cupool_ptr ptr = 1;
    use_pool_with(rig, (cupool_pool_options){.name = "100% \"mine\""});
    OK(cupool_free(raw_on(rig, rig->a, 1), 0));
    uint64_t reserved = stats_of(rig->pool).reserved_bytes;
    FAILS(cupool_alloc(rig->pool, UINT64_MAX, rig->a, &ptr), OVERFLOW, "would wrap");
    FAILS(cupool_alloc(rig->pool, UINT64_MAX - 255, rig->a, &ptr), OVERFLOW, "would wrap");
    FAILS(cupool_alloc(rig->pool, UINT64_C(1) << 40 | 256, rig->a, &ptr), OUT_OF_MEMORY,
          "100% \"mine\"");
    FAILS(cupool_buffer_alloc(rig->pool, UINT64_C(1) << 63, rig->a, &ptr), OUT_OF_MEMORY,
          "9223372036854775808 bytes");
    EQUAL(ptr, 0);
    EQUAL(stats_of(rig->pool).alloc_count, 1);
    EQUAL(stats_of(rig->pool).reserved_bytes, reserved);
}

ANY_TEST(pointers, stream_0_is_accepted_only_by_free) {
    cupool_ptr ptr;
    FAILS(cupool_alloc(rig->pool, 1, 0, &ptr), INVALID_HANDLE, "cupool_device_default_stream");
    FAILS(cupool_copy(0, 0, 0, 0, 0), INVALID_HANDLE, "not a stream handle");
    FAILS(cupool_stream_synchronize(0), INVALID_HANDLE, "not a stream handle");
}

ANY_TEST(pointers, zero_bytes_succeed_everywhere) {
    cupool_buffer view;
    cupool_ptr ptr = raw_on(rig, rig->a, 0);
    cupool_buffer buffer = buffer_on(rig, rig->a, 0);
    EQUAL(ptr, 0);
    EQUAL(address_of(buffer), 0);
    OK(cupool_copy(ptr, ptr, 0, rig->a, CUPOOL_COPY_WAIT));
    OK(cupool_fill(ptr, 7, 4, 0, rig->a, 0));
    OK(cupool_pointer_mark_used(ptr, rig->b));
    OK(cupool_buffer_mark_used(buffer, rig->b));
    OK(cupool_buffer_view(buffer, 0, 0, &view));
    OK(cupool_buffer_release_on(view, rig->b));
    OK(cupool_buffer_detach(buffer, &ptr));
    OK(cupool_buffer_wrap(ptr, 0, rig->a, CUPOOL_OWNED, &buffer));
    OK(cupool_release(buffer));
    OK(cupool_free(ptr, rig->a));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

ANY_TEST(pointers, markers_survive_past_4_gib) {
    const uint64_t bytes = 4 * GIB + 4 * KIB;
    const uint64_t places[] = {0, 2 * GIB - 4, 4 * GIB - 4, bytes - 8};
    cupool_buffer buffer = buffer_on(rig, rig->a, bytes);
    cupool_ptr base = address_of(buffer);
    EQUAL(block_at(base + bytes - 1).bytes, bytes);
    for (uint32_t i = 0; i < 4; i++)
        OK(cupool_fill(base + places[i], 0xA0B0C000 + i, 4, 8, rig->a, 0));
    for (uint32_t i = 0; i < 4; i++) {
        cupool_buffer view;
        uint32_t marker[2];
        OK(cupool_buffer_view(buffer, places[i], 8, &view));
        OK(cupool_copy(HOST(marker), address_of(view), 8, rig->a, 0));
        CHECK(marker[0] == 0xA0B0C000 + i && marker[1] == marker[0]);
        OK(cupool_release(view));
    }
    FAILS(cupool_fill(base + 4 * GIB, 0, 1, 4 * KIB + 1, rig->a, 0), OUT_OF_BOUNDS,
          "4294971392-byte");
    OK(cupool_release(buffer));
}

GPU_TEST(pointers, one_fill_and_one_copy_reach_past_4_gib) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    rig_skip("it touches too much memory for a sanitizer");
#endif
    const uint64_t bytes = 4 * GIB + 4 * KIB;
    cupool_ptr from = raw_on(rig, rig->a, bytes);
    cupool_ptr to = raw_on(rig, rig->a, bytes);
    set_bytes(from, 0x5A, bytes, rig->a);
    set_bytes(from + 4 * GIB, 0x6B, 16, rig->a);
    OK(cupool_copy(to, from, bytes, rig->a, 0));
    CHECK(has_bytes(to + 2 * GIB - 8, 0x5A, 16, rig->a) &&
          has_bytes(to + 4 * GIB - 16, 0x5A, 16, rig->a));
    CHECK(has_bytes(to + 4 * GIB, 0x6B, 16, rig->a) &&
          has_bytes(to + bytes - 16, 0x5A, 16, rig->a));
    OK(cupool_free(from, 0));
    OK(cupool_free(to, 0));
}

ANY_TEST(pointers, a_warm_stream_refuses_a_released_or_forged_handle) {
    cupool_pool pool;
    cupool_ptr ptr;
    OK(cupool_share(rig->pool, &pool));
    OK(cupool_free(raw_on(rig, rig->a, 1), 0));
    OK(cupool_release(pool));
    FAILS(cupool_alloc(pool, 1, rig->a, &ptr), STALE_HANDLE, "already released");
    /* Its slot exists, but has never been used. */
    FAILS(cupool_alloc(rig->pool, 1, rig->a + 500, &ptr), INVALID_HANDLE, "not a stream");
}

ANY_TEST(pointers, a_name_or_a_batch_past_its_limit_is_refused) {
    char name[129] = {0};
    memset(name, 'x', 128);
    cupool_pool_options pool = {.struct_size = sizeof pool, .name = name};
    cupool_scope_options scope = {.struct_size = sizeof scope, .name = name};
    uint64_t out;
    FAILS(cupool_pool_create(rig->device, &pool, &out), INVALID_ARGUMENT, "longer than 127");
    FAILS(cupool_scope_create(rig->pool, rig->a, &scope, &out), INVALID_ARGUMENT,
          "longer than 127");
    FAILS(cupool_copy_batch(&out, &out, &out, (1 << 24) + 1, rig->a, 0), OVERFLOW,
          "at most 16777216");
    use_pool_with(rig, (cupool_pool_options){.name = name + 1});
    CHECK(strcmp(info_of(rig->pool).name, name + 1) == 0);
}

ANY_TEST(pointers, zero_bytes_succeed_in_every_kind_of_pool_and_in_scopes) {
    for (size_t kind = 0; kind < POOL_KINDS; kind++) {
        cupool_alloc_options aligned = {.struct_size = sizeof aligned, .alignment = 2 * MIB};
        cupool_scope scope;
        cupool_buffer buffer;
        cupool_ptr ptrs[] = {1, 1, 1, 1};
        uint64_t zero = 0;
        char text[4] = "?";
        use_pool_with(rig, pool_kinds[kind]);
        OK(cupool_alloc_ex(rig->pool, 0, rig->a, &aligned, &ptrs[0]));
        OK(cupool_scope_create(rig->pool, rig->a, NULL, &scope));
        OK(cupool_scope_alloc(scope, 0, &ptrs[1]));
        OK(cupool_scope_upload(scope, HOST(text), 0, &ptrs[2]));
        OK(cupool_scope_upload_batch(scope, &zero, &zero, 1, &ptrs[3]));
        EQUAL(ptrs[0] | ptrs[1] | ptrs[2] | ptrs[3], 0);
        OK(cupool_copy_batch(ptrs, ptrs + 1, &zero, 1, rig->a, 0));
        OK(cupool_format(0, 0, CUPOOL_TYPE_UINT8, rig->a, text, sizeof text, &zero));
        CHECK(!text[0] && !zero);
        OK(cupool_scope_detach(scope, ptrs[1]));
        OK(cupool_scope_free(scope, ptrs[2]));
        OK(cupool_release(scope));
        OK(cupool_buffer_alloc_ex(rig->pool, 0, rig->a, &aligned, &buffer));
        OK(cupool_release(buffer));
        cupool_pool_stats stats = stats_of(rig->pool);
        EQUAL(stats.alloc_count + stats.spill_count + stats.reserved_bytes, 0);
    }
}

ANY_TEST(pointers, every_kind_of_block_is_aligned_as_the_drivers_are) {
    cupool_device_info device = {.struct_size = sizeof device};
    OK(cupool_device_get_info(rig->device, &device));
    EQUAL(device.alignment, 512);
    for (int kind = 0; kind < POOL_KINDS; kind++) {
        cupool_ptr ptrs[8];
        use_pool_with(rig, pool_kinds[kind]);
        for (int i = 0; i < 8; i++) {
            ptrs[i] = raw_on(rig, rig->a, i % 2 ? 600 * KIB + 12 : 12);
            EQUAL(ptrs[i] % 512, 0);
        }
        for (int i = 0; i < 8; i++)
            OK(cupool_free(ptrs[i], 0));
        OK(cupool_pool_trim(rig->pool, 0));
    }
}
