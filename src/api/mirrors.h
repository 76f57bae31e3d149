/* A receiver's mappings of the pages of expandable pools.
 *
 * Each reservation of a sender's has a mirror here: addresses of the same length, where each page
 * is mapped once, at the offset that it has there. A page that no claim uses stays mapped while a
 * thread listens for the sender to recall it; see provider/recall.h. */
#pragma once

#include "api/peers.h"

/* With the peer's mutex: maps the memory of a hold that has just been taken, and returns its
 * address here, or fails the call. If it keeps the bell that came with the reply, it sets bell to
 * OS_NO_FILE. */
uint64_t mirror_map(Call *call, Claim *claim, const Reply *held, int *bell);

/* Ends a claim's use of its pages, if it has any. It never waits for the GPU or the sender. */
void mirror_leave(Claim *claim);

void mirrors_after_fork(void);
