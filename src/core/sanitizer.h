/* Shows compute-sanitizer the blocks inside a chunk, through NVTX. It accepts only memory from
 * cuMemAlloc. A build that lacks NVTX's headers never finds the tool. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether the process runs under compute-sanitizer. */
bool sanitizer_is_attached(void);

/* The tool stops at any access to a chunk that lies outside its blocks. */
void *sanitizer_begin_chunk(uint64_t address, uint64_t bytes);
void sanitizer_end_chunk(void *chunk);

void sanitizer_begin_block(void *chunk, uint64_t address, uint64_t bytes);
void sanitizer_end_block(uint64_t address);
