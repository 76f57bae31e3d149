#include "provider/reservations.h"

#include "base/tuning.h"
#include "driver/driver.h"
#include "provider/unmaps.h"

#include <stdlib.h>

/* The GPU's addresses can run out too, so all pools share a budget of them. An expandable chunk
 * takes at most a share of what is left. The first few dozen pools can then each fill a device, and
 * ten thousand pools still get a chunk each. */
#define ADDRESS_BUDGET  (UINT64_C(4) << 40)
#define BUDGET_SHARE    16
#define MIN_SHARE_BYTES (256 * MIB)

/* Of all pools, under table_lock. */
static Range *reservations;
static _Atomic uint64_t reserved_addresses;

/* The logarithm of the smallest size of reservation that holds that many bytes. */
static unsigned order_for(uint64_t bytes) {
    unsigned order = 0;
    while (UINT64_C(1) << order < max_u64(bytes, MIN_CHUNK))
        order++;
    return order;
}

static CUresult reserve(Reservations *owner, uint64_t bytes, Reservation **out) {
    Reservation *reservation = calloc(1, sizeof *reservation);
    CUdeviceptr base = 0;
    CUresult result =
        reservation ? driver.cuMemAddressReserve(&base, bytes, MIN_CHUNK, 0, 0) : RESULT_NO_RECORD;
    if (result) {
        free(reservation);
        return result;
    }
    *reservation = (Reservation){.range = {.start = base, .end = base + bytes}, .owner = owner};
    WITH_LOCK (&table_lock)
        reservations = ranges_insert(reservations, &reservation->range);
    reserved_addresses += bytes;
    *out = reservation;
    return CUDA_SUCCESS;
}

/* Takes the smallest unused reservation whose order is from least to most, or returns null. */
static Reservation *take_unused(Reservations *owner, unsigned least, unsigned most) {
    Reservation *reservation = NULL;
    WITH_LOCK (&table_lock)
        for (unsigned order = least; !reservation && order <= most; order++)
            reservation = LIST_POP(Reservation, &owner->unused[order]);
    return reservation;
}

CUresult reservation_take(Reservations *owner, uint64_t bytes, uint64_t most_bytes,
                          Reservation **out) {
    uint64_t share =
        max_u64(sub_sat(ADDRESS_BUDGET, reserved_addresses) / BUDGET_SHARE, MIN_SHARE_BYTES);
    unsigned largest = order_for(max_u64(bytes, most_bytes));
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    /* Some systems refuse a large reservation, and then a smaller one must do. */
    for (unsigned order = order_for(max_u64(bytes, min_u64(most_bytes, share)));
         order >= order_for(bytes) &&
         (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_INVALID_VALUE);
         order--) {
        *out = take_unused(owner, order, largest);
        result = *out ? CUDA_SUCCESS : reserve(owner, UINT64_C(1) << order, out);
    }
    return result;
}

void reservation_return(Reservations *owner, Reservation *reservation) {
    const Range *range = &reservation->range;
    WITH_LOCK (&table_lock)
        list_prepend(&owner->unused[order_for(range->end - range->start)], &reservation->link);
}

Reservation *reservation_around(uint64_t address) {
    ASSERT_LOCKED(&table_lock);
    return CONTAINER_OF(Reservation, range,
                        ranges_find(reservations, address, address + 1, (RangeKey){0}));
}

bool reservations_hold(uint64_t address) {
    bool found = false;
    if (reserved_addresses)
        WITH_LOCK (&table_lock)
            found = reservation_around(address) != NULL;
    return found;
}

void reservations_free(Reservations *owner) {
    List owned = {0};
    RangeKey position = {0};
    lock_take(&table_lock);
    for (Range *range; (range = ranges_find(reservations, 0, UINT64_MAX, position));) {
        Reservation *reservation = CONTAINER_OF(Reservation, range, range);
        position = range_key(range);
        if (reservation->owner == owner) {
            reservations = ranges_remove(reservations, range);
            list_append(&owned, &reservation->link);
        }
    }
    lock_drop(&table_lock);
    LIST_FOR_EACH (Reservation, reservation, &owned) {
        uint64_t bytes = reservation->range.end - reservation->range.start;
        if (unmaps_are_due())
            unmaps_add_addresses(reservation->range.start, bytes);
        else
            driver.cuMemAddressFree(reservation->range.start, bytes);
        reserved_addresses -= bytes;
        free(reservation);
    }
}
