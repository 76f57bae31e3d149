#include "core/block.h"

#include "core/address_map.h"
#include "core/segment.h"
#include "core/tracer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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
    if (block_segment(block)->origin == ORIGIN_REGISTERED)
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
    const Segment *segment = block_segment(block);
    /* A slow free waits for the whole GPU anyway, and a graph frees its own memory. */
    if (block->bytes && segment->origin != ORIGIN_BORROWED && segment->origin != ORIGIN_GRAPH &&
        !segment_free_must_wait(segment))
        block->extras |= BLOCK_EXPORTED;
    lock_drop(&segment->stream->lock);
}

/* ---- Labels ---- */

/* A block's record has no room for a label, so its chunk gets a table of them when the first is
 * needed. Each label is one allocation, with the tag and then the source as terminated strings. */
static char **label_slot(const Block *block) {
    Segment *segment = block_segment(block);
    if (segment->origin != ORIGIN_HEAP)
        return &segment->single_label;
    char **labels = segment->chunk->labels;
    return labels ? &labels[block_granule(block)] : NULL;
}

static bool keep(Block *block, const char *tag, const char *source) {
    if (!label_slot(block)) {
        Chunk *chunk = block_segment(block)->chunk;
        char **none = NULL;
        char **labels = calloc((chunk->bytes >> block->segment->shift) + 1, sizeof(char *));
        if (!atomic_compare_exchange_strong(&chunk->labels, &none, labels))
            free((void *)labels);
    }
    size_t tag_bytes = strlen(tag) + 1;
    size_t source_bytes = strlen(source) + 1;
    char **slot = label_slot(block);
    if (!slot || !(*slot = malloc(tag_bytes + source_bytes)))
        return false;
    memcpy(*slot, tag, tag_bytes);
    memcpy(*slot + tag_bytes, source, source_bytes);
    return true;
}

bool label_begin(Block *block, Label label) {
    bool labelled = label.tag || label.source;
    if (labelled && !keep(block, label.tag ? label.tag : "", label.source ? label.source : ""))
        return false;
    bool traced = tracer_is_on();
    bool is_checked = segment_is_checked(block_segment(block));
    block->extras = labelled || traced || is_checked ? BLOCK_LABELLED_OR_TRACED : 0;
    if (traced)
        tracer_block(block, true, label);
    return true;
}

void label_end(Block *block) {
    if (tracer_is_on())
        tracer_block(block, false, (Label){0});
    char **slot = label_slot(block);
    if (slot) {
        free(*slot);
        *slot = NULL;
    }
    block->extras &= (uint8_t)~BLOCK_LABELLED_OR_TRACED;
}

Label label_of(Block *block) {
    char **slot = label_slot(block);
    const char *tag = slot ? *slot : NULL;
    return tag ? (Label){tag, tag + strlen(tag) + 1} : (Label){"", ""};
}
