#include "handle.h"

#include <criterion/criterion.h>

Test(slots, a_slot_retires_before_its_generation_wraps) {
    uint64_t generation = UINT64_C(1) << SLOT_BITS;
    Slot slot = {.word = GENERATION_MASK - 2 * generation + 5};
    Lock guard = {0};
    Slot *spare = NULL;
    cupool_handle first = slot_issue(&slot, KIND_BUFFER, true, &guard, NULL);
    slot_revoke(&slot, &spare);
    cr_assert_eq(spare, &slot);
    spare = NULL;

    cupool_handle last = slot_issue(&slot, KIND_BUFFER, true, &guard, NULL);
    cr_assert(slot_holds(&slot, last) && !slot_holds(&slot, first));
    cr_assert_eq(handle_kind(last), KIND_BUFFER);
    slot_revoke(&slot, &spare);
    cr_assert_null(spare);
    cr_assert_not(slot_holds(&slot, last));
}
