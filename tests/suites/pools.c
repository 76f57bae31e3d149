/* Pools: settings, statistics and giving memory back. */
#include "rig.h"

static uint64_t attribute_of(CUmemoryPool pool, CUmemPool_attribute attribute) {
    uint64_t value = 0;
    NATIVE(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

static uint64_t reserved_after_sync(const Rig *rig, uint64_t bytes) {
    OK(cupool_free(raw_on(rig, rig->a, bytes), 0));
    OK(cupool_stream_synchronize(rig->a));
    return stats_of(rig->pool).reserved_bytes;
}

ANY_TEST(pools, statistics_follow_the_blocks) {
    cupool_ptr first = raw_on(rig, rig->a, 1000);
    cupool_buffer second = buffer_on(rig, rig->b, 3 * MIB);
    cupool_pool_stats stats = stats_of(rig->pool);
    CHECK(stats.live_bytes == 3 * MIB + 1000 && stats.live_blocks == 2 && stats.alloc_count == 2);
    EQUAL(stats.idle_bytes + stats.live_bytes, stats.reserved_bytes);
    OK(cupool_release(second));
    OK(cupool_release(rig->b));
    rig->b = 0;
    OK(cupool_free(raw_on(rig, rig->a, MIB), rig->a));
    stats = stats_of(rig->pool);
    CHECK(stats.live_bytes == 1000 && stats.alloc_count == 3 && stats.free_count == 2);
    CHECK(stats.peak_live_bytes >= 3 * MIB + 1000 && stats.peak_live_bytes <= 4 * MIB + 1000);
    CHECK(stats.peak_reserved_bytes >= stats.reserved_bytes);

    OK(cupool_pool_reset_peaks(rig->pool));
    OK(cupool_free(raw_on(rig, rig->a, 24), 0));
    OK(cupool_free(first, 0));
    EQUAL(stats_of(rig->pool).peak_live_bytes, 1024);
}

ANY_TEST(pools, memory_is_kept_across_syncs_until_trimmed) {
    need_cache(rig);
    CHECK(reserved_after_sync(rig, 200 * MIB) >= 200 * MIB);
    cupool_ptr kept = raw_on(rig, rig->a, 100);
    set_bytes(kept, 1, 100, rig->a);
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(stats_of(rig->pool).reserved_bytes <= 32 * MIB && has_bytes(kept, 1, 100, rig->a));
    OK(cupool_free(kept, 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

ANY_TEST(pools, trim_keeps_what_it_is_told_to) {
    need_cache(rig);
    cupool_ptr ptrs[4];
    for (int i = 0; i < 4; i++)
        ptrs[i] = raw_on(rig, rig->a, 64 * MIB);
    for (int i = 0; i < 4; i++)
        OK(cupool_free(ptrs[i], 0));
    OK(cupool_pool_trim(rig->pool, 128 * MIB));
    EQUAL(stats_of(rig->pool).reserved_bytes, 128 * MIB);
}

ANY_TEST(pools, a_release_threshold_gives_memory_back_at_a_sync) {
    need_no_checks(rig);
    use_pool_with(rig, (cupool_pool_options){.release_threshold = CUPOOL_KEEP_NONE});
    EQUAL(reserved_after_sync(rig, 200 * MIB), 0);
    OK(cupool_pool_configure(rig->pool,
                             &(cupool_pool_options){.struct_size = sizeof(cupool_pool_options),
                                                    .release_threshold = 64 * MIB}));
    CHECK(reserved_after_sync(rig, 200 * MIB) <= 64 * MIB);
}

ANY_TEST(pools, idle_bytes_stay_under_their_cap) {
    need_no_checks(rig);
    use_pool_with(rig, (cupool_pool_options){.max_idle_bytes = 128 * MIB});
    cupool_ptr ptrs[8];
    for (int i = 0; i < 8; i++)
        ptrs[i] = raw_on(rig, rig->a, 64 * MIB);
    for (int i = 1; i < 8; i++)
        OK(cupool_free(ptrs[i], rig->a));
    if (rig->ordinal != CUPOOL_HOST)
        NATIVE(cuStreamSynchronize(native_of(rig->a)));
    CHECK(stats_of(rig->pool).idle_bytes <= 128 * MIB);
    OK(cupool_free(ptrs[0], 0));
}

ANY_TEST(pools, free_segments_go_back_before_the_heap_grows) {
    need_no_checks(rig);
    OK(cupool_free(raw_on(rig, rig->a, 512 * MIB), 0));
    OK(cupool_free(raw_on(rig, rig->a, 768 * MIB), 0));
    EQUAL(stats_of(rig->pool).peak_reserved_bytes, 768 * MIB);
}

ANY_TEST(pools, a_synchronized_flushed_or_released_stream_offers_its_segments) {
    need_cache(rig);
    uint64_t bytes = 256 * MIB;
    for (int way = 0; way < 3; way++) {
        cupool_stream stream;
        OK(cupool_stream_create(rig->device, 0, &stream));
        OK(cupool_free(raw_on(rig, stream, bytes), 0));
        OK(way == 0   ? cupool_stream_synchronize(stream)
           : way == 1 ? cupool_stream_flush(stream)
                      : cupool_release(stream));
        if (way && rig->ordinal != CUPOOL_HOST)
            NATIVE(cuCtxSynchronize());
        OK(cupool_free(raw_on(rig, rig->b, bytes), 0));
        EQUAL(stats_of(rig->pool).peak_reserved_bytes, bytes);
        OK(cupool_release(way == 2 ? 0 : stream));
        OK(cupool_pool_trim(rig->pool, 0));
    }
}

ANY_TEST(pools, the_default_pool_is_one_pool_for_each_device) {
    cupool_device again;
    cupool_pool pools[2];
    OK(cupool_device_open(rig->ordinal, &again));
    OK(cupool_device_default_pool(rig->device, &pools[0]));
    uint64_t id = info_of(pools[0]).id;
    OK(cupool_release(pools[0]));
    OK(cupool_device_default_pool(again, &pools[1]));
    CHECK(again != rig->device && pools[0] != pools[1] && id != info_of(rig->pool).id);
    EQUAL(info_of(pools[1]).id, id);
    OK(cupool_release(pools[1]));
    OK(cupool_release(again));
}

ANY_TEST(pools, a_name_and_a_mode_are_fixed) {
    char name[129] = {0};
    cupool_pool pool;
    cupool_pool_options options = {.struct_size = sizeof options, .name = memset(name, 'x', 128)};
    FAILS(cupool_pool_create(rig->device, &options, &pool), INVALID_ARGUMENT, "127 bytes");
    name[127] = '\0';
    use_pool_with(rig, options);
    CHECK(strcmp(info_of(rig->pool).name, name) == 0);
    OK(cupool_pool_configure(rig->pool, &options));
    name[0] = 'y';
    FAILS(cupool_pool_configure(rig->pool, &options), INVALID_ARGUMENT, "cannot change");
    options = (cupool_pool_options){.struct_size = sizeof options, .flags = CUPOOL_POOL_DIRECT};
    if (is_cached(rig))
        FAILS(cupool_pool_configure(rig->pool, &options), INVALID_ARGUMENT, "mode cannot change");
}

ANY_TEST(pools, shorter_and_longer_structs_work) {
    struct {
        cupool_pool_options options;
        uint64_t newer;
    } longer = {{.struct_size = sizeof longer, .release_threshold = 99}, 0};
    OK(cupool_pool_configure(rig->pool, &longer.options));
    EQUAL(info_of(rig->pool).release_threshold, 99);
    longer.options = (cupool_pool_options){.struct_size = 16, .release_threshold = 5};
    OK(cupool_pool_configure(rig->pool, &longer.options));
    EQUAL(info_of(rig->pool).release_threshold, 99);
    OK(cupool_pool_configure(rig->pool, NULL));
    EQUAL(info_of(rig->pool).release_threshold, UINT64_MAX);

    struct {
        cupool_pool_stats stats;
        uint64_t newer;
    } out = {{.struct_size = 16, .live_bytes = 7, .peak_live_bytes = 7}, 7};
    OK(cupool_pool_get_stats(rig->pool, &out.stats));
    CHECK(out.stats.struct_size == 16 && out.stats.live_bytes == 0 &&
          out.stats.peak_live_bytes == 7);
    out.stats.struct_size = sizeof out;
    OK(cupool_pool_get_stats(rig->pool, &out.stats));
    EQUAL(out.newer, 0);
}

GPU_TEST(pools, settings_reach_the_drivers_pool) {
    need_driver_pool();
    void *native;
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_NO_EVENT_REUSE |
                                                      CUPOOL_POOL_NO_INTERNAL_REUSE});
    OK(cupool_pool_get_native(rig->pool, &native));
    EQUAL(attribute_of(native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), UINT64_MAX);
    EQUAL(attribute_of(native, CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES), 0);
    EQUAL(attribute_of(native, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC), 1);
    EQUAL(attribute_of(native, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES), 0);
}

GPU_TEST(pools, a_wrapped_pool_is_direct_and_destroyed_only_if_owned) {
    CUmemPoolProps props = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemoryPool native;
    cupool_pool other;
    NATIVE(cuMemPoolCreate(&native, &props));
    for (uint32_t ownership = CUPOOL_BORROWED; ownership; ownership--) {
        OK(cupool_release(rig->pool));
        OK(cupool_pool_wrap(rig->device, native, ownership, NULL, &rig->pool));
        cupool_ptr ptr = raw_on(rig, rig->a, 1000);
        EQUAL(attribute_of(native, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 1000);
        EQUAL(attribute_of(native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 0);
        OK(cupool_free(ptr, rig->a));
        EQUAL(attribute_of(native, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
    }
    FAILS(cupool_pool_wrap(rig->device, native, CUPOOL_OWNED, NULL, &other), OWNERSHIP,
          "already owns");
    NATIVE(cuDeviceGetDefaultMemPool(&native, 0));
    FAILS(cupool_pool_wrap(rig->device, native, CUPOOL_OWNED, NULL, &other), OWNERSHIP,
          "default pool");
}

GPU_TEST(pools, a_warm_pool_makes_no_driver_call_to_release) {
    need_simulator();
    need_cache(rig);
    const char *growth_call = is_expandable(rig) ? "cuMemCreate" : "cuMemAllocFromPoolAsync";
    uint64_t segments = cu.sim->calls(growth_call);
    uint64_t records = cu.sim->calls("cuEventRecord");
    cupool_buffer buffer = buffer_on(rig, rig->a, 1000);
    cupool_ptr ptr = raw_on(rig, rig->a, 5 * MIB);
    uint64_t calls = cu.sim->calls(NULL);
    OK(cupool_release(buffer));
    OK(cupool_free(ptr, 0));
    EQUAL(cu.sim->calls(NULL), calls);
    OK(cupool_free(raw_on(rig, rig->a, 5 * MIB), rig->a));
    EQUAL(cu.sim->calls(growth_call), segments + 2);
    EQUAL(cu.sim->calls("cuEventRecord"), records);
}
