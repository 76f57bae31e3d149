/* Entry points that fill in an array of structs. */
#include "api/abi.h"
#include "feature/live.h"
#include "feature/segments.h"

#include <inttypes.h>
#include <string.h>

typedef struct Listing {
    char *items;
    uint32_t struct_size;
    uint64_t capacity, count;
} Listing;

static void add_item(Listing *listing, const void *ours, size_t bytes) {
    if (listing->count < listing->capacity) {
        char *item = listing->items + listing->count * listing->struct_size;
        memcpy(item, &listing->struct_size, sizeof listing->struct_size);
        write_struct(item, ours, bytes);
    }
    listing->count++;
}

static bool check_listing(Call *call, Listing *listing, const char *name) {
    if (!listing->capacity)
        return true;
    if (!check_struct(call, listing->items, name))
        return false;
    memcpy(&listing->struct_size, listing->items, sizeof listing->struct_size);
    return listing->capacity <= INT64_MAX / listing->struct_size ||
           FAIL(call, OVERFLOW, "no array has %" PRIu64 " items; check for a negative capacity",
                listing->capacity);
}

static void list_block(void *listing, const cupool_live_block *block) {
    add_item(listing, block, sizeof *block);
}

cupool_status cupool_pool_list_blocks(cupool_pool pool, cupool_live_block *blocks,
                                      uint64_t capacity, uint64_t *count) {
    BEGIN_CALL(call, __func__);
    Listing listing = {.items = (char *)blocks, .capacity = capacity};
    if (RESULT(call, count) && check_listing(call, &listing, "blocks") &&
        (!pool || use_pool(call, pool))) {
        live_visit(call->pool, list_block, &listing);
        *count = listing.count;
    }
    return call_end(call);
}

static void list_segment(void *listing, const cupool_segment_info *segment) {
    add_item(listing, segment, sizeof *segment);
}

cupool_status cupool_pool_list_segments(cupool_pool pool, cupool_segment_info *segments,
                                        uint64_t capacity, uint64_t *count) {
    BEGIN_CALL(call, __func__);
    Listing listing = {.items = (char *)segments, .capacity = capacity};
    if (RESULT(call, count) && check_listing(call, &listing, "segments") && use_pool(call, pool)) {
        segments_visit(call->pool, list_segment, &listing);
        *count = listing.count;
    }
    return call_end(call);
}
