#include "core/block.h"

#include "core/address_map.h"
#include "core/segment.h"

#include <inttypes.h>

static bool fail_no_block(Call *call, uint64_t address) {
    return FAIL(call, INVALID_POINTER,
                "%#" PRIx64 " is in cupool's memory but in no live block; it was already freed, or "
                "lies past its block's end",
                address);
}

Block *block_in(Call *call, Segment *segment, uint64_t address) {
    Block *block = segment_find(segment, address);
    if (!block)
        fail_no_block(call, address);
    return block;
}

bool block_check_not_idle(Call *call, uint64_t address) {
    return !address_is_idle(address) || fail_no_block(call, address);
}

Block *block_lock(Call *call, uint64_t address) {
    Segment *segment = segment_lock(address);
    if (!segment && !block_check_not_idle(call, address))
        return NULL;
    if (!segment)
        return FAIL_NULL(
            call, INVALID_POINTER, "%#" PRIx64 " is not in a block that cupool owns; %s", address,
            looks_like_handle(address) ? "it is a handle, so pass an address, or use cupool_release"
                                       : "it was already freed, or came from another allocator");
    Block *block = block_in(call, segment, address);
    if (!block)
        lock_drop(&segment->stream->lock);
    return block;
}

bool block_check_unscoped(Call *call, const Block *block, uint64_t address) {
    return block->state < BLOCK_MEMBER ||
           FAIL(call, OWNERSHIP,
                "a scope owns %#" PRIx64 "; use cupool_scope_free, or cupool_scope_detach first",
                address);
}

bool block_check_start(Call *call, const Block *block, uint64_t address, const char *remedy) {
    return block_address(block) == address ||
           FAIL(call, INVALID_POINTER, "%#" PRIx64 " is inside the block at %#" PRIx64 "; %s",
                address, block_address(block), remedy);
}

bool block_check_range(Call *call, const Block *block, uint64_t address, uint64_t bytes) {
    uint64_t offset = address - block_address(block);
    if (offset <= block->bytes && bytes <= block->bytes - offset)
        return true;
    if (segment_of(block->span)->origin == ORIGIN_REGISTERED)
        return FAIL(call, OUT_OF_BOUNDS,
                    "%" PRIu64 " bytes at offset %" PRIu64 " run past the end of the %" PRIu64
                    " bytes that are registered at %#" PRIx64
                    "; register all of the memory, or release that buffer first",
                    bytes, offset, block->bytes, block_address(block));
    return FAIL(call, OUT_OF_BOUNDS,
                "%" PRIu64 " bytes at offset %" PRIu64 " run past the end of the %" PRIu64
                "-byte block at %#" PRIx64 "; check the size and the offset",
                bytes, offset, block->bytes, block_address(block));
}

void block_export_and_unlock(Block *block) {
    const Segment *segment = segment_of(block->span);
    /* A slow free waits for the whole GPU anyway, and a graph frees its own memory. */
    if (block->bytes && segment->origin != ORIGIN_BORROWED && segment->origin != ORIGIN_GRAPH &&
        !segment_free_must_wait(segment))
        block->extras |= BLOCK_EXPORTED;
    lock_drop(&segment->stream->lock);
}
