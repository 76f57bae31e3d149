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

/* How many GPUs can have access to the pages. */
#define MAX_PAGE_USERS 64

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

/* Moves on to the next run of at most so many bytes, starting from a zeroed one. Returns false at
 * the end. */
bool pages_next_run(const Provider *provider, PageRun *run, uint64_t most_bytes);
