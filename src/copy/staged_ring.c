#include "copy/staged_ring.h"

#include "base/process.h"
#include "base/workers.h"
#include "copy/slabs.h"
#include "core/device.h"

#include <string.h>

/* A short copy has small bursts, so that the GPU starts soon, and threads share each in pieces.
 *
 * In a long copy a thread takes a whole large burst. memcpy is then faster than non-temporal stores
 * for an upload, and in a download no two threads fault on the same fresh huge page. */
#define LONG_COPY   (128 * MIB)
#define SHORT_BURST MIB
#define SHORT_PIECE (64 * KIB)

/* The shortest sleep lasts as long as the GPU takes for several bursts. So a thread that has no
 * piece backs off this many times more slowly than usual. */
#define PATIENCE 32

#define BYTES_PER_WORKER (512 * KIB)
#define MAX_SLOTS        ((MAX_WORKERS + 1) * SLAB_BYTES / SHORT_BURST)

/* A place in the ring, which holds one burst after another. */
typedef struct RingSlot {
    char *memory;
    CUevent event;           /* after the GPU's copy of its burst */
    _Atomic uint64_t copied; /* the bytes of its burst that the CPU has copied */
} RingSlot;

typedef struct Ring {
    StagedCopy copy;
    bool is_long;
    uint64_t burst_bytes, bursts, slot_count;
    RingSlot slots[MAX_SLOTS];

    /* Counts of bursts, which only the calling thread uses. */
    uint64_t cpu_done, gpu_started, gpu_done;
    CUresult result;

    /* The CPU may copy the bytes below limit, and threads have claimed those below next. */
    _Alignas(CACHE_LINE) _Atomic uint64_t next, limit;
} Ring;

static RingSlot *slot_for(Ring *ring, uint64_t burst) {
    return &ring->slots[burst % ring->slot_count];
}

static uint64_t size_of(const Ring *ring, uint64_t burst) {
    return min_u64(ring->burst_bytes, ring->copy.bytes - burst * ring->burst_bytes);
}

/* ---- The CPU's part ---- */

/* Returns false if no piece is ready. */
static bool copy_piece(Ring *ring) {
    uint64_t offset = ring->next;
    uint64_t bytes;
    do {
        bytes = min_u64(ring->is_long ? BURST_BYTES : SHORT_PIECE, sub_sat(ring->limit, offset));
        if (!bytes)
            return false;
    } while (!atomic_compare_exchange_weak(&ring->next, &offset, offset + bytes));
    RingSlot *slot = slot_for(ring, offset / ring->burst_bytes);
    char *staged = slot->memory + offset % ring->burst_bytes;
    char *host = ring->copy.host + offset;
    if (ring->copy.upload && ring->is_long)
        memcpy(staged, host, bytes);
    else if (ring->copy.upload)
        os_memory_copy_past_cache(staged, host, bytes);
    else
        os_memory_copy_past_cache(host, staged, bytes);
    slot->copied += bytes;
    return true;
}

static void help(void *argument) {
    Ring *ring = argument;
    for (unsigned tries = 0; ring->next < ring->copy.bytes;)
        if (copy_piece(ring))
            tries = 0;
        else
            os_back_off(tries++ / PATIENCE);
}

/* ---- The GPU's part ---- */

CUresult staged_enqueue(const StagedCopy *copy, char *staged, uint64_t offset, uint64_t bytes) {
    CUdeviceptr device = copy->scattered
                             ? copy->scattered[offset / BURST_BYTES] + offset % BURST_BYTES
                             : copy->device + offset;
    CUdeviceptr pinned = (uintptr_t)staged;
    return driver.cuMemcpyAsync(copy->upload ? device : pinned, copy->upload ? pinned : device,
                                bytes, copy->stream->native);
}

static CUresult start_burst(Ring *ring, uint64_t burst) {
    RingSlot *slot = slot_for(ring, burst);
    CUresult result =
        staged_enqueue(&ring->copy, slot->memory, burst * ring->burst_bytes, size_of(ring, burst));
    if (!result && !slot->event)
        result = driver.cuEventCreate(&slot->event, CU_EVENT_DISABLE_TIMING);
    return result ? result : driver.cuEventRecord(slot->event, ring->copy.stream->native);
}

/* Whichever side reads a burst follows the side that writes it, which is at most one ring ahead.
 * This notes how far both have come, and lets each go on. With wait, it waits for the GPU's oldest
 * burst. */
static CUresult advance(Ring *ring, bool wait) {
    bool upload = ring->copy.upload;
    while (ring->cpu_done < ring->bursts &&
           slot_for(ring, ring->cpu_done)->copied == size_of(ring, ring->cpu_done))
        slot_for(ring, ring->cpu_done++)->copied = 0;

    CUresult result = process_is_running() ? CUDA_SUCCESS : CUDA_ERROR_DEINITIALIZED;
    uint64_t may_start = min_u64(ring->bursts, ring->cpu_done + (upload ? 0 : ring->slot_count));
    while (!result && ring->gpu_started < may_start)
        result = start_burst(ring, ring->gpu_started++);
    for (; !result && ring->gpu_done < ring->gpu_started; wait = false) {
        CUevent event = slot_for(ring, ring->gpu_done)->event;
        result = wait ? driver.cuEventSynchronize(event) : driver.cuEventQuery(event);
        ring->gpu_done += !result;
    }

    uint64_t may_copy = ring->gpu_done + (upload ? ring->slot_count : 0);
    ring->limit = min_u64(ring->copy.bytes, may_copy * ring->burst_bytes);
    return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
}

/* The calling thread's share of the work. */
static void lead(void *argument) {
    Ring *ring = argument;
    for (unsigned tries = 0;
         !ring->result && min_u64(ring->cpu_done, ring->gpu_done) < ring->bursts;) {
        /* A whole burst takes so long that a busy GPU would run out of work meanwhile. */
        bool gpu_busy = ring->gpu_done < ring->gpu_started;
        bool copied = !(ring->is_long && gpu_busy) && copy_piece(ring);
        if (copied || gpu_busy)
            tries = 0;
        else
            os_back_off(tries++ / PATIENCE);
        ring->result = advance(ring, !copied);
    }
    /* After a failure, this is what stops the workers. */
    ring->next = ring->copy.bytes;
}

static CUresult run(Ring *ring) {
    /* A download's first bursts travel while the workers wake. */
    ring->result = advance(ring, false);
    workers_run((uint32_t)min_u64(ring->copy.bytes / BYTES_PER_WORKER - 1, MAX_WORKERS), lead, help,
                ring);
    if (!process_is_running())
        return CUDA_ERROR_DEINITIALIZED;
    /* After a failure, bursts may still be in flight. They must finish before the slabs are
     * reused. */
    if (ring->result)
        driver.cuStreamSynchronize(ring->copy.stream->native);
    for (uint64_t i = 0; i < ring->slot_count; i++)
        if (ring->slots[i].event)
            driver.cuEventDestroy(ring->slots[i].event);
    return ring->result;
}

bool staged_ring_copy(Call *call, StagedCopy copy) {
    Device *device = copy.stream->device;
    Ring ring = {.copy = copy, .is_long = copy.bytes >= LONG_COPY};
    ring.burst_bytes = ring.is_long ? BURST_BYTES : SHORT_BURST;
    ring.bursts = (copy.bytes - 1) / ring.burst_bytes + 1;
    uint64_t slots_per_slab = SLAB_BYTES / ring.burst_bytes;
    char *slab;
    /* With a slab for each thread, one that falls behind seldom holds up the rest. */
    for (uint32_t slabs = workers_limit() + 1;
         slabs && ring.slot_count < ring.bursts && (slab = staging_acquire(device)); slabs--)
        for (uint64_t i = 0; i < slots_per_slab; i++)
            ring.slots[ring.slot_count++].memory = slab + i * ring.burst_bytes;
    if (!ring.slot_count)
        return false;

    DriverScope scope;
    CUresult result = driver_enter(&scope, device->context);
    if (!result)
        result = run(&ring);
    if (process_is_running())
        driver_leave(&scope);
    for (uint64_t i = 0; i < ring.slot_count; i += slots_per_slab)
        staging_release(ring.slots[i].memory);
    driver_ok(call, device_check_result(device, result), "copy");
    return true;
}
