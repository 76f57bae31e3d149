/* Callers of other versions, whose structs are shorter or longer. Each struct ends where a page
 * that may not be touched begins. */
#include "rig.h"

#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#define MORE_BYTES 24

/* Room for so many bytes, which the next call takes over. */
static uint8_t *before_a_guard(size_t bytes) {
    static uint8_t *guard;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    if (!guard) {
        uint8_t *pages = mmap(NULL, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(pages != MAP_FAILED && mprotect(pages, page, PROT_READ | PROT_WRITE) == 0);
        guard = pages + page;
    }
    return guard - bytes;
}

static uint8_t *guarded_struct(uint32_t size, uint8_t fill) {
    uint8_t *theirs = memset(before_a_guard(size), fill, size);
    memcpy(theirs, &size, sizeof size);
    return theirs;
}

/* ---- Options ---- */

typedef enum { CREATE, CONFIGURE, WRAP_POOL, ALLOC, BUFFER, WRAP, REGISTER, HOOK, SCOPE } Reader;

static void relieve(void *user_data, uint64_t bytes, uint32_t round) {
    cr_assert_fail("no pool is short: %p, %zu, %u", user_data, (size_t)bytes, round);
}

static const cupool_pool_options pool_options = {.name = "sized", .limit_bytes = GIB};
static const cupool_alloc_options alloc_options = {.alignment = MIB};
static const cupool_buffer_wrap_options wrap_options = {0};
static const cupool_pressure_options pressure_options = {.relieve = relieve};
static const cupool_scope_options scope_options = {.name = "sized"};

#define OPTIONS(type, value)                                                                       \
    { #type, &(value), sizeof(type) }
static const struct {
    const char *type;
    const void *value;
    uint32_t size;
} readers[] = {
    [CREATE] = OPTIONS(cupool_pool_options, pool_options),
    [CONFIGURE] = OPTIONS(cupool_pool_options, pool_options),
    [WRAP_POOL] = OPTIONS(cupool_pool_options, pool_options),
    [ALLOC] = OPTIONS(cupool_alloc_options, alloc_options),
    [BUFFER] = OPTIONS(cupool_alloc_options, alloc_options),
    [WRAP] = OPTIONS(cupool_buffer_wrap_options, wrap_options),
    [REGISTER] = OPTIONS(cupool_buffer_wrap_options, wrap_options),
    [HOOK] = OPTIONS(cupool_pressure_options, pressure_options),
    [SCOPE] = OPTIONS(cupool_scope_options, scope_options),
};

/* Makes the call, checks that a field took effect if the struct reaches it, and undoes it. */
static cupool_status pass(const Rig *rig, Reader reader, const void *options, uint32_t size) {
    static char range[4096];
    cupool_handle made = 0;
    cupool_ptr ptr = 0;
    void *native;
    OK(cupool_pool_get_native(rig->pool, &native));
    cupool_status status = CUPOOL_OK;
    switch (reader) {
    case CREATE:
        status = cupool_pool_create(rig->device, options, &made);
        break;
    case CONFIGURE:
        made = pool_with(rig, (cupool_pool_options){.name = "sized"});
        status = cupool_pool_configure(made, options);
        break;
    case WRAP_POOL:
        status = cupool_pool_wrap(rig->device, native, CUPOOL_BORROWED, options, &made);
        break;
    case ALLOC:
        status = cupool_alloc_ex(rig->pool, 1, rig->a, options, &ptr);
        break;
    case BUFFER:
        status = cupool_buffer_alloc_ex(rig->pool, 1, rig->a, options, &made);
        break;
    case WRAP:
        status = cupool_buffer_wrap_ex(HOST(range), 1, rig->a, CUPOOL_BORROWED, options, &made);
        break;
    case REGISTER:
        status = cupool_buffer_register(HOST(range), sizeof range, rig->a, options, &made);
        break;
    case HOOK:
        status = cupool_pool_on_pressure(rig->pool, options, &made);
        break;
    case SCOPE:
        status = cupool_scope_create(rig->pool, rig->a, options, &made);
    }
    if (!status && reader <= WRAP_POOL)
        EQUAL(info_of(made).limit_bytes,
              size > offsetof(cupool_pool_options, limit_bytes) ? GIB : UINT64_MAX);
    if (!status && (reader == ALLOC || reader == BUFFER))
        CHECK(size <= offsetof(cupool_alloc_options, alignment) ||
              (ptr ? ptr : address_of(made)) % MIB == 0);
    OK(cupool_free(ptr, 0));
    OK(cupool_release(made));
    OK(cupool_stream_synchronize(rig->a));
    return status;
}

GPU_TEST(structs, options_of_every_length_are_read_no_further_than_their_end) {
    cupool_ptr unaligning = raw_on(rig, rig->a, 1);
    for (Reader reader = 0; reader < sizeof readers / sizeof *readers; reader++) {
        uint32_t ours = readers[reader].size;
        for (uint32_t size = 8; size <= ours + MORE_BYTES; size += 8) {
            uint8_t *theirs = guarded_struct(size, 0);
            memcpy(theirs + 4, (const char *)readers[reader].value + 4,
                   (size < ours ? size : ours) - 4);
            if (reader == HOOK && size <= offsetof(cupool_pressure_options, relieve))
                FAILS(pass(rig, reader, theirs, size), NULL_ARGUMENT, "relieve");
            else
                OK(pass(rig, reader, theirs, size));
            for (uint32_t at = ours; at < size; theirs[at++] = 0) {
                theirs[at] = 1;
                FAILS(pass(rig, reader, theirs, size), UNKNOWN_FLAG, "this version lacks");
            }
        }
    }
    OK(cupool_free(unaligning, 0));
}

/* ---- Results ---- */

typedef enum { DEVICE_INFO, POOL_INFO, STATS, POINTER_INFO, LIVE_BLOCK, SEGMENT } Writer;

#define RESULT(type)                                                                               \
    { #type, sizeof(type) }
static const struct {
    const char *type;
    uint32_t size;
} writers[] = {
    [DEVICE_INFO] = RESULT(cupool_device_info), [POOL_INFO] = RESULT(cupool_pool_info),
    [STATS] = RESULT(cupool_pool_stats),        [POINTER_INFO] = RESULT(cupool_pointer_info),
    [LIVE_BLOCK] = RESULT(cupool_live_block),   [SEGMENT] = RESULT(cupool_segment_info),
};

static void fetch(const Rig *rig, cupool_ptr ptr, Writer writer, uint8_t *theirs, uint32_t size) {
    void *out = theirs;
    uint64_t count;
    OK(writer == DEVICE_INFO    ? cupool_device_get_info(rig->device, out)
       : writer == POOL_INFO    ? cupool_pool_get_info(rig->pool, out)
       : writer == STATS        ? cupool_pool_get_stats(rig->pool, out)
       : writer == POINTER_INFO ? cupool_pointer_get_info(ptr, out)
       : writer == SEGMENT      ? cupool_pool_list_segments(rig->pool, out, 1, &count)
                                : cupool_pool_list_blocks(rig->pool, out, 1, &count));
    /* It differs from call to call. */
    if (writer == LIVE_BLOCK && size > offsetof(cupool_live_block, age_ms))
        memset(theirs + offsetof(cupool_live_block, age_ms), 0, sizeof(uint64_t));
}

ANY_TEST(structs, results_of_every_length_are_filled_to_their_end_and_no_further) {
    cupool_ptr ptr = raw_on(rig, rig->a, 1000);
    for (Writer writer = 0; writer < sizeof writers / sizeof *writers; writer++) {
        uint32_t ours = writers[writer].size;
        uint8_t whole[1024] = {0};
        uint8_t *theirs = guarded_struct(ours, 0);
        CHECK(ours + MORE_BYTES <= sizeof whole);
        fetch(rig, ptr, writer, theirs, ours);
        memcpy(whole, theirs, ours);
        for (uint32_t size = 8; size <= ours + MORE_BYTES; size += 8) {
            theirs = guarded_struct(size, 0xA5);
            fetch(rig, ptr, writer, theirs, size);
            memcpy(whole, &size, sizeof size);
            cr_assert(memcmp(theirs, whole, size) == 0, "%s, of %u bytes", writers[writer].type,
                      size);
        }
    }
    OK(cupool_free(ptr, 0));
}

ANY_TEST(structs, the_items_of_a_list_lie_as_far_apart_as_the_callers_struct_is_long) {
    cupool_ptr ptrs[] = {raw_on(rig, rig->a, 1), raw_on(rig, rig->a, 1), raw_on(rig, rig->a, 1)};
    for (uint32_t size = 16; size <= sizeof(cupool_live_block) + MORE_BYTES; size += 8) {
        uint8_t *theirs = memset(before_a_guard(2 * size), 0xA5, 2 * size);
        uint64_t count;
        cupool_ptr bases[2];
        memcpy(theirs, &size, sizeof size);
        OK(cupool_pool_list_blocks(rig->pool, (void *)theirs, 2, &count));
        for (int i = 0; i < 2; i++)
            memcpy(&bases[i], theirs + (i ? size : 0) + offsetof(cupool_live_block, base), 8);
        CHECK(count == 3 && bases[0] < bases[1] && block_at(bases[1]).base == bases[1]);
        CHECK(memcmp(theirs + size, &size, sizeof size) == 0);
    }
    for (int i = 0; i < 3; i++)
        OK(cupool_free(ptrs[i], 0));
}

static bool is_tried(const char *type) {
    bool found = false;
    for (size_t i = 0; i < sizeof readers / sizeof *readers; i++)
        found |= strcmp(readers[i].type, type) == 0;
    for (size_t i = 0; i < sizeof writers / sizeof *writers; i++)
        found |= strcmp(writers[i].type, type) == 0;
    return found;
}

Test(structs, every_struct_of_the_header_is_tried) {
#define CONSTANT(name, value)
#define STRUCT(name, size) cr_expect(is_tried(#name), "add " #name " to readers or writers");
#define FIELD(name, field, offset)
#define FUNCTION(name, result, parameters)
#include "../ffi/abi.inc"
}
