/* Memory from other allocators, and release callbacks. */
#include "model.h"

#include <stdlib.h>

/* A real driver registers whole pages, so no two blocks share one. */
#define PAGE (64 * KIB)

Promise *promise_new(Promise *promise, cupool_ptr ptr, uint64_t bytes) {
    if (!promise)
        promise = record_new(sizeof *promise);
    *promise = (Promise){.ptr = ptr, .bytes = bytes};
    set_add(&model.promises, promise);
    return promise;
}

/* The GPU is said to have finished: so its writes must be there, and new ones can do no harm. */
static void take_back(const Block *old) {
    if (old->device->lost && old->maker != MAKER_MALLOC) {
        CHECK(old->maker == MAKER_DRIVER || !cu.cuMemFree(old->ptr));
        return;
    }
    unsigned kept = holds();
    Block *block =
        block_add((Block){.ptr = old->ptr,
                          .bytes = old->bytes,
                          .memory = old->maker == MAKER_MALLOC ? CUPOOL_MEMORY_HOST : old->memory,
                          .owner = OWNER_CALLER,
                          .maker = old->maker,
                          .device = old->device,
                          .allocation = old->allocation,
                          .run_count = old->graph ? 0 : old->run_count});
    memcpy(block->runs, old->runs, sizeof block->runs);
    Stream *stream = cpu_reaches(block) ? NULL : block->device->aside;
    contents_check(block, stream);
    contents_paint(block, stream);
    order_for(NULL, block, true);
    let_go(kept);
}

void promise_keep(void *argument, cupool_ptr ptr, uint64_t bytes) {
    Promise *promise = argument;
    model_lock();
    SAY("    the callback of %#" PRIx64 " runs", ptr);
    CHECK(promise->due && !promise->kept);
    CHECK(ptr == promise->ptr && bytes == promise->bytes);
    promise->kept = true;
    if (promise->block) {
        CHECK(!promise->block->graph);
        take_back(promise->block);
    }
    model_unlock();
}

static void make_natively(Block *block) {
    Device *device = block->device;
    CUdeviceptr ptr = 0;
    CUmemoryPool pool;
    void *host = NULL;
    if (block->maker == MAKER_DRIVER_POOL) {
        NATIVE(device, cuDeviceGetDefaultMemPool(&pool, device->ordinal));
        NATIVE(device, cuMemAllocFromPoolAsync(&ptr, block->bytes, pool, device->aside->native));
        NATIVE(device, cuStreamSynchronize(device->aside->native));
    } else if (block->memory == CUPOOL_MEMORY_DEVICE) {
        NATIVE(device, cuMemAlloc(&ptr, block->bytes));
    } else if (block->memory == CUPOOL_MEMORY_MANAGED) {
        NATIVE(device, cuMemAllocManaged(&ptr, block->bytes, CU_MEM_ATTACH_GLOBAL));
    } else {
        NATIVE(device, cuMemHostAlloc(&host, block->bytes,
                                      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    }
    block->ptr = host ? (uintptr_t)host : ptr;
}

void act_make_foreign(void) {
    Block block = {.owner = OWNER_CALLER,
                   .device = &model.devices[below(model.device_count)],
                   .bytes = size_within((uint32_t)lesser(model.size_bits, 18))};
    uint32_t others = 0;
    EACH (Block, other, model.blocks)
        others += other->owner == OWNER_CALLER;
    if (model.captures || others > model.block_room / 4)
        return;
    block.memory = block.device->context ? 1 + below(4) : CUPOOL_MEMORY_HOST;
    /* The pools may have taken all of the device's memory. */
    if (block.memory == CUPOOL_MEMORY_DEVICE && model.crowd.room && !model.crowd.spare)
        return;
    if (block.memory == CUPOOL_MEMORY_HOST) {
        block.maker = MAKER_MALLOC;
        block.allocation = malloc(round_up(block.bytes, PAGE) + PAGE);
        CHECK(block.allocation);
        block.ptr = round_up((uintptr_t)block.allocation, PAGE);
    } else {
        bool pooled = block.memory == CUPOOL_MEMORY_DEVICE && one_in(2);
        block.maker = pooled ? MAKER_DRIVER_POOL : MAKER_DRIVER;
        make_natively(&block);
    }
    Block *added = block_add(block);
    if (cpu_reaches(added))
        contents_paint(added, NULL);
}

static void foreign_free(Block *block) {
    Device *device = block->device;
    order_for(NULL, block, true);
    block_end(block);
    if (block->maker == MAKER_MALLOC)
        free(block->allocation);
    else if (block->maker == MAKER_DRIVER_POOL)
        NATIVE(device, cuMemFreeAsync(block->ptr, device->aside->native));
    else if (block->memory == CUPOOL_MEMORY_PINNED)
        NATIVE(device, cuMemFreeHost(bytes_at(block->ptr)));
    else
        NATIVE(device, cuMemFree(block->ptr));
}

static bool is_the_callers(const void *item, const void *unused) {
    const Block *block = item;
    (void)unused;
    return block->owner == OWNER_CALLER && !block->pins;
}

void foreign_free_all(void) {
    for (Block *block; (block = set_pick(&model.blocks, is_the_callers, NULL));)
        foreign_free(block);
}

void act_free_foreign(void) {
    Block *block = model.captures ? NULL : block_claim(is_the_callers, NULL);
    if (block)
        foreign_free(block);
}

void act_wrap_foreign(void) {
    Block *block = has_room(BUFFER) ? block_claim(is_the_callers, NULL) : NULL;
    bool pageable = block && block->maker == MAKER_MALLOC;
    const Handle *handle = block ? stream_pick(pageable ? NULL : block->device) : NULL;
    cupool_buffer_wrap_options options = {.struct_size = sizeof options};
    cupool_buffer buffer;
    if (!handle)
        return;
    Stream *stream = handle->stream;
    bool registers = pageable && one_in(2);
    bool loaned = registers ? !stream->native : one_in(3);
    if (pageable || loaned || one_in(2)) {
        block->promise = promise_new(NULL, block->ptr, block->bytes);
        block->promise->block = block;
        options.release = promise_keep;
        options.user_data = block->promise;
    }
    order_for(stream, block, true);
    if (block->use_count)
        use_note(block, stream, true);
    SAY("    block %" PRIu32 " on stream %" PRIu32 ": loaned %d, callback %d", block->serial,
        stream->serial, loaned, block->promise != NULL);
    if (registers)
        OK(cupool_buffer_register, block->ptr, block->bytes, handle->value, &options, &buffer);
    else
        OK(cupool_buffer_wrap_ex, block->ptr, block->bytes, handle->value,
           loaned ? CUPOOL_BORROWED : CUPOOL_OWNED, &options, &buffer);
    if (registers && !loaned)
        block->memory = CUPOOL_MEMORY_PINNED;
    block->owner = OWNER_BUFFER;
    block->loaned = loaned;
    block->home = stream;
    block->born = moment_next(stream).tick;
    buffer_add(buffer, block, 0, block->bytes);
}
