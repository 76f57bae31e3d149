/* Streams: their lives, and what may be done with one at a given moment. */
#pragma once

#include "core/device.h"

/* While fences are in flight, one call in this many polls them: a poll costs as much as dozens of
 * allocations. */
#define POLL_PERIOD 16

/* A fence costs as much as the driver's own free. So while a stream has one in flight, small device
 * blocks that are freed after it wait for the next poll to get theirs, up to this many bytes. */
#define MAX_UNFENCED_BYTES (2 * MIB)

/* How far the clock moves a stream's epoch on. It leaves room for this many syncs in a
 * millisecond. */
#define EPOCHS_PER_MS (UINT64_C(1) << 20)

/* Every record ever made, under registry_lock. */
extern Stream *stream_records;

/* These return a stream with a user added, or fail the call. */
Stream *stream_create(Call *call, Device *device, bool non_blocking);
Stream *stream_wrap(Call *call, Device *device, CUstream native, bool owned, uint32_t flags);
Stream *stream_default(Device *device);
Stream *stream_of_this_thread(Call *call, Device *device);

/* Makes sure that an open device has its default stream. */
bool stream_open_default(Call *call, Device *device);

/* These take the stream's lock themselves. They drop a user, a ref, and a ref on its timeline. The
 * last ref on the timeline recycles the record. call may be null once the timeline has ended. */
void stream_drop_user(Call *call, Stream *stream);
void stream_release(Call *call, Stream *stream);
void stream_release_timeline(Call *call, Stream *stream);

/* These need the stream's lock. stream_schedule has the call drain the stream before it returns. */
void stream_drop_user_locked(Call *call, Stream *stream);
void stream_drop_ref(Call *call, Stream *stream);
void stream_schedule(Call *call, Stream *stream);
void stream_update_drain_state(Stream *stream);
void stream_complete_locked(Stream *stream, uint64_t epoch, bool by_sync);

/* Under its lock: the epoch for an allocation. */
static inline uint64_t stream_epoch_now(Stream *stream) {
    return stream->timeline.epoch =
               max_u64(stream->timeline.epoch, os_coarse_now_ms() * EPOCHS_PER_MS);
}

static inline uint64_t epoch_age_ms(uint64_t epoch) {
    return sub_sat(os_coarse_now_ms(), epoch / EPOCHS_PER_MS);
}

/* Under its lock: whether anything waits for the stream to come further, and whether the newest of
 * those has no fence after it yet. */
static inline bool stream_is_awaited(const Stream *stream) {
    return stream->timeline.uses.first || stream->pending_urgent || stream->sync_wanted_epoch;
}

bool stream_needs_fence(const Stream *stream);

/* Under registry_lock: takes a stream that is ending off its device's lists. */
void stream_unlist(Stream *stream);

/* Fails the call unless its access is ACCESS_OPEN. what is the subject of "... cannot be
 * captured". */
bool stream_require_open(Call *call, const char *what);

/* Does the same, but allows a capture if the work does not wait. */
static inline bool stream_may_enqueue(Call *call, bool waits, const char *what) {
    return (call->access == ACCESS_CAPTURED && !waits) || stream_require_open(call, what);
}

CUresult stream_capture_status(Stream *stream, CUstreamCaptureStatus *status);

/* The caller must know that the native stream exists. A failure to ask counts as capturing. */
bool stream_is_capturing(Stream *stream);

/* Under its lock: whether the caller has no way left to reach the stream, or for the legacy stream
 * its proxy. Even a release may then enqueue there. */
static inline bool stream_is_private(const Stream *stream) {
    return !stream->users && (stream->owned || stream_is_legacy(stream));
}

/* Under its lock: whether the native stream exists for as long as any block on it is live. */
static inline bool stream_outlives_blocks(const Stream *stream) {
    return stream->owned || stream->promised || stream_is_legacy(stream);
}

/* Under the stream's lock: whether the caller has promised that the stream outlives this pool. The
 * promise ends when the caller lets go of the pool, even if calls on it are still under way. If the
 * pool is opened again, the promise holds only from its next allocation on the stream. The caller
 * knows nothing of the staging pool, so no promise covers that. */
static inline bool arena_has_promise(const Arena *arena) {
    return arena->stream->promised && arena->pool->holders && arena->pool->role != OWN_STAGING &&
           arena->lapsed_at != arena->alloc_count + 1;
}

/* Under its lock: whether the native stream is sure to exist, though no block on it may be live. */
static inline bool stream_is_sure_to_exist(const Stream *stream) {
    bool exists = stream->owned || stream_is_legacy(stream);
    for (const Arena *arena = stream->arenas; arena && !exists; arena = arena->next)
        exists = arena_has_promise(arena);
    return exists;
}

/* Under its lock: whether no call may ever name the stream again, and cupool may not touch it. */
static inline bool stream_is_out_of_reach(const Stream *stream) {
    return stream->abandoned || (!stream->users && !stream_is_sure_to_exist(stream));
}

/* A call uses a stream that it does not name between these two, and must not wait for the GPU
 * there. The first returns false if the stream may be gone. is_home says that a live block is on
 * it.
 *
 * Another thread may end the stream's promise at any time, and then destroy the stream. So a call
 * that ends a promise does not return until promises_wait has seen those uses finish. */
typedef struct Reached {
    Stream *stream;
    bool by_promise;
} Reached;

bool stream_reach(Reached *reached, Stream *stream, bool is_home);
void stream_leave(Reached *reached);
void promises_wait(const Device *device);

/* Where to enqueue for a stream that the call does not name. Using the legacy stream itself would
 * spoil a blocking stream's capture. */
static inline CUstream stream_proxy(const Stream *stream) {
    return stream_is_legacy(stream) ? stream->device->legacy_proxy : stream->native;
}

/* Under its lock: whether a call that names the stream can skip draining it. */
static inline bool stream_may_skip_drain(Stream *stream) {
    if (LIKELY(stream->drain_state == DRAIN_NEVER))
        return true;
    if (stream->drain_state == DRAIN_NOW || stream->calls_since_poll >= POLL_PERIOD)
        return false;
    stream->calls_since_poll++;
    return true;
}

/* The quick form of stream_ready, for a call that enqueues nothing. It is true if the device is
 * healthy and the stream is not capturing. It leaves a per-thread stream to the long way. */
static inline bool stream_is_open_fast(const Stream *stream) {
    CUstreamCaptureStatus status;
    return !stream->probe || (!stream_is_per_thread(stream) && device_is_healthy(stream->device) &&
                              !driver.cuStreamIsCapturing(stream->probe, &status) &&
                              status == CU_STREAM_CAPTURE_STATUS_NONE);
}

/* Under its lock: whether a capture can have begun on the stream with no call to cupool. */
static inline bool stream_may_capture_unseen(const Stream *stream) {
    return stream->exposed && (stream->owned || stream->promised);
}

/* Whether any stream of the context is known to be capturing. With or_may_be, that includes a
 * borrowed stream which was capturing when it was last named, and cannot be asked. */
bool device_is_capturing(Call *call, Device *device, bool or_may_be);

/* These need the stream's lock. */

/* Has the stream's pending blocks fenced and polled, though no heap is short of them. */
void pending_blocks_hurry(Stream *stream);

/* Whether a segment cannot be freed in stream order, and its stream may still be using it. */
static inline bool segment_awaits_stream(const Segment *segment) {
    return segment_is_paged(segment) && !stream_has_completed(segment->stream, segment->epoch);
}

/* Queues a segment for its provider to free when the stream is next drained, or once the stream or
 * the whole GPU has passed it, if it has to wait for that. */
void stream_queue_free(Segment *segment);

/* Adds a freed block whose epoch is set to those that wait for the whole GPU. */
void gpu_queue_block(Block *block);
