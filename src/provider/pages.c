#include "provider/pages.h"

#include "base/tuning.h"
#include "driver/driver.h"
#include "provider/recall.h"
#include "provider/reservations.h"
#include "provider/unmaps.h"

#include <stdlib.h>

typedef struct Page {
    Range range;
    const Reservation *reservation;
    bool resident; /* it has memory on the device */
    bool stays;    /* the latest pause has left it there */
    bool exported; /* another process may have mapped that memory */
    uint64_t backup_offset;
} Page;

typedef struct Pages {
    int ordinal;
    Reservations reservations;

    /* Under table_lock. While the pages are frozen, only the thread that froze them changes the
     * tree, so it reads it with no lock. */
    Range *tree;
    bool frozen;
    _Atomic uint32_t unmapping; /* how many threads are freeing pages */

    /* Held to map pages, and while they are frozen. It guards the rest. */
    OsMutex mutex;
    bool evicted;
    _Atomic uint64_t access, backup_bytes;
    char *backup;
    uint64_t backup_extent; /* it stays the same while removed pages give their parts back */
} Pages;

static uint64_t size_of(const Page *page) {
    return page->range.end - page->range.start;
}

/* The first page that has any of the addresses from start up to end, or null. */
static Page *first_in(const Pages *pages, uint64_t start, uint64_t end) {
    return CONTAINER_OF(Page, range, ranges_find(pages->tree, start, end, (RangeKey){0}));
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator. */
#define FOR_EACH_PAGE(page, pages)                                                                 \
    for (Page *page = first_in(pages, 0, UINT64_MAX); page;                                        \
         page = first_in(pages, page->range.end, UINT64_MAX))
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- One page ---- */

static CUmemAllocationProp memory_of(int ordinal) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}};
}

static CUresult set_access(const Page *page, int ordinal, bool granted) {
    CUmemAccessDesc wanted = {{CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                              granted ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                      : CU_MEM_ACCESS_FLAGS_PROT_NONE};
    return driver.cuMemSetAccess(page->range.start, size_of(page), &wanted, 1);
}

/* The driver's cuMemUnmap, or unmap_later. */
typedef CUresult (*Unmapper)(CUdeviceptr address, size_t bytes);

static CUresult unmap_later(CUdeviceptr address, size_t bytes) {
    return unmaps_add_page(address, bytes) ? CUDA_SUCCESS : RESULT_NO_RECORD;
}

static CUresult unmap_page(Provider *provider, Page *page, Unmapper unmap) {
    if (!page->resident)
        return CUDA_SUCCESS;
    if (page->exported)
        recall_pages(unmap != unmap_later);
    page->exported = false;
    CUresult result = unmap(page->range.start, size_of(page));
    page->resident = result != CUDA_SUCCESS;
    provider->reserved -= result ? 0 : size_of(page);
    return result;
}

static CUresult map_page(Provider *provider, Page *page) {
    const Pages *pages = provider->pages;
    CUmemAllocationProp kind = memory_of(pages->ordinal);
    CUmemGenericAllocationHandle memory;
    kind.handle_types = provider->exports_pages ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
    CUresult result = driver.cuMemCreate(&memory, size_of(page), &kind, 0);
    if (result)
        return result;
    result = driver.cuMemMap(page->range.start, size_of(page), 0, memory, 0);
    /* The mapping keeps the memory alive, so unmapping is then all that it takes to free it. */
    driver.cuMemRelease(memory);
    if (result)
        return result;
    page->resident = true;
    provider_count_growth(provider, size_of(page));
    for (int ordinal = 0; ordinal < MAX_PAGE_USERS && !result; ordinal++)
        if (pages->access >> ordinal & 1)
            result = set_access(page, ordinal, true);
    if (result)
        unmap_page(provider, page, driver.cuMemUnmap);
    return result;
}

/* ---- Adding and removing pages ---- */

static CUresult add_page(Provider *provider, uint64_t start, uint64_t end) {
    Pages *pages = provider->pages;
    Page *page = malloc(sizeof *page);
    if (!page)
        return RESULT_NO_RECORD;
    *page = (Page){.range = {.start = start, .end = end}};
    CUresult result = map_page(provider, page);
    if (result) {
        free(page);
        return result;
    }
    WITH_LOCK (&table_lock) {
        page->reservation = reservation_around(start);
        pages->tree = ranges_insert(pages->tree, &page->range);
    }
    return CUDA_SUCCESS;
}

static CUresult remove_pages(Provider *provider, uint64_t start, uint64_t end, Unmapper unmap) {
    Pages *pages = provider->pages;
    for (;;) {
        lock_take(&table_lock);
        Page *page = first_in(pages, start, end);
        lock_drop(&table_lock);
        CUresult result = page ? unmap_page(provider, page, unmap) : CUDA_SUCCESS;
        if (!page || result)
            return result;
        WITH_LOCK (&table_lock)
            pages->tree = ranges_remove(pages->tree, &page->range);
        if (pages->backup && !page->stays) {
            os_memory_discard(pages->backup + page->backup_offset, size_of(page));
            pages->backup_bytes -= size_of(page);
        }
        free(page);
    }
}

static CUresult map_pages(Provider *provider, uint64_t address, uint64_t bytes, uint64_t page_bytes,
                          uint64_t cap) {
    Pages *pages = provider->pages;
    uint64_t end = address + bytes;
    mutex_take(&pages->mutex);
    CUresult result = pages->evicted ? RESULT_PAUSED : unmaps_finish();
    if (!result && provider->reserved + bytes > cap)
        result = CUDA_ERROR_OUT_OF_MEMORY;
    for (uint64_t at = address; at < end && !result; at += page_bytes)
        result = add_page(provider, at, min_u64(at + page_bytes, end));
    if (result)
        remove_pages(provider, address, end, driver.cuMemUnmap);
    os_mutex_drop(&pages->mutex);
    return result;
}

/* Under table_lock. A page that has no memory can be split in two, so that a resume need not
 * restore a part that was freed. */
static void split_if_evicted(Pages *pages, uint64_t address) {
    Page *page = pages->frozen ? NULL : first_in(pages, address, address + 1);
    Page *rest =
        page && page->range.start < address && !page->resident ? malloc(sizeof *rest) : NULL;
    if (!rest)
        return;
    pages->tree = ranges_remove(pages->tree, &page->range);
    *rest = (Page){.range = {.start = address, .end = page->range.end},
                   .reservation = page->reservation,
                   .backup_offset = page->backup_offset + (address - page->range.start)};
    page->range.end = address;
    pages->tree = ranges_insert(ranges_insert(pages->tree, &page->range), &rest->range);
}

static bool narrow(Provider *provider, uint64_t *start, uint64_t *end, uint64_t wanted_bytes) {
    Pages *pages = provider->pages;
    *start = round_up(*start, MIN_CHUNK);
    *end = *end / MIN_CHUNK * MIN_CHUNK;
    if (*start >= *end)
        return false;
    split_if_evicted(pages, *start);
    split_if_evicted(pages, *end);
    const Range *first = &first_in(pages, *start, *end)->range;
    *start = first->start == *start ? *start : first->end;
    if (*start < *end) {
        uint64_t last_byte = *start + min_u64(wanted_bytes, *end - *start) - 1;
        const Range *last = &first_in(pages, last_byte, *end)->range;
        *end = last->end <= *end ? last->end : last->start;
    }
    return *start < *end;
}

static CUresult reserve_expandable(Provider *provider, uint64_t *bytes, uint64_t most_bytes,
                                   uint64_t *address) {
    Reservation *reservation;
    CUresult result =
        reservation_take(&provider->pages->reservations, *bytes, most_bytes, &reservation);
    if (!result) {
        reservation->is_expandable = true;
        *address = reservation->range.start;
        *bytes = min_u64(reservation->range.end - *address,
                         round_up(max_u64(*bytes, most_bytes), MIN_CHUNK));
    }
    return result;
}

static void release_expandable(Provider *provider, uint64_t address) {
    lock_take(&table_lock);
    Reservation *reservation = reservation_around(address);
    lock_drop(&table_lock);
    reservation_return(&provider->pages->reservations, reservation);
}

/* ---- Memory outside the expandable chunks ---- */

static CUresult alloc_memory(Provider *provider, uint64_t *bytes, CUstream stream,
                             uint64_t *address) {
    (void)stream;
    Reservation *reservation;
    *bytes = round_up(*bytes, MIN_CHUNK);
    CUresult result = reservation_take(&provider->pages->reservations, *bytes, 0, &reservation);
    if (result)
        return result;
    reservation->is_expandable = false;
    *address = reservation->range.start;
    result = map_pages(provider, *address, *bytes, *bytes, UINT64_MAX);
    if (result)
        reservation_return(&provider->pages->reservations, reservation);
    return result;
}

static CUresult free_with(Provider *provider, uint64_t address, uint64_t bytes, Unmapper unmap) {
    Pages *pages = provider->pages;
    lock_take(&table_lock);
    Reservation *reservation = reservation_around(address);
    bool frozen = pages->frozen;
    pages->unmapping += !frozen;
    lock_drop(&table_lock);
    if (frozen)
        return CUDA_ERROR_NOT_READY;

    CUresult result = remove_pages(provider, address, address + bytes, unmap);
    pages->unmapping--;
    if (!result && !reservation->is_expandable)
        reservation_return(&pages->reservations, reservation);
    return result;
}

static CUresult free_memory(Provider *provider, uint64_t address, uint64_t bytes, CUstream stream) {
    (void)stream;
    return free_with(provider, address, bytes, driver.cuMemUnmap);
}

static CUresult free_later(Provider *provider, uint64_t address, uint64_t bytes) {
    return free_with(provider, address, bytes, unmap_later);
}

/* ---- All pages at once ---- */

void pages_freeze(Provider *provider) {
    Pages *pages = provider->pages;
    mutex_take(&pages->mutex);
    WITH_LOCK (&table_lock)
        pages->frozen = true;
    for (unsigned tries = 0; pages->unmapping; tries++)
        os_back_off(tries);
}

void pages_thaw(Provider *provider) {
    WITH_LOCK (&table_lock)
        provider->pages->frozen = false;
    os_mutex_drop(&provider->pages->mutex);
}

static CUresult get_peer_access(Provider *provider, int ordinal, bool *granted) {
    *granted = ordinal < MAX_PAGE_USERS && provider->pages->access >> ordinal & 1;
    return CUDA_SUCCESS;
}

static CUresult set_all_access(const Pages *pages, int ordinal, bool granted) {
    CUresult result = CUDA_SUCCESS;
    FOR_EACH_PAGE (page, pages)
        if (page->resident && !result)
            result = set_access(page, ordinal, granted);
    return result;
}

static CUresult set_peer_access(Provider *provider, int ordinal, bool granted) {
    if (ordinal >= MAX_PAGE_USERS)
        return granted ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
    Pages *pages = provider->pages;
    uint64_t bit = UINT64_C(1) << ordinal;
    pages_freeze(provider);
    CUresult result = set_all_access(pages, ordinal, granted);
    if (result)
        set_all_access(pages, ordinal, pages->access & bit);
    else
        pages->access = granted ? pages->access | bit : pages->access & ~bit;
    pages_thaw(provider);
    return result;
}

void pages_keep_none(Provider *provider) {
    FOR_EACH_PAGE (page, provider->pages)
        page->stays = false;
}

void pages_keep(Provider *provider, uint64_t address, uint64_t bytes) {
    for (Page *page = first_in(provider->pages, address, address + bytes); page;
         page = page->range.end < address + bytes
                    ? first_in(provider->pages, page->range.end, address + bytes)
                    : NULL)
        page->stays = true;
}

uint64_t pages_leaving_bytes(const Provider *provider) {
    uint64_t bytes = 0;
    FOR_EACH_PAGE (page, provider->pages)
        bytes += page->stays ? 0 : size_of(page);
    return bytes;
}

uint64_t pages_evicted_bytes(const Provider *provider) {
    uint64_t bytes = 0;
    FOR_EACH_PAGE (page, provider->pages)
        bytes += page->resident ? 0 : size_of(page);
    return bytes;
}

CUresult pages_evict(Provider *provider) {
    CUresult failure = CUDA_SUCCESS;
    provider->pages->evicted = true;
    FOR_EACH_PAGE (page, provider->pages) {
        CUresult result =
            page->stays ? CUDA_SUCCESS : unmap_page(provider, page, driver.cuMemUnmap);
        failure = failure ? failure : result;
    }
    return failure;
}

CUresult pages_restore(Provider *provider) {
    CUresult result = CUDA_SUCCESS;
    provider->pages->evicted = false;
    FOR_EACH_PAGE (page, provider->pages)
        if (!page->resident && !result)
            result = map_page(provider, page);
    if (result)
        pages_evict(provider);
    return result;
}

/* ---- The backup ---- */

bool pages_make_backup(Provider *provider) {
    Pages *pages = provider->pages;
    uint64_t bytes = 0;
    FOR_EACH_PAGE (page, pages) {
        page->backup_offset = bytes;
        bytes += page->stays ? 0 : size_of(page);
    }
    pages->backup = bytes ? os_memory_map_huge(bytes) : NULL;
    pages->backup_bytes = pages->backup_extent = pages->backup ? bytes : 0;
    return pages->backup || !bytes;
}

void pages_drop_backup(Provider *provider) {
    Pages *pages = provider->pages;
    if (pages->backup)
        os_memory_unmap(pages->backup, pages->backup_extent);
    pages->backup = NULL;
    pages->backup_bytes = 0;
}

uint64_t pages_backup_bytes(const Provider *provider) {
    return provider->pages->backup_bytes;
}

bool pages_next_run(const Provider *provider, PageRun *run, uint64_t most_bytes) {
    const Pages *pages = provider->pages;
    const Page *first = first_in(pages, run->address + run->bytes, UINT64_MAX);
    while (first && first->stays)
        first = first_in(pages, first->range.end, UINT64_MAX);
    if (!first || !pages->backup)
        return false;
    uint64_t start = max_u64(first->range.start, run->address + run->bytes);
    uint64_t end = first->range.end;
    for (const Page *next; end - start < most_bytes && (next = first_in(pages, end, end + 1)) &&
                           next->reservation == first->reservation && !next->stays;)
        end = next->range.end;
    *run = (PageRun){start, min_u64(end - start, most_bytes),
                     pages->backup + first->backup_offset + (start - first->range.start)};
    return true;
}

/* ---- Other processes ---- */

bool pages_mark_exported(Provider *provider, uint64_t address, uint64_t *start, uint64_t *end) {
    lock_take(&table_lock);
    Page *page = first_in(provider->pages, address, address + 1);
    if (page) {
        page->exported = true;
        *start = page->range.start;
        *end = page->range.end;
    }
    lock_drop(&table_lock);
    return page != NULL;
}

CUresult pages_export(uint64_t address, int *file) {
    CUmemGenericAllocationHandle memory;
    CUresult result = driver.cuMemRetainAllocationHandle(&memory, (void *)(uintptr_t)address);
    if (result)
        return result;
    result = driver.cuMemExportToShareableHandle(file, memory,
                                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (!result)
        os_handle_keep_private((uint64_t)*file);
    driver.cuMemRelease(memory);
    return result;
}

CUresult pages_import(int file, uint64_t address, uint64_t bytes, int ordinal) {
    CUmemGenericAllocationHandle memory;
    CUresult result = unmaps_finish();
    if (!result)
        result = driver.cuMemImportFromShareableHandle(&memory, (void *)(intptr_t)file,
                                                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (result)
        return result;
    result = driver.cuMemMap(address, bytes, 0, memory, 0);
    driver.cuMemRelease(memory);
    Page page = {.range = {.start = address, .end = address + bytes}};
    if (!result && (result = set_access(&page, ordinal, true)))
        driver.cuMemUnmap(address, bytes);
    return result;
}

/* ---- The provider ---- */

static CUresult create(Provider *provider, int ordinal) {
    CUmemAllocationProp kind = memory_of(ordinal);
    size_t granularity = 0;
    CUresult result =
        driver.cuMemGetAllocationGranularity(&granularity, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (result || granularity > MIN_CHUNK || ordinal >= MAX_PAGE_USERS)
        return result ? result : CUDA_ERROR_NOT_SUPPORTED;
    provider->pages = calloc(1, sizeof *provider->pages);
    if (!provider->pages)
        return RESULT_NO_RECORD;
    provider->pages->ordinal = ordinal;
    provider->pages->access = UINT64_C(1) << ordinal;
    return CUDA_SUCCESS;
}

/* A page is left only if the driver refused to unmap it, so this tries once more. */
static CUresult destroy(Provider *provider) {
    Pages *pages = provider->pages;
    for (Page *page; (page = first_in(pages, 0, UINT64_MAX)); free(page)) {
        unmap_page(provider, page, unmap_later);
        pages->tree = ranges_remove(pages->tree, &page->range);
    }
    pages_drop_backup(provider);
    reservations_free(&pages->reservations);
    free(pages);
    return CUDA_SUCCESS;
}

static CUresult measure(Provider *provider, ProviderUsage *usage) {
    usage->backup = pages_backup_bytes(provider);
    return provider_measure(provider, usage);
}

const ProviderOps pages_ops = {.memory = CUPOOL_MEMORY_DEVICE,
                               .can_pause = true,
                               .create = create,
                               .destroy = destroy,
                               .alloc = alloc_memory,
                               .free = free_memory,
                               .measure = measure,
                               .reset_peak = provider_reset_peak,
                               .free_later = free_later,
                               .get_access = get_peer_access,
                               .set_access = set_peer_access,
                               .reserve_expandable = reserve_expandable,
                               .release_expandable = release_expandable,
                               .map = map_pages,
                               .narrow = narrow};
