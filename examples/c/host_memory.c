/* Feeds the GPU from a pinned pool, a registered range and managed memory. */
#include "example.h"

#include <string.h>

static cupool_device device;
static cupool_stream stream;

static cupool_pool pool_of(uint32_t memory) {
    cupool_pool_options options = {.struct_size = sizeof options, .memory = memory};
    cupool_pool pool;
    check(cupool_pool_create(device, &options, &pool));
    return pool;
}

/* Nothing here waits: a freed block is handed out again only after its copy. */
static void from_pinned(cupool_ptr target) {
    cupool_pool pool = pool_of(CUPOOL_MEMORY_PINNED);
    for (int batch = 1; batch <= 4; batch++) {
        cupool_ptr block;
        check(cupool_alloc(pool, MIB, stream, &block));
        memset((void *)(uintptr_t)block, batch, MIB);
        check(cupool_copy(target, block, MIB, stream, 0));
        check(cupool_free(block, 0));
    }
    check(cupool_pool_trim(pool, 0));
    check(cupool_release(pool));
}

static void free_range(void *range, cupool_ptr ptr, uint64_t bytes) {
    (void)ptr;
    (void)bytes;
    free(range);
}

static void from_registered(cupool_ptr target) {
    void *range = malloc(MIB);
    expect(range != NULL, "host memory");
    cupool_buffer_wrap_options options = {
        .struct_size = sizeof options, .release = free_range, .user_data = range};
    cupool_buffer buffer;
    check(cupool_buffer_register((uintptr_t)memset(range, 5, MIB), MIB, stream, &options, &buffer));
    check(cupool_copy(target + MIB, (uintptr_t)range, MIB, stream, 0));
    check(cupool_release(buffer));
}

int main(void) {
    cupool_device_info info = {.struct_size = sizeof info};
    device = open_device();
    check(cupool_device_get_info(device, &info));
    check(cupool_stream_create(device, 0, &stream));

    cupool_pool managed = pool_of(CUPOOL_MEMORY_MANAGED);
    cupool_ptr target;
    check(cupool_alloc(managed, 2 * MIB, stream, &target));
    check(cupool_managed_advise(target, 2 * MIB, CUPOOL_ADVICE_PREFERRED_LOCATION, info.ordinal));
    from_pinned(target);
    from_registered(target);
    check(cupool_managed_prefetch(target, 2 * MIB, CUPOOL_HOST, stream));
    check(cupool_stream_synchronize(stream));

    const unsigned char *bytes = (const unsigned char *)(uintptr_t)target;
    expect(bytes[0] == 4 && bytes[MIB] == 5, "the last batch and the range");
    printf("the CPU reads %d and %d from managed memory\n", bytes[0], bytes[MIB]);
    check(cupool_free(target, 0));
    check(cupool_pool_trim(managed, 0));
    check(cupool_release(managed));
    check(cupool_release(stream));
    check(cupool_release(device));
    return 0;
}
