/* GPU memory, from the driver's virtual-memory calls.
 *
 * A page is one piece of physical memory, of 2 MiB or more, mapped in a reservation. The driver
 * unmaps a page only whole, and at once: it does not wait for the GPU. So pages_ops.free must get
 * only memory that the GPU has finished with. It takes what pages_ops.alloc gave, or whole pages of
 * an expandable chunk. While the pages are frozen it answers CUDA_ERROR_NOT_READY, since a release
 * must not wait.
 *
 * The functions that give a CUresult are called inside a DriverScope. */
#pragma once

#include "provider/provider.h"

/* How many GPUs can have access to the pages. */
#define MAX_PAGE_USERS 64

/* The host memory that the backup holds now. */
uint64_t pages_backup_bytes(const Provider *provider);

/* Notes that the page around an address is to be exported, and gives its bounds. Returns false if
 * there is no such page. */
bool pages_mark_exported(Provider *provider, uint64_t address, uint64_t *start, uint64_t *end);

/* Opens a file for the page at an address, and maps such a file of another process's. */
CUresult pages_export(uint64_t address, int *file);
CUresult pages_import(int file, uint64_t address, uint64_t bytes, int ordinal);

/* Between these two, no other thread adds or removes a page. The rest need the pages frozen. */
void pages_freeze(Provider *provider);
void pages_thaw(Provider *provider);

/* Under table_lock too: these choose the pages that stay on the device, and out of the backup. */
void pages_keep_none(Provider *provider);
void pages_keep(Provider *provider, uint64_t address, uint64_t bytes);

/* The size of the pages that do not stay, and of those that are off the device. */
uint64_t pages_leaving_bytes(const Provider *provider);
uint64_t pages_evicted_bytes(const Provider *provider);

/* Unmaps every page that does not stay, and keeps its address. Until pages_restore has succeeded,
 * pages can be freed but not added. */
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
