/* Handles, and the table of slots that they are checked against.
 *
 *   bits 63-61  101, which no address has     bits 55-26  generation, from 1
 *   bit  60     the object is a GPU's         bits 25-0   slot
 *   bits 59-56  kind
 *
 * A slot's word is its handle while that is live; otherwise it is the next handle without the top
 * byte. The word changes only under the slot's guard. Slots and guards are never freed, so a
 * thread may safely take the guard of a slot that has since been reused. It then finds that the
 * word has changed. */
#pragma once

#include "base/call.h"
#include "base/lock.h"

typedef enum {
    KIND_ANY,
    KIND_DEVICE,
    KIND_POOL,
    KIND_STREAM,
    KIND_EVENT,
    KIND_BUFFER,
    KIND_SCOPE,
    KIND_HOOK,
    KIND_GRAPH_HEAP,
    KIND_ANNOUNCEMENT,
    KIND_COUNT
} Kind;

#define SLOT_BITS       26
#define SLOT_PAGE_BITS  10
#define KIND_SHIFT      56
#define HANDLE_GPU      (UINT64_C(1) << 60)
#define HANDLE_TAG      (UINT64_C(5) << 61)
#define SLOT_MASK       ((UINT64_C(1) << SLOT_BITS) - 1)
#define GENERATION_MASK ((UINT64_C(1) << KIND_SHIFT) - 1 - SLOT_MASK)

typedef struct Slot {
    _Alignas(64) _Atomic uint64_t word;
    Lock *_Atomic guard; /* the stream's lock for a stream, buffer or scope, else registry_lock */
    void *_Atomic object;
    uint64_t ptr, bytes; /* a buffer's range */
    struct Slot *next;   /* while unused */
} Slot;

extern Slot *_Atomic slot_pages[1 << (SLOT_BITS - SLOT_PAGE_BITS)];

static inline bool looks_like_handle(uint64_t value) {
    return value >> 61 == HANDLE_TAG >> 61;
}

/* Returns KIND_ANY for a value that is not a handle. */
static inline Kind handle_kind(cupool_handle handle) {
    return looks_like_handle(handle) ? (Kind)(handle >> KIND_SHIFT & 15) : KIND_ANY;
}

static inline Slot *slot_of(cupool_handle handle) {
    uint64_t index = handle & SLOT_MASK;
    Slot *page = atomic_load_explicit(&slot_pages[index >> SLOT_PAGE_BITS], memory_order_acquire);
    return page ? &page[index & ((1U << SLOT_PAGE_BITS) - 1)] : NULL;
}

static inline bool slot_holds(Slot *slot, cupool_handle handle) {
    return atomic_load_explicit(&slot->word, memory_order_acquire) == handle;
}

static inline void *slot_object(Slot *slot) {
    return atomic_load_explicit(&slot->object, memory_order_acquire);
}

static inline Lock *slot_guard(Slot *slot) {
    return atomic_load_explicit(&slot->guard, memory_order_acquire);
}

/* The object of a live handle, or null. Nothing keeps the object alive, so only compare the
 * pointer. */
static inline void *handle_peek(cupool_handle handle, Kind kind) {
    Slot *slot = handle_kind(handle) == kind ? slot_of(handle) : NULL;
    if (UNLIKELY(!slot))
        return NULL;
    void *object = slot_object(slot);
    return slot_holds(slot, handle) ? object : NULL;
}

/* The slot of a live handle, with its guard held, or null. */
static inline Slot *handle_try_lock(cupool_handle handle, Kind kind) {
    Slot *slot = handle_kind(handle) == kind ? slot_of(handle) : NULL;
    if (UNLIKELY(!slot || !slot_holds(slot, handle)))
        return NULL;
    Lock *guard = slot_guard(slot);
    lock_take(guard);
    if (LIKELY(slot_holds(slot, handle)))
        return slot;
    lock_drop(guard);
    return NULL;
}

/* Like handle_try_lock, but it also accepts KIND_ANY, and a failure fails the call with the
 * reason. */
Slot *handle_lock(Call *call, cupool_handle handle, Kind kind);

/* Makes an unused slot live, and returns its handle. The caller holds the guard. */
static inline cupool_handle slot_issue(Slot *slot, Kind kind, bool gpu, Lock *guard, void *object) {
    ASSERT_LOCKED(guard);
    cupool_handle handle = atomic_load_explicit(&slot->word, memory_order_relaxed) | HANDLE_TAG |
                           (gpu ? HANDLE_GPU : 0) | (uint64_t)kind << KIND_SHIFT;
    atomic_store_explicit(&slot->guard, guard, memory_order_release);
    atomic_store_explicit(&slot->object, object, memory_order_release);
    atomic_store_explicit(&slot->word, handle, memory_order_release);
    return handle;
}

static inline void slot_push(Slot **unused, Slot *slot) {
    slot->next = *unused;
    *unused = slot;
}

static inline Slot *slot_pop(Slot **unused) {
    Slot *slot = *unused;
    *unused = slot->next;
    return slot;
}

/* Makes the slot's handle stale. The caller holds the guard. The slot joins a list of unused slots,
 * unless it has run out of generations: then it is never used again, so that no handle is issued
 * twice. */
static inline void slot_revoke(Slot *slot, Slot **unused) {
    uint64_t word = atomic_load_explicit(&slot->word, memory_order_relaxed);
    word = (word & (GENERATION_MASK | SLOT_MASK)) + (UINT64_C(1) << SLOT_BITS);
    atomic_store_explicit(&slot->word, word, memory_order_release);
    if (LIKELY((word & GENERATION_MASK) != GENERATION_MASK))
        slot_push(unused, slot);
}

/* Takes an unused slot from the table, or fails the call. */
Slot *slot_take(Call *call);

/* Gives a list of unused slots back to the table. */
void slots_return(Slot *unused);
