/* Shows compute-sanitizer the blocks inside a chunk, through NVTX. It accepts only memory from
 * cuMemAlloc. A build that lacks NVTX's headers never finds the tool.
 *
 * The tool knows a chunk as a heap, and stops at any access that lies outside the heap's regions.
 * Memory whose heap has been unregistered cannot be used again, and the plain provider reuses a
 * chunk's memory. So an allocation stays a heap until the driver frees it. While all of it may be
 * used, it has one region that covers it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether the process runs under compute-sanitizer. */
bool sanitizer_is_attached(void);

/* From now on, only the blocks of this allocation may be used. It has none yet. */
void sanitizer_begin_chunk(uint64_t address, uint64_t bytes);

/* The rest do nothing for memory that has never been such a chunk. */

void sanitizer_begin_block(uint64_t address, uint64_t bytes);
void sanitizer_end_block(uint64_t address);

/* Lets all of the allocation around an address be used, until it is next a chunk. */
void sanitizer_allow_all(uint64_t address);

/* Call this for memory that the driver has just allocated. Whatever had those addresses before has
 * been freed, or has ended with its context, and the tool has dropped its heap. */
void sanitizer_forget(uint64_t address, uint64_t bytes);
