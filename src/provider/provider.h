/* Where a pool's memory comes from: one table of operations for each kind of memory. */
#pragma once

#include "base/cleanup.h"
#include "driver/types.h"

#define REUSE_FLAGS                                                                                \
    (CUPOOL_POOL_NO_EVENT_REUSE | CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE |                             \
     CUPOOL_POOL_NO_INTERNAL_REUSE)

/* A device's cached allocations: pinned, managed and plain memory that its pools have freed.
 * cuMemFree and cuMemFreeHost wait for the whole GPU, so the memory stays here, ready for reuse,
 * until a call that is allowed to wait. */
typedef struct AllocationCache {
    List items;                   /* under table_lock */
    const _Atomic CUresult *lost; /* the device's */
    Cleanup cleanup;              /* queued while it has items; the device sets it up */
} AllocationCache;

/* One pool's supply of one kind of memory. */
typedef struct Provider {
    const struct ProviderOps *ops;
    CUmemoryPool native;
    int ordinal;        /* of its device */
    bool shareable;     /* it is a driver pool that can be exported */
    bool exports_pages; /* its pages can be exported, which costs nothing until one is */
    /* Of a driver pool: cupool has allocated from it, or the caller has had its handle and may
     * have. Such a pool cannot be destroyed at once; see core/zombie.h. */
    atomic_bool has_had_memory;
    /* The CPU or another process can touch the memory, and neither follows stream order. So a freed
     * block is reused only once its stream has completed the free, and ops->free gets only memory
     * that the GPU has finished with. */
    bool host_visible;
    _Atomic uint64_t reserved, peak, cached_bytes; /* unused if a driver pool counts them */
    /* Cached allocations are freed at a sync while reserved is above threshold, and before an
     * allocation that would take it above ceiling. */
    _Atomic uint64_t threshold, ceiling;
    AllocationCache *allocation_cache;
    List imports;        /* under table_lock */
    struct Pages *pages; /* of an expandable pool; see provider/pages.h */
} Provider;

typedef struct ProviderUsage {
    uint64_t reserved, peak, used;
    uint64_t backup; /* host memory that holds a paused pool's contents */
} ProviderUsage;

/* On a GPU, operations are called inside a DriverScope, and with no lock held. An operation is
 * null where the provider has nothing to do, or cannot do it. */
typedef struct ProviderOps {
    uint32_t memory;        /* a CUPOOL_MEMORY_ value */
    bool grows_minimally;   /* a heap should grow by little more than it needs */
    bool remaps;            /* freed memory can serve a request of any size, from any stream */
    bool stream_ordered;    /* alloc and free take effect in the order of their stream */
    bool locks_memory;      /* it locks host memory in RAM, within the system's limit */
    bool can_pause;         /* its memory can leave the device; see provider/pages.h */
    bool dies_with_context; /* the driver frees the memory when its context ends */
    CUresult (*create)(Provider *provider, int ordinal);
    CUresult (*destroy)(Provider *provider);
    CUresult (*configure)(Provider *provider, uint64_t threshold, uint32_t reuse_flags);
    /* This raises bytes if it returns more than was asked for. */
    CUresult (*alloc)(Provider *provider, uint64_t *bytes, CUstream stream, uint64_t *address);
    /* A null stream means that the GPU has finished with the memory. Its context may be gone. */
    CUresult (*free)(Provider *provider, uint64_t address, uint64_t bytes, CUstream stream);
    CUresult (*trim)(Provider *provider, uint64_t keep_bytes);
    CUresult (*measure)(Provider *provider, ProviderUsage *usage);
    CUresult (*reset_peak)(Provider *provider);
    /* A release must not wait, so it calls this in place of a free that might. The memory goes back
     * soon afterwards. */
    CUresult (*free_later)(Provider *provider, uint64_t address, uint64_t bytes);
    /* Another GPU's access to the memory. */
    CUresult (*get_access)(Provider *provider, int ordinal, bool *granted);
    CUresult (*set_access)(Provider *provider, int ordinal, bool granted);

    /* The next four are for an expandable chunk, which holds the pool's large blocks. Such a chunk
     * is reserved addresses, with pages mapped behind parts of it.
     *
     * This reserves the addresses. It raises bytes as far as it can, up to about most_bytes. */
    CUresult (*reserve_expandable)(Provider *provider, uint64_t *bytes, uint64_t most_bytes,
                                   uint64_t *address);
    /* Ends an expandable chunk that has no pages. It makes no driver call. */
    void (*release_expandable)(Provider *provider, uint64_t address);
    /* Maps pages of at most page_bytes behind part of an expandable chunk. On failure it maps
     * nothing. It gives CUDA_ERROR_OUT_OF_MEMORY if the reserved bytes would pass the cap. */
    CUresult (*map)(Provider *provider, uint64_t address, uint64_t bytes, uint64_t page_bytes,
                    uint64_t cap);
    /* Under table_lock: shrinks a mapped range to the whole pages inside it, since free can take no
     * less than a page. It keeps only as many pages as it takes to reach wanted_bytes. Returns
     * false if no whole page lies inside. */
    bool (*narrow)(Provider *provider, uint64_t *start, uint64_t *end, uint64_t wanted_bytes);
} ProviderOps;

extern const ProviderOps driver_pool_ops, imported_ops, host_ops, locked_ops;
extern const ProviderOps plain_ops, pinned_ops, managed_ops, pages_ops;

/* Withdraws the peers' access to a pool that was created or imported, and destroys it. */
CUresult driver_pool_destroy(Provider *provider);

/* The driver may give a new pool the handle of a destroyed one, and with it that one's grants of
 * peer access. So they are withdrawn before a pool is destroyed, for the sake of other libraries,
 * and from each new pool, which may have inherited another library's. A stray grant harms
 * nothing but isolation, so callers go on after a failure. */
CUresult driver_pool_withdraw_grants(Provider *provider);

/* A driver pool's get_access and set_access, which an imported one has too. */
CUresult driver_pool_get_access(Provider *provider, int ordinal, bool *granted);
CUresult driver_pool_set_access(Provider *provider, int ordinal, bool granted);

/* Reads back what driver_pool_ops.configure sets. */
CUresult driver_pool_settings(Provider *provider, uint64_t *threshold, uint32_t *reuse_flags);

/* Imports a block, in place of the alloc that imported_ops lacks. Only one thread may call this at
 * a time. serial is the exporter's name for the allocation, and offset and bytes are where the
 * block starts and ends in it. The block must lie within the allocation, and be the same in each
 * import of it; otherwise the result is CUDA_ERROR_INVALID_VALUE. */
CUresult imported_open(Provider *provider, uint64_t serial, CUmemPoolPtrExportData data,
                       uint64_t offset, uint64_t bytes, uint64_t *address);

/* Registers a function to be called once the driver has freed a live import. The function must not
 * wait. Returns false if that import has such a function already. */
bool imported_call_at_end(Provider *provider, uint64_t serial, void (*function)(void *),
                          void *argument);

/* Frees the cached allocations of pools that are gone, and those of every other provider down to
 * its threshold. If there are any, this waits for the GPU. */
CUresult allocation_cache_evict(AllocationCache *cache);
bool allocation_cache_has_any(AllocationCache *cache);

/* Forgets the cached allocations without freeing their memory, for a context that is ending or is
 * lost. */
void allocation_cache_forget(AllocationCache *cache);

/* Allocates memory that any stream may use at once, by waiting for it. It first lets the frees on
 * the device's free stream finish, so that their memory can serve. */
CUresult provider_alloc_finished(Provider *provider, CUstream free_stream, uint64_t *bytes,
                                 uint64_t *address);

/* Frees memory whose allocation is being abandoned. No record of it is kept for a later retry, so a
 * free that fails is tried once more here. */
CUresult provider_undo_alloc(Provider *provider, uint64_t address, uint64_t bytes, CUstream stream);

/* Calls a Provider's destroy, if it has one. It takes void * to suit driver_without_context. */
CUresult provider_destroy(void *provider);

/* Statistics, for the providers that have no driver pool to keep them. */
void provider_count_growth(Provider *provider, uint64_t bytes);
CUresult provider_measure(Provider *provider, ProviderUsage *usage);
CUresult provider_reset_peak(Provider *provider);
