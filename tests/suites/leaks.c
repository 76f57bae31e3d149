/* Tags, and the list of live blocks. */
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MOST 64

typedef struct Listing {
    cupool_live_block blocks[MOST];
    uint64_t count;
} Listing;

static Listing live_in(cupool_pool pool) {
    Listing listing = {.blocks = {{.struct_size = sizeof(cupool_live_block)}}};
    OK(cupool_pool_list_blocks(pool, listing.blocks, MOST, &listing.count));
    return listing;
}

static cupool_live_block listed(cupool_pool pool, cupool_ptr ptr) {
    Listing listing = live_in(pool);
    for (uint64_t i = 0; i < listing.count; i++)
        if (listing.blocks[i].base == ptr)
            return listing.blocks[i];
    cr_assert_fail("the block is not listed");
    abort();
}

static cupool_ptr tagged(const Rig *rig, cupool_stream stream, uint64_t bytes, const char *tag) {
    cupool_alloc_options options = {.struct_size = sizeof options, .tag = tag, .source = "a.c:1"};
    cupool_ptr ptr;
    OK(cupool_alloc_ex(rig->pool, bytes, stream, &options, &ptr));
    return ptr;
}

static uint64_t id_of(cupool_stream stream) {
    uint64_t id;
    OK(cupool_stream_get_id(stream, &id));
    return id;
}

ANY_TEST(leaks, a_live_block_is_listed_with_its_pool_size_stream_and_tag) {
    char tag[] = "weights";
    use_pool_with(rig, (cupool_pool_options){.name = "model"});
    cupool_ptr small = tagged(rig, rig->a, 1000, tag);
    *tag = 'h';
    cupool_ptr large = tagged(rig, rig->b, 3 * MIB, tag);
    cupool_buffer plain = buffer_on(rig, rig->a, 7);

    cupool_live_block found = listed(rig->pool, small);
    CHECK(found.bytes == 1000 && found.pool_id == info_of(rig->pool).id && !found.flags &&
          found.stream_id == id_of(rig->a) && found.ordinal == rig->ordinal &&
          found.memory == info_of(rig->pool).memory);
    cr_assert_str_eq(found.tag, "weights");
    cr_assert_str_eq(found.source, "a.c:1");
    cr_assert_str_eq(found.pool_name, "model");
    found = listed(0, large);
    CHECK(found.stream_id == id_of(rig->b) && found.stream_id != id_of(rig->a));
    cr_assert_str_eq(found.tag, "heights");
    found = listed(0, address_of(plain));
    CHECK(found.flags == CUPOOL_POINTER_IN_BUFFER && !*found.tag && !*found.source);

    OK(cupool_free(small, 0));
    OK(cupool_free(large, rig->a));
    OK(cupool_release(plain));
    EQUAL(live_in(0).count, 0);
}

ANY_TEST(leaks, a_tag_ends_with_its_block_and_survives_a_change_of_owner) {
    cupool_ptr ptr = tagged(rig, rig->a, 512, "first");
    cupool_buffer buffer;
    OK(cupool_buffer_wrap(ptr, 512, rig->a, CUPOOL_OWNED, &buffer));
    cr_assert_str_eq(listed(0, ptr).tag, "first");
    OK(cupool_release(buffer));
    for (int named = 0; named < 2; named++) {
        ptr = raw_on(rig, rig->a, 512);
        CHECK(!*listed(0, ptr).tag);
        OK(cupool_free(ptr, 0));
        OK(cupool_free(tagged(rig, rig->a, 512, "second"), named ? rig->a : 0));
    }
    ptr = raw_on(rig, rig->a, 512);
    CHECK(!*listed(0, ptr).tag);
    OK(cupool_free(ptr, 0));
}

ANY_TEST(leaks, a_block_ages_from_its_own_allocation) {
    cupool_ptr old = raw_on(rig, rig->a, 256);
    usleep(300000);
    cupool_ptr young = raw_on(rig, rig->a, 256);
    OK(cupool_stream_synchronize(rig->a));
    uint64_t young_age = listed(0, young).age_ms;
    uint64_t old_age = listed(0, old).age_ms;
    CHECK(old_age >= young_age + 250 && old_age < 3600000);
    OK(cupool_free(old, 0));
    OK(cupool_free(young, 0));
}

ANY_TEST(leaks, a_short_array_gets_the_first_blocks_and_the_whole_count) {
    cupool_pool other = pool_with(rig, (cupool_pool_options){0});
    cupool_ptr ptrs[11];
    for (int i = 0; i < 10; i++)
        ptrs[i] = raw_on(rig, i % 2 ? rig->a : rig->b, i < 5 ? 1 : MIB);
    OK(cupool_alloc(other, 1, rig->a, &ptrs[10]));
    Listing all = live_in(rig->pool);
    CHECK(all.count == 10 && live_in(other).count == 1 && live_in(0).count == 11);
    for (int i = 1; i < 10; i++)
        CHECK(all.blocks[i - 1].base < all.blocks[i].base);

    /* An older program's items end after the address. */
    struct {
        uint32_t struct_size, flags;
        cupool_ptr base;
    } few[4] = {{.struct_size = sizeof *few}};
    uint64_t count;
    OK(cupool_pool_list_blocks(rig->pool, (cupool_live_block *)few, 3, &count));
    CHECK(count == 10 && few[2].base == all.blocks[2].base && few[2].struct_size == sizeof *few &&
          !few[3].base);
    OK(cupool_pool_list_blocks(rig->pool, NULL, 0, &count));
    EQUAL(count, 10);
    FAILS(cupool_pool_list_blocks(0, all.blocks, UINT64_MAX, &count), OVERFLOW, "capacity");
    for (int i = 0; i < 11; i++)
        OK(cupool_free(ptrs[i], 0));
    OK(cupool_release(other));
}

ANY_TEST(leaks, a_tag_past_127_bytes_is_refused_and_allocates_nothing) {
    char name[129] = {0};
    memset(name, 'x', 128);
    cupool_alloc_options options = {.struct_size = sizeof options, .tag = name};
    cupool_ptr ptr;
    FAILS(cupool_alloc_ex(rig->pool, 1, rig->a, &options, &ptr), INVALID_ARGUMENT, "tag is longer");
    options = (cupool_alloc_options){.struct_size = sizeof options, .source = name};
    FAILS(cupool_buffer_alloc_ex(rig->pool, 1, rig->a, &options, &ptr), INVALID_ARGUMENT,
          "source is longer than 127");
    EQUAL(stats_of(rig->pool).alloc_count, 0);
    ptr = tagged(rig, rig->a, 1, name + 1);
    cr_assert_str_eq(listed(0, ptr).tag, name + 1);
    OK(cupool_free(ptr, 0));
}

GPU_TEST(leaks, members_spills_and_adopted_memory_are_listed_but_not_queued_or_borrowed_blocks) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 4096, .spill_bytes = MIB});
    cupool_scope_options options = {.struct_size = sizeof options, .name = "step"};
    cupool_scope scope;
    cupool_ptr member;
    OK(cupool_scope_create(rig->pool, rig->a, &options, &scope));
    OK(cupool_scope_alloc(scope, 100, &member));
    cupool_ptr spilled = tagged(rig, rig->a, 8192, "extra");
    CUdeviceptr foreign;
    cupool_buffer adopted;
    cupool_buffer borrowed;
    NATIVE(cuMemAlloc(&foreign, 300));
    OK(cupool_buffer_wrap(foreign, 300, rig->b, CUPOOL_OWNED, &adopted));
    OK(cupool_buffer_wrap(member, 100, rig->b, CUPOOL_BORROWED, &borrowed));
    hold(native_of(rig->b));
    OK(cupool_free(raw_on(rig, rig->a, 100), rig->b));

    CHECK(live_in(0).count == 3 && live_in(rig->pool).count == 2);
    cr_assert_str_eq(listed(0, member).tag, "step");
    EQUAL(listed(0, member).flags, CUPOOL_POINTER_IN_SCOPE);
    CHECK(listed(0, spilled).flags == CUPOOL_POINTER_SPILLED &&
          listed(0, spilled).memory == CUPOOL_MEMORY_PINNED);
    CHECK(!listed(0, foreign).pool_id && listed(0, foreign).bytes == 300 &&
          listed(0, foreign).age_ms < 3600000);
    open_gate();
    OK(cupool_release(borrowed));
    OK(cupool_release(adopted));
    OK(cupool_release(scope));
    OK(cupool_free(spilled, 0));
    OK(cupool_pool_trim(rig->pool, 0));
}

static void churn_or_list(void *argument, int index) {
    const Rig *rig = argument;
    for (int i = 0; i < 300; i++) {
        if (index) {
            cupool_stream stream = index == 1 ? rig->a : rig->b;
            OK(cupool_free(tagged(rig, stream, i % 2 ? 100 : MIB, "passing"), 0));
            OK(cupool_stream_flush(stream));
            continue;
        }
        Listing listing = live_in(0);
        uint64_t staying = 0;
        for (uint64_t at = 0; at < listing.count; at++) {
            const char *tag = listing.blocks[at].tag;
            staying += strcmp(tag, "staying") == 0;
            CHECK(strcmp(tag, "staying") == 0 || strcmp(tag, "passing") == 0);
        }
        EQUAL(staying, 1);
    }
}

ANY_TEST(leaks, a_block_that_stays_is_listed_once_while_others_come_and_go) {
    cupool_ptr ptr = tagged(rig, rig->a, 100, "staying");
    on_threads(3, churn_or_list, rig);
    OK(cupool_free(ptr, 0));
}
