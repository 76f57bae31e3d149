/* Tags, and the list of live blocks. */
#include "model.h"

#include <stdlib.h>

const char *label_pick(void) {
    static const char *const labels[] = {"", "weights", "a, \"b\"\n", "\xce\xbc\xcf\x83",
                                         "train.c:12"};
    return one_in(2) ? NULL : labels[below(COUNT_OF(labels))];
}

uint32_t block_flags(const Block *block) {
    return (block->owner == OWNER_BUFFER ? CUPOOL_POINTER_IN_BUFFER : 0) |
           (block->owner >= OWNER_SCOPE ? CUPOOL_POINTER_IN_SCOPE : 0) |
           (block->spilled ? CUPOOL_POINTER_SPILLED : 0);
}

static bool is_listed(const void *item, const void *pool) {
    const Block *block = item;
    return block_is_known(block) && !block->parent && (!pool || block->pool == pool);
}

/* A batch and a workspace go with their scope, which a claim on them does not keep. */
static bool stays_listed(const void *item, const void *pool) {
    const Block *block = item;
    return is_listed(block, pool) && block->owner != OWNER_BATCH && !block->lent;
}

static void check_entry(const Block *block, const cupool_live_block *entries, uint64_t count) {
    const cupool_live_block *entry = entries;
    while (entry < entries + count && entry->base != block->ptr)
        entry++;
    if (entry == entries + count)
        FAIL("block %" PRIu32 " is not listed", block->serial);
    CHECK(block->pool ? entry->bytes == block->bytes : entry->bytes >= block->bytes);
    EQUAL(entry->flags, block_flags(block));
    EQUAL(entry->pool_id, block->pool ? block->pool->id : 0);
    EQUAL(entry->memory, block->memory);
    CHECK(entry->ordinal == block->home->device->ordinal);
    CHECK(strcmp(entry->tag, block->tag ? block->tag : "") == 0);
    CHECK(strcmp(entry->source, block->source ? block->source : "") == 0);
    unsigned kept = holds();
    const Handle *home = one_in(8) ? handle_to(STREAM, block->home) : NULL;
    uint64_t id;
    if (home) {
        OK(cupool_stream_get_id, home->value, &id);
        EQUAL(entry->stream_id, id);
    }
    let_go(kept);
}

static void check_segments(cupool_pool pool) {
    enum { ROOM = 8 };
    cupool_segment_info segments[ROOM] = {{.struct_size = sizeof *segments}};
    uint64_t count;
    OK(cupool_pool_list_segments, pool, segments, ROOM, &count);
    for (const cupool_segment_info *each = segments; each < segments + lesser(count, ROOM); each++)
        EQUAL(each->live_bytes + each->queued_bytes + each->idle_bytes, each->bytes);
}

/* Among other threads, only a block that stays live is sure to be listed. */
void act_list_blocks(void) {
    bool alone = one_in(2) && be_alone();
    const Handle *handle = one_in(2) ? pool_pick(NULL) : NULL;
    const Pool *pool = handle ? handle->pool : NULL;
    const Block *claimed = block_claim(stays_listed, pool);
    uint64_t room = model.blocks.count + 8;
    uint64_t count;
    cupool_live_block *entries = malloc(room * sizeof *entries);
    CHECK(entries);
    entries->struct_size = sizeof *entries;
    OK(cupool_pool_list_blocks, handle ? handle->value : 0, entries, room, &count);
    for (uint64_t i = 1; i < count && i < room; i++)
        CHECK(entries[i - 1].base + (alone ? entries[i - 1].bytes : 0) <= entries[i].base);
    if (alone) {
        uint64_t wanted = 0;
        EACH (Block, block, model.blocks)
            wanted += is_listed(block, pool);
        EQUAL(count, wanted);
        EACH (Block, block, model.blocks)
            if (is_listed(block, pool))
                check_entry(block, entries, count);
    } else if (claimed && count <= room) {
        check_entry(claimed, entries, count);
    }
    free(entries);
    if (handle)
        check_segments(handle->value);
}
