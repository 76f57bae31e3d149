/* The device addresses that expandable pools have reserved.
 *
 * A pool keeps a reservation that it has finished with, and uses it again. So a stale pointer stays
 * known as device memory for as long as its pool lives, as it does in a driver pool. The functions
 * that call the driver are called inside a DriverScope. */
#pragma once

#include "base/list.h"
#include "base/ranges.h"
#include "driver/types.h"

#include <stdbool.h>

typedef struct Reservation {
    Range range; /* its size is a power of two */
    Link link;   /* in its owner's list, while it is unused */
    const void *owner;
    bool is_expandable; /* it backs an expandable chunk, and so outlasts its pages */
} Reservation;

/* A pool's unused reservations, by the logarithm of their size, under table_lock. */
typedef struct Reservations {
    List unused[64];
} Reservations;

/* Takes a reservation of at least that many bytes. Where addresses allow, it takes more, up to
 * about most_bytes, which leaves an expandable chunk room to grow. */
CUresult reservation_take(Reservations *owner, uint64_t bytes, uint64_t most_bytes,
                          Reservation **out);

/* Returns a reservation that has nothing mapped. */
void reservation_return(Reservations *owner, Reservation *reservation);

/* Under table_lock: the reservation around an address, or null. */
Reservation *reservation_around(uint64_t address);

bool reservations_hold(uint64_t address);

/* Gives all of a pool's addresses back to the driver. */
void reservations_free(Reservations *owner);
