#include "base/handle.h"

#include <inttypes.h>

#define PAGE_SLOTS (1U << SLOT_PAGE_BITS)

Slot *_Atomic slot_pages[1 << (SLOT_BITS - SLOT_PAGE_BITS)];

/* Under table_lock. */
static Slot *unused_slots;
static uint64_t slot_count;

static bool add_page(Call *call) {
    if (slot_count > SLOT_MASK)
        return FAIL(call, OUT_OF_RESOURCES, "all %" PRIu64 " handles are in use; release some",
                    slot_count);
    Slot *page = call_alloc(call, PAGE_SLOTS * sizeof *page);
    if (!page)
        return false;
    for (uint64_t i = PAGE_SLOTS; i-- > 0;) {
        atomic_init(&page[i].word, (UINT64_C(1) << SLOT_BITS) + slot_count + i);
        slot_push(&unused_slots, &page[i]);
    }
    slot_pages[slot_count >> SLOT_PAGE_BITS] = page;
    slot_count += PAGE_SLOTS;
    return true;
}

Slot *slot_take(Call *call) {
    lock_take(&table_lock);
    Slot *slot = unused_slots || add_page(call) ? slot_pop(&unused_slots) : NULL;
    if (slot)
        slot->next = NULL;
    lock_drop(&table_lock);
    return slot;
}

void slots_return(Slot *unused) {
    if (!unused)
        return;
    Slot *last = unused;
    while (last->next)
        last = last->next;
    WITH_LOCK (&table_lock) {
        last->next = unused_slots;
        unused_slots = unused;
    }
}

/* Fails the call with the reason why a handle is not a live one of the wanted kind. */
static void explain(Call *call, cupool_handle handle, Kind wanted) {
    static const char *const names[] = {"cupool", "device", "pool", "stream",     "event",
                                        "buffer", "scope",  "hook", "graph heap", "announcement"};
    Kind kind = handle_kind(handle);
    Slot *slot = kind != KIND_ANY && kind < KIND_COUNT ? slot_of(handle) : NULL;
    uint64_t generation = handle & GENERATION_MASK;
    if (slot && kind != wanted && slot_holds(slot, handle))
        call_fail(call, CUPOOL_ERROR_WRONG_HANDLE_KIND,
                  "%#" PRIx64 " is a handle of kind %s, not %s; check the order of the arguments",
                  handle, names[kind], names[wanted]);
    else if (slot && generation && generation < (slot->word & GENERATION_MASK))
        call_fail(call, CUPOOL_ERROR_STALE_HANDLE,
                  "%s handle %#" PRIx64
                  " was already released; give each owner its own with cupool_share",
                  names[kind], handle);
    else if (wanted == KIND_STREAM)
        call_fail(call, CUPOOL_ERROR_INVALID_HANDLE,
                  "%#" PRIx64 " is not a stream handle; get one from cupool_device_default_stream, "
                  "cupool_stream_create or cupool_stream_wrap",
                  handle);
    else
        call_fail(
            call, CUPOOL_ERROR_INVALID_HANDLE,
            "%#" PRIx64
            " is not a %s handle; pass one that cupool returned, not an address or a native value",
            handle, names[wanted]);
}

Slot *handle_lock(Call *call, cupool_handle handle, Kind kind) {
    if (looks_like_handle(handle) && (handle & HANDLE_GPU) && !call_may_use_gpu(call))
        return NULL;
    Kind expected = kind == KIND_ANY ? handle_kind(handle) : kind;
    Slot *slot = expected != KIND_ANY ? handle_try_lock(handle, expected) : NULL;
    if (UNLIKELY(!slot))
        explain(call, handle, kind);
    return slot;
}
