/* Finding the bytes that a program has changed in a checked pool's poison, and reporting them. */
#pragma once

#include "core/guard.h"

#define DAMAGE_SAMPLE 8

/* It starts zeroed. */
typedef struct Damage {
    uint64_t count, first, last; /* of the changed bytes, and their addresses */
    uint8_t sample[DAMAGE_SAMPLE];
} Damage;

/* Looks for bytes other than poison in a copy of the memory at an address, and adds them to the
 * damage. Successive copies must come in order of address. */
void damage_scan(Damage *damage, uint64_t address, const uint8_t *copy, uint64_t bytes);

/* With the checker's mutex: if there is any damage, prints a report and keeps it for a later call.
 * Each block is reported only once. */
void damage_report(const Damage *damage, Guard *guard);

/* Fails the call with the pool's oldest report, if there is one. If pool is null, it takes the
 * oldest report from any pool of the device. */
bool damage_check_none(Call *call, const Device *device, const Pool *pool);

/* damage_count is the number of reports so far. damage_print_untaken is for the exit: of the first
 * `count` reports, it prints again those that no call has failed with. */
uint64_t damage_count(void);
void damage_print_untaken(uint64_t count);
