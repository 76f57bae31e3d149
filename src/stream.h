/* Streams: their lives, and what may be done with one at a given moment. */
#ifndef CUPOOL_STREAM_H
#define CUPOOL_STREAM_H

#include "device.h"

/* While fences are in flight, one call in this many polls them: a poll costs as much as dozens of
 * allocations. */
#define POLL_PERIOD 16

/* Room for this many syncs in a millisecond. */
#define EPOCHS_PER_MS (UINT64_C(1) << 20)

/* Every record ever made, under world. */
extern Stream *stream_records;

/* These return a stream with a user added, or fail the call. */
Stream *stream_create(Call *call, Device *device, bool non_blocking);
Stream *stream_wrap(Call *call, Device *device, CUstream native, bool owned, uint32_t flags);
Stream *stream_default(Device *device);

/* Makes sure that an open device has its default stream. */
bool stream_open_default(Call *call, Device *device);

void stream_drop_user(Call *call, Stream *stream);

/* These need the stream's lock. Scheduling has the call settle the stream before it ends. */
void stream_drop_user_locked(Call *call, Stream *stream);
void stream_drop_ref(Call *call, Stream *stream);
void stream_schedule(Call *call, Stream *stream);
void stream_review(Stream *stream);

/* Under its lock: the stamp for an allocation. */
static inline uint64_t stream_stamp_now(Stream *stream) {
    return stream->epoch = greater(stream->epoch, os_coarse_now_ms() * EPOCHS_PER_MS);
}

static inline uint64_t stamp_age_ms(uint64_t stamp) {
    return excess(os_coarse_now_ms(), stamp / EPOCHS_PER_MS);
}

/* Under its lock: whether freed blocks wait for the stream, and whether any lacks a fence. */
static inline bool stream_is_awaited(const Stream *stream) {
    return stream->queue.first || stream->cooling.urgent;
}

bool stream_needs_fence(const Stream *stream);

/* Drops the ref that scheduling took, and destroys the stream if nothing is left of it. */
void stream_end_schedule(Stream *stream);

/* Destroying a native stream stalls behind any thread's pageable copy, so a release leaves it to
 * the calls that use this. */
void streams_destroy_dead(Device *device);

/* Sets call->access for the stream that the call names, and settles it if that is due, or fails the
 * call. */
bool stream_ready(Call *call);

/* The same for a call that frees, which a lost device does not fail. */
bool stream_ready_to_free(Call *call);

/* Fails the call unless the access is ACCESS_OPEN. what completes "... cannot be captured". */
bool stream_require_open(Call *call, const char *what);

/* The same, but work that does not wait may be captured. */
static inline bool stream_may_enqueue(Call *call, bool waits, const char *what) {
    return (call->access == ACCESS_CAPTURED && !waits) || stream_require_open(call, what);
}

/* The caller knows that the native stream exists. A failure counts as capturing. */
bool stream_is_capturing(Stream *stream);

/* Under its lock: it is ours, and the caller has no way left to reach it, or its shadow. */
static inline bool stream_is_private(const Stream *stream) {
    return !stream->users && (stream->owned || stream_is_legacy(stream));
}

/* Under its lock: the native stream exists for as long as a block on it is live. */
static inline bool stream_outlives_blocks(const Stream *stream) {
    return stream->owned || stream->promised || stream_is_legacy(stream);
}

/* Where to enqueue for a stream that the call does not name. Using the legacy stream itself would
 * spoil a blocking stream's capture. */
static inline CUstream stream_proxy(const Stream *stream) {
    return stream_is_legacy(stream) ? stream->device->shadow : stream->native;
}

/* Under its lock: whether a call that names the stream can skip settling it. */
static inline bool stream_is_calm(Stream *stream) {
    if (LIKELY(stream->attention == ATTEND_NEVER))
        return true;
    if (stream->attention == ATTEND_NOW || stream->calls_unattended >= POLL_PERIOD)
        return false;
    stream->calls_unattended++;
    return true;
}

/* The quick form of stream_ready, for a call that enqueues nothing: true if the device is sound
 * and the stream is not capturing. */
static inline bool stream_is_sound(const Stream *stream) {
    CUstreamCaptureStatus status;
    return !stream->probe || (device_is_sound(stream->device) &&
                              !driver.cuStreamIsCapturing(stream->probe, &status) &&
                              status == CU_STREAM_CAPTURE_STATUS_NONE);
}

#endif
