/* The lookups that take no lock until they have guessed which. */
#include "core/address_map.h"

#include <criterion/criterion.h>
#include <pthread.h>

Test(slots, a_slot_retires_before_its_generation_wraps) {
    uint64_t generation = UINT64_C(1) << SLOT_BITS;
    Slot slot = {.word = GENERATION_MASK - 2 * generation + 5};
    Lock guard = {0};
    Slot *unused = NULL;
    lock_take(&guard);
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
    lock_drop(&guard);
}

static Stream stream;
static Slot held;
Slot *_Atomic slot_pages[1 << (SLOT_BITS - SLOT_PAGE_BITS)] = {&held};
static Segment segment = {.published_on = &stream, .start = 4096, .end = 8192};

/* Takes over the stream's lock, and once the test waits for it, ends the segment and the handle. */
static void *end_both(void *unused) {
    while (!stream.lock.waiters)
        os_back_off(64);
    segment_unpublish(&segment);
    slot_revoke(&held, &stream.unused_slots);
    lock_drop_unchecked(&stream.lock);
    return unused;
}

static pthread_t pass_the_lock_on(void) {
    pthread_t thread;
    lock_drop(&stream.lock);
    lock_take_unchecked(&stream.lock);
    cr_assert_eq(pthread_create(&thread, NULL, end_both, NULL), 0);
    return thread;
}

Test(slots, a_segment_that_goes_while_its_lock_is_awaited_is_not_found) {
    cr_assert(segment_try_lock(&segment, 5000));
    pthread_t holder = pass_the_lock_on();
    cr_assert_not(segment_try_lock(&segment, 5000));
    cr_assert_not(stream.lock.held);
    pthread_join(holder, NULL);
}

Test(slots, nor_is_a_handle) {
    held.word = UINT64_C(1) << SLOT_BITS;
    lock_take(&stream.lock);
    cupool_handle handle = slot_issue(&held, KIND_BUFFER, false, &stream.lock, NULL);
    lock_drop(&stream.lock);
    cr_assert_eq(handle_try_lock(handle, KIND_BUFFER), &held);
    pthread_t holder = pass_the_lock_on();
    cr_assert_null(handle_try_lock(handle, KIND_BUFFER));
    cr_assert_not(stream.lock.held);
    pthread_join(holder, NULL);
}
