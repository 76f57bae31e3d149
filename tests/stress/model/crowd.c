/* Programs in which many streams share one pool on a GPU that is nearly full.
 *
 * A ballast takes most of the GPU's memory, and blocks are large enough to use up the rest. A real
 * driver needs memory of its own for streams, kernels and graphs, so there every pool of device
 * memory has a headroom, which the ballast leaves too. The simulated driver needs none, so most of
 * its programs have no headroom, and run into the driver's own refusal. */
#include "model.h"

#define LASTING_STREAMS 8
#define DRIVER_BYTES    (2048 * MIB)
/* A driver pool may need this much more than a request, since it reserves memory in steps. */
#define STEP_BYTES (96 * MIB)

static Device *gpu(void) {
    return &model.devices[1];
}

void crowd_plan(uint64_t seed) {
    Crowd *crowd = &model.crowd;
    if (!cu.cuInit || seed % 8 != 1)
        return;
    crowd->room = (128 + below(896)) * MIB;
    crowd->spare = cu.sim && !one_in(4) ? 0 : DRIVER_BYTES;
    for (uint32_t i = 0; i < COUNT_OF(crowd->sizes); i++)
        crowd->sizes[i] = 512 * KIB + below((uint32_t)(crowd->room >> (2 + 2 * below(4))));
    model.room[STREAM] += LASTING_STREAMS;
    model.block_room += 32;
    /* Running out takes a real driver milliseconds. */
    model.steps_left = (uint32_t)lesser(model.steps_left, cu.sim ? 1500 : 600);
    model.window = lesser(model.window, cu.sim ? 16 * KIB : MIB);
}

static uint64_t measure(uint64_t *total_bytes) {
    size_t free_bytes;
    size_t total;
    NATIVE(gpu(), cuMemGetInfo(&free_bytes, &total));
    if (total_bytes)
        *total_bytes = total;
    return free_bytes;
}

/* Another process may take memory meanwhile, so a refusal only makes the ballast smaller. */
static void take_ballast(Crowd *crowd) {
    uint64_t total_bytes;
    uint64_t free_bytes = measure(&total_bytes);
    crowd->headroom_ppm = (uint32_t)lesser(crowd->spare * 1000000 / total_bytes, 1000000);
    for (uint64_t left = crowd->spare + crowd->room; left < free_bytes; left *= 2) {
        gpu_enter(gpu());
        CUresult result = cu.cuMemAlloc(&crowd->ballast, round_up(free_bytes - left, 2 * MIB));
        gpu_leave(result == CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : result, "cuMemAlloc",
                  __FILE__, __LINE__);
        SAY("    a ballast that leaves %" PRIu64 " of %" PRIu64 " free bytes gives %d", left,
            free_bytes, result);
        if (!result)
            return;
        crowd->ballast = 0;
    }
}

void crowd_start(void) {
    Crowd *crowd = &model.crowd;
    if (!crowd->room)
        return;
    take_ballast(crowd);
    const Handle *device = handle_to(DEVICE, gpu());
    crowd->pool = pool_make_common(device);
    for (int i = 0; i < LASTING_STREAMS; i++) {
        Stream *stream = stream_make(device, STREAM_OWNED + below(3));
        stream->pools |= crowd->pool->pool->bit;
        hold(&stream->pins);
    }
}

void crowd_end(void) {
    if (model.crowd.ballast && !gpu()->lost)
        NATIVE(gpu(), cuMemFree(model.crowd.ballast));
}

bool crowd_squeezes(const Pool *pool) {
    return model.crowd.room && pool->memory == CUPOOL_MEMORY_DEVICE;
}

/* A few sizes keep coming back, exactly or nearly, so that a block's own segment is used again. */
uint64_t crowd_size(void) {
    const Crowd *crowd = &model.crowd;
    uint64_t bytes = crowd->sizes[below(COUNT_OF(crowd->sizes))];
    if (one_in(4))
        return 1 + below((uint32_t)(crowd->room >> below(8)));
    return one_in(2) ? bytes : bytes - below((uint32_t)(bytes / 16));
}

static bool is_measurable(const Pool *pool) {
    return crowd_squeezes(pool) && cu.sim && model.threads == 1 && !model.captures;
}

/* The simulated pool trims exactly only once a sync has seen its frees. A sync would also hide an
 * early reuse, so few allocations get one. A shareable pool never gives memory back. */
uint64_t crowd_free_bytes(const Pool *pool) {
    if (!is_measurable(pool) || (pool->fixed_flags & CUPOOL_POOL_SHAREABLE) || !one_in(16))
        return 0;
    NATIVE(pool->device, cuCtxSynchronize());
    return measure(NULL);
}

void crowd_check_refusal(const Pool *pool, uint64_t bytes, uint64_t free_before) {
    if (!is_measurable(pool))
        return;
    uint64_t free_bytes = measure(NULL);
    CHECK(free_bytes >= free_before);
    if (!pool->options.limit_bytes && !pool->options.max_reserved_bytes &&
        pool->options.headroom_ppm == model.crowd.headroom_ppm)
        CHECK(free_bytes < model.crowd.spare + bytes + STEP_BYTES);
}

/* A library's job on a borrowed stream. Its idle segment stays where no call can name it. */
void act_leave_stream(void) {
    const Handle *device = model.crowd.room && be_alone() ? handle_to(DEVICE, gpu()) : NULL;
    if (!device)
        return;
    Stream *stream = stream_make(device, STREAM_BORROWED);
    Handle *handle = handle_to(STREAM, stream);
    Block *block = block_allocate(model.crowd.pool, handle, OWNER_RAW);
    if (block) {
        contents_paint(block, stream);
        contents_check(block, stream);
        block_free(block, NULL);
    }
    handle_release(handle);
}
