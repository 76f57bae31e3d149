/* GPU memory, from the driver's virtual-memory calls.
 *
 * A page is one piece of physical memory, of 2 MiB or more, mapped in a reservation. The driver
 * unmaps a page only whole, and at once: it does not wait for the GPU. So pages_ops.free must get
 * only memory that the GPU has finished with. It takes what pages_ops.alloc gave, or whole pages of
 * a range. While the pages are frozen it answers CUDA_ERROR_NOT_READY, since a
 * release must not wait.
 *
 * The functions that give a CUresult are called inside a DriverScope. */
#pragma once

#include "provider/provider.h"

/* Reserves a range for a heap, with no memory behind it. It raises bytes as far as it can, up to
 * about most_bytes. */
CUresult pages_reserve_range(Provider *provider, uint64_t *bytes, uint64_t most_bytes,
                             uint64_t *address);

/* Ends a range that has no pages. */
void pages_release_range(Provider *provider, uint64_t address);

/* Fills part of a range with pages of at most page_bytes. After a failure it has mapped nothing. */
CUresult pages_map(Provider *provider, uint64_t address, uint64_t bytes, uint64_t page_bytes);

/* Narrows some mapped addresses to the whole pages among them, and to no more pages than it takes
 * to reach wanted_bytes. Returns false if there are none. */
bool pages_narrow(Provider *provider, uint64_t *start, uint64_t *end, uint64_t wanted_bytes);

/* Does pages_ops.free for a release, and leaves the unmapping to provider/unmaps.h. */
CUresult pages_free_later(Provider *provider, uint64_t address, uint64_t bytes);

/* The GPUs that may use the pages, as a bit for each ordinal. */
#define MAX_PAGE_USERS 64
uint64_t pages_get_access(const Provider *provider);
CUresult pages_set_access(Provider *provider, int ordinal, bool granted);

/* The host memory that the backup holds now. */
uint64_t pages_backup_bytes(const Provider *provider);

/* Between these two, no other thread adds or removes a page. The rest need the pages frozen. */
void pages_freeze(Provider *provider);
void pages_thaw(Provider *provider);

/* The size of all pages, whether or not they are on the device. */
uint64_t pages_total_bytes(const Provider *provider);

/* Unmaps every page, and keeps its address. Until pages_restore has succeeded, pages can be freed
 * but not added. */
CUresult pages_evict(Provider *provider);

/* Maps new memory for every page. After a failure they are all still evicted. */
CUresult pages_restore(Provider *provider);

/* Gives each page a place in a backup in host memory, or returns false if there is no such memory.
 * The backup ends with the provider at the latest. */
bool pages_make_backup(Provider *provider);
void pages_drop_backup(Provider *provider);

/* Pages that one copy can move to or from the backup. */
typedef struct PageRun {
    uint64_t address, bytes;
    char *backup;
} PageRun;

/* Moves on to the next run, starting from a zeroed one. Returns false at the end. */
bool pages_next_run(const Provider *provider, PageRun *run);
