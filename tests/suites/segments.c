/* The list of a pool's segments. */
#include "rig.h"

#define MAX_SEGMENTS 16

/* Checks each segment, and returns their sum. */
static cupool_segment_info sum_of_segments(const Rig *rig, uint64_t *count) {
    cupool_segment_info list[MAX_SEGMENTS] = {{.struct_size = sizeof *list}};
    cupool_segment_info sum = {0};
    OK(cupool_pool_list_segments(rig->pool, list, MAX_SEGMENTS, count));
    CHECK(*count <= MAX_SEGMENTS);
    for (const cupool_segment_info *each = list; each < list + *count; each++) {
        CHECK(each == list || each[-1].base + each[-1].bytes <= each->base);
        EQUAL(each->live_bytes + each->queued_bytes + each->idle_bytes, each->bytes);
        sum.flags |= each->flags;
        sum.bytes += each->bytes;
        sum.live_bytes += each->live_bytes;
        sum.live_blocks += each->live_blocks;
        sum.queued_bytes += each->queued_bytes;
        sum.queued_blocks += each->queued_blocks;
        sum.idle_blocks += each->idle_blocks;
    }
    CHECK(sum.bytes <= stats_of(rig->pool).reserved_bytes);
    return sum;
}

GPU_TEST(segments, they_account_for_live_and_queued_blocks_and_for_holes) {
    need_no_checks(rig);
    cupool_ptr blocks[5];
    uint64_t count;
    for (int i = 0; i < 5; i++)
        blocks[i] = raw_on(rig, rig->a, 1024);
    OK(cupool_free(blocks[1], rig->a));
    OK(cupool_free(blocks[2], rig->a));
    OK(cupool_stream_synchronize(rig->a));
    hold(native_of(rig->b));
    OK(cupool_free(blocks[4], rig->b));
    cupool_segment_info sum = sum_of_segments(rig, &count);
    open_gate();
    EQUAL(sum.flags, CUPOOL_SEGMENT_SMALL);
    CHECK(sum.live_blocks == 2 && sum.live_bytes == 2048);
    CHECK(sum.queued_blocks == 1 && sum.queued_bytes == 1024);
    EQUAL(count, is_cached(rig) ? 1 : 3);
    EQUAL(sum.idle_blocks, is_cached(rig) ? 2 : 0);
    OK(cupool_free(blocks[0], 0));
    OK(cupool_free(blocks[3], 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(sum_of_segments(rig, &count).bytes, 0);
}

GPU_TEST(segments, an_expandable_pool_has_one_for_each_run_of_pages) {
    need_cache(rig);
    use_expandable_pool(rig);
    cupool_ptr blocks[3];
    uint64_t count;
    for (int i = 0; i < 3; i++)
        blocks[i] = raw_on(rig, rig->a, 64 * MIB);
    EQUAL(sum_of_segments(rig, &count).bytes, stats_of(rig->pool).reserved_bytes);
    EQUAL(count, 1);
    OK(cupool_free(blocks[1], 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(sum_of_segments(rig, &count).bytes, stats_of(rig->pool).reserved_bytes);
    EQUAL(count, 2);
    OK(cupool_free(blocks[0], 0));
    OK(cupool_free(blocks[2], 0));
}
