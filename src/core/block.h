/* Blocks: finding the one at an address, checking what a call asks of it, and labelling it. */
#pragma once

#include "core/objects.h"

/* The live block around an address, with its stream locked, or fails the call. */
Block *block_lock(Call *call, uint64_t address);

/* block_check_unscoped fails the call if a scope owns the block, and block_check_start if the
 * address is not the block's start. */
bool block_check_unscoped(Call *call, const Block *block, uint64_t address);
bool block_check_start(Call *call, const Block *block, uint64_t address, const char *remedy);

/* The live block around an address of a segment whose stream is locked, or fails the call. */
Block *block_in(Call *call, Segment *segment, uint64_t address);

/* Fails the call as block_in does, if the address lies in a pool's idle memory or in a gap. */
bool block_check_not_idle(Call *call, uint64_t address);

/* Fails the call unless a range lies within the bytes that were asked for. */
bool block_check_range(Call *call, const Block *block, uint64_t address, uint64_t bytes);

/* Marks a live block as exported, so that once it is freed it waits for the whole GPU. */
void block_export_and_unlock(Block *block);

/* ---- Labels ---- */

/* A label is a block's tag and source. A block that has one, or is traced or checked, stays off the
 * fast paths. These need the lock of the block's stream, and writing a row drops it for a moment.
 */

/* Stores a new block's label, and traces its allocation. Returns false if there is no memory. */
bool label_begin(Block *block, Label label);

/* Traces the free of a block that is labelled or traced, and frees its label. */
void label_end(Block *block);

/* The strings last for as long as the lock is held. */
Label label_of(Block *block);
