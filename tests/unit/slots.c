/* The lookups that take no lock until they have guessed which. */
#include "core/address_map.h"

#include <criterion/criterion.h>

Test(slots, a_slot_retires_before_its_generation_wraps) {
    uint64_t generation = UINT64_C(1) << SLOT_BITS;
    Slot slot = {.word = GENERATION_MASK - 2 * generation + 5};
    Lock guard = {0};
    Slot *unused = NULL;
    cupool_handle first = slot_issue(&slot, KIND_BUFFER, true, &guard, NULL);
    slot_revoke(&slot, &unused);
    cr_assert_eq(unused, &slot);
    unused = NULL;

    cupool_handle last = slot_issue(&slot, KIND_BUFFER, true, &guard, NULL);
    cr_assert(slot_holds(&slot, last) && !slot_holds(&slot, first));
    cr_assert_eq(handle_kind(last), KIND_BUFFER);
    slot_revoke(&slot, &unused);
    cr_assert_null(unused);
    cr_assert_not(slot_holds(&slot, last));
}

static Stream stream;
static Slot held;
Slot *_Atomic slot_pages[1 << (SLOT_BITS - SLOT_PAGE_BITS)] = {&held};
static Segment segment = {.published_on = &stream, .span = {.base = 4096, .bytes = 4096}};

/* Plays the thread that holds the lock, and ends both before it lets go. */
void os_back_off(unsigned tries) {
    (void)tries;
    segment_unpublish(&segment);
    slot_revoke(&held, &stream.unused_slots);
    lock_drop(&stream.lock);
}

Test(slots, a_segment_that_goes_while_its_lock_is_awaited_is_not_found) {
    cr_assert(segment_try_lock(&segment, 5000));
    cr_assert_not(segment_try_lock(&segment, 5000));
    cr_assert_not(stream.lock.held);
}

Test(slots, nor_is_a_handle) {
    held.word = UINT64_C(1) << SLOT_BITS;
    cupool_handle handle = slot_issue(&held, KIND_BUFFER, false, &stream.lock, NULL);
    cr_assert_eq(handle_try_lock(handle, KIND_BUFFER), &held);
    cr_assert_null(handle_try_lock(handle, KIND_BUFFER));
    cr_assert_not(stream.lock.held);
}
