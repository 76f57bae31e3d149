/* Pools of every kind, their settings and their statistics. */
#include "model.h"

/* Each takes much address space on a real GPU. */
#define MAX_POOLS 32

#define CHANGEABLE_FLAGS                                                                           \
    (CUPOOL_POOL_ORDINARY_IN_CAPTURE | CUPOOL_POOL_NO_EVENT_REUSE |                                \
     CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE | CUPOOL_POOL_NO_INTERNAL_REUSE)

Visit pool_visit(Pool *pool) {
    static _Thread_local char me;
    if (!pool)
        return (Visit){0};
    pool->switches += pool->visitor != &me;
    pool->visitor = &me;
    hold(&pool->visits);
    return (Visit){pool, pool->visits == 1, pool->switches, 0};
}

Visit pool_visit_to_allocate(Pool *pool) {
    Visit visit = pool_visit(pool);
    visit.free_bytes = crowd_free_bytes(pool);
    return visit;
}

bool visit_was_undisturbed(Visit visit) {
    return model.threads == 1 || (visit.first && visit.switches == visit.pool->switches);
}

static bool is_on(const void *handle, const void *device) {
    return !device || ((const Handle *)handle)->pool->device == device;
}

Handle *pool_pick(const Device *device) {
    const Handle *common = model.crowd.pool;
    if (common && is_on(common, device) && !one_in(4))
        return handle_to(POOL, common->pool);
    return handle_pick(POOL, is_on, device);
}

bool pool_is_driver_pool(const Pool *pool) {
    return pool->memory == CUPOOL_MEMORY_DEVICE && !(pool->fixed_flags & CUPOOL_POOL_PLAIN) &&
           !pool->has_pages;
}

bool pool_may_run_out(const Pool *pool) {
    return pool->options.headroom_ppm || pool->options.max_reserved_bytes ||
           (pool->fixed_flags & CUPOOL_POOL_LOCKED) || crowd_squeezes(pool);
}

static uint64_t some_cap(void) {
    return !one_in(4) ? 0 : one_in(2) ? CUPOOL_KEEP_NONE : size_within(model.size_bits + 3);
}

/* A headroom of all the memory makes a pool run out without filling the device. */
static cupool_pool_options some_settings(const Pool *pool) {
    cupool_pool_options options = {.struct_size = sizeof options};
    options.flags = one_in(2) ? below(32) & CHANGEABLE_FLAGS : 0;
    options.release_threshold = some_cap();
    options.max_idle_bytes = some_cap();
    options.max_queued_bytes = some_cap();
    options.limit_bytes = one_in(3) ? size_within(3) << (model.size_bits - 3) : 0;
    if (crowd_squeezes(pool)) {
        options.limit_bytes = one_in(8) ? model.crowd.room / 2 : 0;
        options.headroom_ppm = model.crowd.headroom_ppm;
    }
    if (pool->memory != CUPOOL_MEMORY_MANAGED && one_in(12))
        options.headroom_ppm = 1000000;
    if (one_in(10))
        options.max_reserved_bytes = 1 + size_within(28);
    if ((!pool->device->context || pool->memory == CUPOOL_MEMORY_DEVICE) &&
        !(pool->fixed_flags & CUPOOL_POOL_SHAREABLE) && one_in(2))
        options.spill_bytes = size_within(2) << (model.size_bits - 2);
    return options;
}

static cupool_pool_info info_of(cupool_pool pool) {
    cupool_pool_info info = {.struct_size = sizeof info};
    OK(cupool_pool_get_info, pool, &info);
    return info;
}

/* A device's own pool may be one that the model knows already. */
static Handle *add(cupool_pool value, Pool described) {
    cupool_pool_info info = info_of(value);
    described.id = info.id;
    described.unmarked = info.flags & CUPOOL_POOL_UNMARKED_STREAMS;
    described.has_pages =
        described.device->context &&
        (info.flags & (CUPOOL_POOL_EXPANDABLE | CUPOOL_POOL_DIRECT)) == CUPOOL_POOL_EXPANDABLE;
    Pool *pool = NULL;
    EACH (Pool, known, model.pools)
        pool = known->id == described.id ? known : pool;
    if (!pool) {
        pool = record_new(sizeof *pool);
        *pool = described;
        pool->bit = UINT64_C(1) << model.pools.count % 64;
        set_add(&model.pools, pool);
        SAY("    pool %" PRIu64 " is on device %" PRId32 ", of memory %" PRIu32
            ", with flags %#" PRIx32,
            pool->id, pool->device->ordinal, pool->memory, pool->fixed_flags);
    }
    return handle_add(POOL, value, pool);
}

Handle *pool_make_common(const Handle *device) {
    Pool pool = {.device = device->device,
                 .memory = CUPOOL_MEMORY_DEVICE,
                 .options = {.struct_size = sizeof pool.options,
                             .max_queued_bytes = one_in(2) ? model.crowd.room / 8 : 0,
                             .headroom_ppm = model.crowd.headroom_ppm}};
    cupool_pool value;
    cupool_pool_options options = pool.options;
    options.flags = pool.fixed_flags = one_in(2) ? CUPOOL_POOL_EXPANDABLE : 0;
    options.flags |= one_in(3) ? CUPOOL_POOL_UNMARKED_STREAMS : 0;
    OK(cupool_pool_create, device->value, &options, &value);
    return add(value, pool);
}

void act_make_pool(void) {
    static const struct {
        uint32_t memory, flags;
    } kinds[] = {{CUPOOL_MEMORY_DEVICE, 0},
                 {CUPOOL_MEMORY_DEVICE, 0},
                 {CUPOOL_MEMORY_DEVICE, 0},
                 {CUPOOL_MEMORY_DEVICE, CUPOOL_POOL_EXPANDABLE},
                 {CUPOOL_MEMORY_DEVICE, CUPOOL_POOL_EXPANDABLE},
                 {CUPOOL_MEMORY_DEVICE, CUPOOL_POOL_PLAIN},
                 {CUPOOL_MEMORY_PINNED, 0},
                 {CUPOOL_MEMORY_MANAGED, 0},
                 {CUPOOL_MEMORY_HOST, 0},
                 {CUPOOL_MEMORY_HOST, CUPOOL_POOL_LOCKED},
#ifndef _WIN32
                 {CUPOOL_MEMORY_DEVICE, CUPOOL_POOL_SHAREABLE}
#endif
    };
    const Handle *device = handle_to(DEVICE, NULL);
    if (!device || !has_room(POOL))
        return;
    bool gpu = device->device->context;
    uint32_t kind = below(COUNT_OF(kinds));
    Pool pool = {.device = device->device, .memory = CUPOOL_MEMORY_HOST};
    cupool_pool value;
    if (one_in(4) || model.pools.count >= MAX_POOLS) {
        /* The default pool begins with no headroom. */
        bool pinned = one_in(3) || model.crowd.spare;
        pool.own = true;
        if (pinned)
            OK(cupool_device_pinned_pool, device->value, &value);
        else
            OK(cupool_device_default_pool, device->value, &value);
        if (gpu)
            pool.memory = pinned ? CUPOOL_MEMORY_PINNED : CUPOOL_MEMORY_DEVICE;
        add(value, pool);
        return;
    }
    /* Locking is slow. */
    if ((kinds[kind].flags & CUPOOL_POOL_LOCKED) && !one_in(16))
        kind = 0;
    if (gpu)
        pool.memory = kinds[kind].memory;
    pool.fixed_flags = kinds[kind].flags | (one_in(4) ? CUPOOL_POOL_DIRECT : 0);
    pool.options = some_settings(&pool);
    cupool_pool_options options = pool.options;
    options.memory = kinds[kind].memory;
    options.flags |= pool.fixed_flags | (one_in(3) ? CUPOOL_POOL_UNMARKED_STREAMS : 0) |
                     (one_in(6) ? CUPOOL_POOL_CHECKED : 0);
    bool possible = gpu || !(options.flags & CUPOOL_POOL_SHAREABLE);
    WANT(possible ? CUPOOL_OK : CUPOOL_ERROR_NOT_SUPPORTED, cupool_pool_create, device->value,
         &options, &value);
    if (possible)
        add(value, pool);
}

void act_wrap_pool(void) {
    const Handle *device = handle_to(DEVICE, NULL);
    if (!device || !device->device->context || !has_room(POOL) || model.pools.count >= MAX_POOLS)
        return;
    Pool pool = {.device = device->device,
                 .memory = CUPOOL_MEMORY_DEVICE,
                 .fixed_flags = CUPOOL_POOL_DIRECT};
    CUmemPoolProps properties = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, pool.device->ordinal}};
    CUmemoryPool made;
    cupool_pool value;
    void *native;
    NATIVE(pool.device, cuMemPoolCreate(&made, &properties));
    pool.borrowed = one_in(2) ? made : NULL;
    pool.options = some_settings(&pool);
    OK(cupool_pool_wrap, device->value, made, pool.borrowed ? CUPOOL_BORROWED : CUPOOL_OWNED,
       &pool.options, &value);
    OK(cupool_pool_get_native, value, &native);
    CHECK(native == made);
    add(value, pool);
}

uint64_t pools_alive(void) {
    uint64_t bits = 0;
    EACH (Handle, handle, model.handles[POOL])
        bits |= handle->pool->bit;
    EACH (Handle, handle, model.handles[SCOPE])
        bits |= handle->scope->pool->bit;
    EACH (Block, block, model.blocks)
        bits |= block->pool && block->owner != OWNER_NONE ? block->pool->bit : 0;
    EACH (Pool, pool, model.pools)
        EACH (Handle, handle, model.handles[DEVICE])
            bits |= pool->own && pool->device == handle->device ? pool->bit : 0;
    return bits;
}

void pools_end(void) {
    EACH (Pool, pool, model.pools)
        if (pool->borrowed && pool->device->lost)
            CHECK(!cu.cuMemPoolDestroy(pool->borrowed));
        else if (pool->borrowed)
            NATIVE(pool->device, cuMemPoolDestroy(pool->borrowed));
}

void act_configure(void) {
    const Handle *handle = be_alone() ? pool_pick(NULL) : NULL;
    if (!handle)
        return;
    Pool *pool = handle->pool;
    if (one_in(4)) {
        OK(cupool_pool_reset_peaks, handle->value);
        pool->stats.peak_live_bytes = pool->stats.live_bytes;
        return;
    }
    pool->options = some_settings(pool);
    OK(cupool_pool_configure, handle->value, &pool->options);
}

/* Only a step that is alone changes the settings. */
void act_ask_pool(void) {
    const Handle *handle = pool_pick(NULL);
    void *native;
    if (!handle)
        return;
    const Pool *pool = handle->pool;
    const cupool_pool_options *options = &pool->options;
    cupool_pool_info info = info_of(handle->value);
    CHECK(info.id == pool->id && info.ordinal == pool->device->ordinal);
    EQUAL(info.memory, pool->memory);
    EQUAL(info.flags & CHANGEABLE_FLAGS, options->flags);
    EQUAL(info.limit_bytes, options->limit_bytes ? options->limit_bytes : UINT64_MAX);
    EQUAL(info.max_idle_bytes, options->max_idle_bytes ? options->max_idle_bytes : UINT64_MAX);
    EQUAL(info.spill_bytes, options->spill_bytes);
    EQUAL(info.headroom_ppm, options->headroom_ppm);
    OK(cupool_pool_get_native, handle->value, &native);
    EQUAL(native != NULL, pool_is_driver_pool(pool));
}

cupool_pool_stats pool_checked_stats(const Handle *handle) {
    cupool_pool_stats found = {.struct_size = sizeof found};
    const cupool_pool_stats *wanted = &handle->pool->stats;
    Visit visit = pool_visit(handle->pool);
    OK(cupool_pool_get_stats, handle->value, &found);
    if (!visit_was_undisturbed(visit))
        return found;
    EQUAL(found.live_bytes, wanted->live_bytes);
    EQUAL(found.alloc_count, wanted->alloc_count);
    EQUAL(found.free_count, wanted->free_count);
    EQUAL(found.live_blocks, wanted->alloc_count - wanted->free_count);
    EQUAL(found.spilled_bytes, wanted->spilled_bytes);
    EQUAL(found.spilled_blocks, wanted->spilled_blocks);
    EQUAL(found.spill_count, wanted->spill_count);
    CHECK(found.peak_live_bytes >= wanted->peak_live_bytes);
    CHECK(found.reserved_bytes >= found.live_bytes);
    return found;
}

void act_check_stats(void) {
    const Handle *handle = pool_pick(NULL);
    if (handle)
        pool_checked_stats(handle);
}

void act_trim(void) {
    bool alone = one_in(2) && be_alone();
    const Handle *handle = pool_pick(NULL);
    uint64_t keep_bytes = one_in(4) ? size_within(27) : 0;
    if (!handle)
        return;
    const Pool *pool = handle->pool;
    SAY("    pool %" PRIu64 ", to %" PRIu64, pool->id, keep_bytes);
    OK(cupool_pool_trim, handle->value, keep_bytes);
    if (!alone || model.had_graphs)
        return;
    cupool_pool_stats found = pool_checked_stats(handle);
    EQUAL(found.queued_bytes, 0);
    if (!keep_bytes && !found.live_blocks && !(pool->fixed_flags & CUPOOL_POOL_SHAREABLE))
        EQUAL(found.reserved_bytes, 0);
}

/* The model writes only to its live blocks, so a checked pool must find nothing. */
void act_check(void) {
    const Handle *handle = pool_pick(NULL);
    if (!handle)
        return;
    bool is_checked = info_of(handle->value).flags & CUPOOL_POOL_CHECKED;
    OK(cupool_note_source, "model:1");
    WANT(is_checked ? CUPOOL_OK : CUPOOL_ERROR_NOT_SUPPORTED, cupool_pool_check, handle->value);
}

void act_grant_access(void) {
    const Handle *handle = be_alone() ? pool_pick(NULL) : NULL;
    int32_t ordinal = model.devices[below(model.device_count)].ordinal;
    uint32_t access = below(2);
    if (!handle)
        return;
    Pool *pool = handle->pool;
    bool own = ordinal == pool->device->ordinal;
    bool can_change =
        (pool_is_driver_pool(pool) || pool->has_pages) && !own && ordinal != CUPOOL_HOST;
    bool fixed = pool->memory == CUPOOL_MEMORY_DEVICE ? own
                 : pool->memory == CUPOOL_MEMORY_HOST ? ordinal == CUPOOL_HOST
                                                      : true;
    WANT(can_change || access == fixed ? CUPOOL_OK : CUPOOL_ERROR_NOT_SUPPORTED,
         cupool_pool_set_access, handle->value, ordinal, access);
    uint32_t wanted = can_change ? access : fixed;
    OK(cupool_pool_get_access, handle->value, ordinal, &access);
    EQUAL(access, wanted);
}
