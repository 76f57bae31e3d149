/* Streams: their lives, and what may be done with one at a given moment. */
#pragma once

#include "core/device.h"

/* Every record ever made, under registry_lock. */
extern Stream *stream_records;

/* Under table_lock: every stream that has work for a later drain, and perhaps some others. */
extern List awaited_streams;

/* These return a stream with a user added. Those that take a call may fail it and return null. */
Stream *stream_create(Call *call, Device *device, bool non_blocking);
Stream *stream_wrap(Call *call, Device *device, CUstream native, bool owned, uint32_t flags);
Stream *stream_default(Device *device);
Stream *stream_of_this_thread(Call *call, Device *device);

/* Sets the record's native stream. It needs registry_lock, and the stream's lock unless the record
 * is new. is_its_own is false for the free stream that stands in for a parked one, and a wrap then
 * does not find the record. */
void stream_set_native(Stream *stream, CUstream native, bool is_its_own);

/* Makes sure that an open device has its default stream. */
bool stream_open_default(Call *call, Device *device);

/* These take the stream's lock themselves. They drop a user, a ref, and a ref on its timeline. The
 * last ref on the timeline recycles the record. call may be null once the timeline has ended. */
void stream_drop_user(Call *call, Stream *stream);
void stream_release(Call *call, Stream *stream);
void stream_release_timeline(Call *call, Stream *stream);

/* Under its lock. */
static inline void stream_add_user(Stream *stream) {
    if (UNLIKELY(stream->users++ == 0))
        stream->device->stream_count++;
}

/* These need the stream's lock. stream_schedule has the call drain the stream before it returns. */
void stream_drop_ref(Call *call, Stream *stream);
void stream_schedule(Call *call, Stream *stream);
void stream_update_drain_state(Stream *stream);
void stream_complete_locked(Stream *stream, uint64_t epoch, bool by_sync);

/* Under its lock: stream_is_awaited says whether anything waits for the stream to come further, and
 * stream_needs_fence whether some of that has no fence after it yet. */
static inline bool stream_is_awaited(const Stream *stream) {
    return stream->timeline.uses.first || stream->wanted_epoch || stream->sync_wanted_epoch;
}

bool stream_needs_fence(const Stream *stream);

/* Call this after enqueueing a free on the stream. It takes the stream's lock. */
void stream_note_free(Stream *stream);

/* Under its lock: has the stream fenced and polled until it has completed an epoch. */
void stream_want(Stream *stream, uint64_t epoch);

/* Has the call drain up to so many of the streams that something waits for, oldest first. */
void streams_schedule_awaited(Call *call, uint32_t most);

/* Notes that a stream has a new handle, so that a capture may begin on it. */
void stream_watch(Stream *stream);

/* Drops the ref that stream_schedule took, and ends the stream if nothing needs it any more. */
void stream_end_schedule(Stream *stream);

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

/* What a call may do with a native stream that it does not name. Each allows more than the last. */
typedef enum {
    STREAM_OUT_OF_REACH, /* it may be gone, and no call may ever name it again */
    STREAM_IF_NAMED,     /* it may be gone, but it has a handle */
    STREAM_EXISTS,       /* it may be asked, and fenced by a call that is no release */
    STREAM_PRIVATE,      /* the caller cannot reach it, so even a release may enqueue there */
} Standing;

/* Under its lock. has_live_block says that the caller knows of a live block on the stream. A
 * promised stream outlives its blocks, so it is then sure to exist. The legacy stream always
 * exists, and is reached through its proxy. */
Standing stream_standing(const Stream *stream, bool has_live_block);

/* A call brackets its use of a stream that it does not name with stream_reach and stream_leave, and
 * must not wait for the GPU in between. stream_reach returns false if the stream may be gone.
 * is_home says that a live block was allocated on it.
 *
 * Another thread may end the stream's promise at any time, and then destroy the stream. So a call
 * that ends a promise calls promises_wait, which returns once no such use is under way. */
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
 * healthy and the stream is not capturing. It leaves a per-thread stream to the slow path. */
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

/* Pending blocks are normally looked at only when a heap runs out. This has the stream fenced and
 * polled for them now. */
static inline void pending_blocks_hurry(Stream *stream) {
    if (stream->pending_blocks.first)
        stream_want(stream, stream->pending_blocks.newest_epoch);
}

/* Queues a segment for its provider to free when the stream is next drained, or once the whole
 * GPU has passed it, if it has to wait for that. */
void stream_queue_free(Segment *segment);

/* Adds a freed block whose epoch is set to those that wait for the whole GPU. */
void gpu_queue_block(Block *block);
