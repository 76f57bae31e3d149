/* Stream-ordered pools, and how much of a device they hold. */
#include "sim.h"

#include <stdlib.h>
#include <unistd.h>

/* The second has those that are destroyed and hold nothing. */
static List pools, spent_pools;

static uint64_t whole_steps(uint64_t bytes) {
    return (bytes + POOL_STEP - 1) / POOL_STEP * POOL_STEP;
}

static void stop_pending(Allocation *allocation, uint64_t bytes) {
    allocation->pool->pending -= bytes;
    allocation->pending -= bytes;
    if (bytes && !allocation->pending)
        list_remove(&allocation->freed.queue->pending, &allocation->pending_link);
}

void pool_finish_free(Allocation *allocation) {
    allocation->pool->finished += allocation->bytes;
    stop_pending(allocation, allocation->pending);
}

/* Reuses up to `bytes` of the pool's frees that have yet to finish, but come before a point:
 * earlier in its queue, or in a queue that it waits for. A walk looks at each wait once. */
static void reuse_before(Pool *pool, Point point, uint64_t walk, uint64_t *bytes) {
    Queue *queue = point.queue;
    uint64_t from = !queue ? UINT64_MAX : queue->walk == walk ? queue->walked : queue->done;
    if (point.count <= from)
        return;
    queue->walk = walk;
    queue->walked = point.count;
    for (Link *link = queue->pending.last; link && *bytes;) {
        Allocation *allocation = container_at(link, offsetof(Allocation, pending_link));
        link = link->prev;
        if (allocation->pool != pool || allocation->freed.count > point.count)
            continue;
        uint64_t reused = allocation->pending < *bytes ? allocation->pending : *bytes;
        *bytes -= reused;
        stop_pending(allocation, reused);
    }
    uint64_t count = queue->done;
    LIST_FOR_EACH (Op, op, &queue->ops) {
        if (++count > point.count || !pool->reuse[0] || !*bytes || !pool->pending)
            break;
        if (count > from && op->kind == OP_WAIT)
            reuse_before(pool, op->after, walk, bytes);
    }
}

/* What the pool must have reserved for so many bytes, which include those of its live allocations.
 */
static uint64_t steps_for(const Pool *pool, uint64_t bytes) {
    uint64_t touched = pool->placement.steps_used * POOL_STEP;
    return whole_steps(bytes) > touched ? whole_steps(bytes) : touched;
}

/* The same, to give a queue that many more bytes. Frees that it may not reuse still take room. */
static uint64_t needed_for(Pool *pool, Queue *queue, uint64_t bytes) {
    uint64_t lack = bytes;
    reuse_before(pool, queue_end(queue), sim_new_id(), &lack);
    return steps_for(pool, pool->used + pool->pending + bytes);
}

/* Frees on a live stream that only a wait for the whole GPU has shown, other than cuCtxSynchronize.
 * A pool reuses that memory, but does not trim it until a sync of the stream itself. */
typedef struct Unnoticed {
    Link link;
    Point freed;
    uint64_t bytes;
} Unnoticed;

void pools_notice(Point point) {
    LIST_FOR_EACH (Pool, pool, &pools) {
        LIST_FOR_EACH (Unnoticed, item, &pool->unnoticed) {
            if (!point.queue ||
                (item->freed.queue == point.queue && item->freed.count <= point.count)) {
                list_remove(&pool->unnoticed, &item->link);
                free(item);
            }
        }
    }
}

static void reuse_unnoticed(Pool *pool, uint64_t bytes) {
    LIST_FOR_EACH (Unnoticed, item, &pool->unnoticed) {
        if (item->bytes > bytes) {
            item->bytes -= bytes;
            return;
        }
        bytes -= item->bytes;
        list_remove(&pool->unnoticed, &item->link);
        free(item);
    }
}

static uint64_t unnoticed_bytes(const Pool *pool) {
    uint64_t bytes = 0;
    LIST_FOR_EACH (Unnoticed, item, &pool->unnoticed)
        bytes += item->bytes;
    return bytes;
}

/* Frees that reused one another's memory cannot add up to more than the pool has unused. */
static void bound_unnoticed(Pool *pool) {
    uint64_t unused = pool->reserved - pool->used;
    uint64_t bytes = unnoticed_bytes(pool);
    reuse_unnoticed(pool, bytes > unused ? bytes - unused : 0);
}

static void shrink(Pool *pool, uint64_t keep) {
    if (pool->reserved <= keep)
        return;
    bound_unnoticed(pool);
    uint64_t needed = steps_for(pool, pool->alive ? pool->held + unnoticed_bytes(pool)
                                                  : pool->held - pool->finished);
    /* Frees that the host has not seen may have reused one another's memory. */
    if (needed > pool->in_use)
        needed = pool->in_use;
    pool->in_use = needed;
    uint64_t target = needed > whole_steps(keep) ? needed : whole_steps(keep);
    if (target < pool->reserved)
        pool->reserved = target;
}

void pools_give_way(int ordinal) {
    LIST_FOR_EACH (Pool, pool, &pools)
        if (pool->ordinal == ordinal && !pool->shareable)
            shrink(pool, 0);
}

void memory_seen_on(Queue *queue, bool noticed) {
    LIST_FOR_EACH (Allocation, allocation, &queue->freed) {
        if (allocation->freed.count > queue->seen)
            break;
        list_remove(&queue->freed, &allocation->link);
        if (allocation->pool && allocation->pool->alive && !noticed && !queue->closed) {
            Unnoticed *item = sim_new(sizeof *item);
            *item = (Unnoticed){.freed = allocation->freed, .bytes = allocation->bytes};
            list_append(&allocation->pool->unnoticed, &item->link);
        }
        allocation->freed.queue = NULL;
        if (allocation->pool)
            allocation->pool->finished -= allocation->bytes;
        if (allocation->kind == MEMORY_GRAPH)
            allocation_end_if_unused(allocation);
        else
            allocation_end(allocation);
    }
}

void memory_seen(void) {
    LIST_FOR_EACH (Pool, pool, &pools) {
        if (!pool->alive || !pool->shareable)
            shrink(pool, pool->alive ? pool->threshold / POOL_STEP * POOL_STEP : 0);
        if (!pool->alive && !pool->held) {
            placement_clear(&pool->placement);
            list_move(&pools, &spent_pools, &pool->link);
        }
    }
}

uint64_t device_free_bytes(int ordinal) {
    uint64_t taken = memory_plain_bytes(ordinal);
    LIST_FOR_EACH (Pool, pool, &pools)
        taken += pool->ordinal == ordinal ? pool->reserved : 0;
    return sim_capacity - taken;
}

void memory_list(FILE *out) {
    LIST_FOR_EACH (Pool, pool, &pools)
        if (pool->alive && !pool->is_default)
            (void)fputs("pool ", out);
    EACH_ALLOCATION(allocation) {
        if (allocation->live && allocation->kind != MEMORY_REGISTERED)
            (void)fprintf(out, "allocation(%llu) ", (unsigned long long)allocation->bytes);
    }
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    ENTER();
    Context *context;
    TRY(context_current(&context));
    *free_bytes = device_free_bytes(context->ordinal);
    *total_bytes = sim_capacity;
    return CUDA_SUCCESS;
}

/* A real pool has been seen to keep the grants of the destroyed one whose handle it got. Here each
 * new pool does. */
static bool left_granted[SIM_DEVICES][SIM_DEVICES];

Pool *pool_new(int ordinal) {
    Pool *pool = sim_new(sizeof *pool);
    *pool = (Pool){.alive = true, .ordinal = ordinal, .reuse = {1, 1, 1}};
    for (int peer = 0; peer < SIM_DEVICES; peer++) {
        pool->granted[peer] = left_granted[ordinal][peer];
        left_granted[ordinal][peer] = false;
    }
    list_append(&pools, &pool->link);
    return pool;
}

CUresult pool_check(const Pool *pool) {
    if (!pool->alive)
        misuse("a destroyed pool was used");
    return captures_guard();
}

Pool *pool_with_token(uint64_t token) {
    LIST_FOR_EACH (Pool, pool, &pools)
        if (pool->alive && pool->imported && pool->token == token)
            return pool;
    return NULL;
}

/* For the calls that an imported pool does not have. */
static CUresult check_own(const Pool *pool) {
    if (pool->imported)
        misuse("an imported pool was used as one of the process's own");
    return pool_check(pool);
}

CUresult cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *props) {
    ENTER();
    TRY(captures_guard());
    if (!sim_has_pools)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (props->allocation_type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        props->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    *out = pool_new(props->location.id);
    if (props->handle_types == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        share_pool(*out);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *out, CUdevice device) {
    ENTER();
    static Pool *defaults[SIM_DEVICES];
    if (!defaults[device])
        defaults[device] = pool_new(device);
    defaults[device]->is_default = true;
    *out = defaults[device];
    return CUDA_SUCCESS;
}

/* A context with a sticky error runs nothing more. */
static bool is_being_freed_into(const Pool *pool) {
    if (pool->held == pool->finished)
        return false;
    EACH_ALLOCATION(allocation) {
        const Queue *queue = allocation->freed.queue;
        if (allocation->pool == pool && queue && queue->done < allocation->freed.count &&
            !queue->context->sticky)
            return true;
    }
    return false;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    ENTER();
    if (context_thread_state() == CUDA_ERROR_CONTEXT_IS_DESTROYED)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    TRY(pool_check(pool));
    if (pool->is_default)
        misuse("a default pool was destroyed");
    if (is_being_freed_into(pool))
        misuse("a pool was destroyed before a free of its memory had finished");
    if (pool->reserved && pool->used_at > pool->used_in->waited_at && !pool->used_in->sticky)
        misuse("a pool was destroyed with memory reserved, and no wait for the GPU since its use");
    pool->alive = false;
    reuse_unnoticed(pool, UINT64_MAX);
    for (int peer = 0; peer < SIM_DEVICES; peer++)
        left_granted[pool->ordinal][peer] |= pool->granted[peer];
    if (pool->shareable || pool->imported)
        close(pool->file);
    shrink(pool, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER();
    TRY(check_own(pool));
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->threshold = *(uint64_t *)value;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && !*(uint64_t *)value)
        pool->peak = 0;
    else if (attribute >= 1 && attribute <= 3)
        pool->reuse[attribute - 1] = *(int *)value;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER();
    TRY(check_own(pool));
    const uint64_t amounts[] = {pool->threshold, pool->reserved, pool->peak, pool->used};
    if (attribute >= 1 && attribute <= 3)
        *(int *)value = pool->reuse[attribute - 1];
    else if (attribute >= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD &&
             attribute <= CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
        *(uint64_t *)value = amounts[attribute - CU_MEMPOOL_ATTR_RELEASE_THRESHOLD];
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool pool, CUmemLocation *location) {
    ENTER();
    TRY(pool_check(pool));
    TRY(device_check(location->id));
    *flags = location->id == pool->ordinal || pool->granted[location->id]
                 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                 : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *wanted, size_t count) {
    ENTER();
    TRY(pool_check(pool));
    TRY(device_check(wanted->location.id));
    if (count != 1 || !sim_has_peers || wanted->location.id == pool->ordinal)
        return CUDA_ERROR_INVALID_DEVICE;
    pool->granted[wanted->location.id] = wanted->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    ENTER();
    TRY(check_own(pool));
    if (!pool->shareable)
        shrink(pool, keep);
    return CUDA_SUCCESS;
}

static void note_use(Pool *pool, const Stream *stream) {
    pool->used_in = stream->context;
    pool->used_at = sim_new_id();
}

/* A pool that cannot grow makes the queue wait for the frees on other streams. */
static void follow_frees(Pool *pool, Queue *queue, uint64_t bytes) {
    EACH_ALLOCATION(allocation) {
        Point freed = allocation->freed;
        if (allocation->pool == pool && allocation->pending)
            queue_push(queue, (Op){.kind = OP_WAIT, .after = freed});
    }
    reuse_before(pool, queue_end(queue), sim_new_id(), &bytes);
}

/* A pool takes all that is free before it does that, and keeps it even if it then fails. */
static CUresult reserve(Pool *pool, const Stream *stream, uint64_t bytes, uint64_t *place) {
    TRY(check_own(pool));
    note_use(pool, stream);
    if (bytes > sim_capacity)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *place = placement_add(&pool->placement, bytes);
    uint64_t most = pool->reserved + device_free_bytes(pool->ordinal) / POOL_STEP * POOL_STEP;
    uint64_t needed = needed_for(pool, stream->queue, bytes);
    bool fits = needed <= most || (pool->reuse[2] && steps_for(pool, pool->used + bytes) <= most);
    if (needed > most && fits)
        follow_frees(pool, stream->queue, needed - most);
    if (needed > pool->reserved)
        pool->reserved = needed < most ? needed : most;
    if (pool->reserved > pool->peak)
        pool->peak = pool->reserved;
    if (fits && needed > pool->in_use)
        pool->in_use = needed < most ? needed : most;
    if (!fits)
        placement_remove(&pool->placement, *place, bytes);
    return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUmemoryPool pool,
                                 CUstream handle) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    *out = 0;
    if (!bytes)
        return CUDA_SUCCESS;
    /* Here a free keeps its addresses until the host has seen it, so a caller that runs far ahead
     * waits. */
    if (!stream->capture && bytes <= sim_capacity && memory_is_short_of_addresses(bytes))
        TRY(point_wait(queue_end(stream->queue)));
    uint64_t place = 0;
    if (!stream->capture)
        TRY(reserve(pool, stream, bytes, &place));
    Allocation *allocation =
        allocation_new(stream->capture ? MEMORY_GRAPH : MEMORY_POOLED, pool->ordinal, bytes);
    CUresult result =
        stream_submit(stream, (Op){.kind = OP_ALLOC, .allocation = allocation}, false);
    if (result) {
        if (!stream->capture)
            placement_remove(&pool->placement, place, bytes);
        allocation_end(allocation);
        return result;
    }
    if (stream->capture) {
        allocation->capture_id = stream->capture->id;
        allocation->live = false;
    } else {
        allocation->pool = pool;
        allocation->place = place;
        allocation->made = queue_end(stream->queue);
        pool->used += bytes;
        reuse_unnoticed(pool, bytes);
        pool->held += bytes;
        if (pool->shareable)
            share_allocation(allocation);
    }
    *out = allocation->address;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    if (!sim_has_pools)
        return CUDA_ERROR_NOT_SUPPORTED;
    Allocation *allocation = allocation_around(address);
    bool of_graph = allocation && allocation->kind == MEMORY_GRAPH;
    if (!allocation || allocation->address != address || allocation->kind >= MEMORY_MANAGED ||
        !(allocation->live || of_graph))
        misuse("a free of memory that is not allocated, or not freed this way");
    if (stream->capture ? !of_graph : !allocation->live)
        return CUDA_ERROR_INVALID_VALUE;
    if (!stream->capture)
        TRY(captures_guard());
    TRY(stream_submit(stream, (Op){.kind = OP_FREE, .allocation = allocation}, false));
    if (stream->capture)
        return CUDA_SUCCESS;
    allocation->live = false;
    if (allocation->freed.queue)
        list_remove(&allocation->freed.queue->freed, &allocation->link);
    allocation->freed = queue_end(stream->queue);
    list_append(&stream->queue->freed, &allocation->link);
    if (allocation->pool) {
        Pool *pool = allocation->pool;
        pool->pending += allocation->pending = allocation->bytes;
        list_append(&stream->queue->pending, &allocation->pending_link);
        pool->used -= allocation->bytes;
        placement_remove(&pool->placement, allocation->place, allocation->bytes);
        note_use(pool, stream);
    }
    return CUDA_SUCCESS;
}
