/* Finding out how far a stream has come, and making one stream wait for another. The caller holds
 * no lock, and has checked the device. */
#pragma once

#include "core/device.h"

/* Notes that all of the stream's work below the epoch has finished. by_sync says that a sync showed
 * this, and not just a query. */
void stream_complete(Stream *stream, uint64_t epoch, bool by_sync);

/* A spent stream has no work left, so the driver need not be asked. If the stream is spent, this
 * completes the present epoch on it and returns true. */
bool stream_complete_if_spent(Stream *stream);

/* These synchronize or query the native stream, and advance its timeline if it is idle. */
CUresult stream_wait(Stream *stream);
CUresult stream_query(Stream *stream);
CUresult stream_poll_briefly(Stream *stream);

/* Records a fence after a stream's work so far, and sets epoch to the fence's. `on` is the stream
 * itself or its proxy, and whatever is later enqueued there comes after that work. */
CUresult fence_record(Stream *stream, CUstream on, uint64_t *epoch);

/* Records a fence on a stream that the call does not name, and returns whether it did. It skips a
 * stream that has one in flight, is capturing or may be gone, and cannot spoil a capture. */
bool fence_record_unnamed(Stream *stream);

/* Waits for a stream that the call does not name. Returns false if it cannot, as when the stream is
 * capturing or may be gone. */
bool stream_wait_unnamed(Stream *stream);

/* Asks about the oldest fences in turn, until the stream has completed everything below an epoch,
 * or a fence has not finished, or there are none left. */
CUresult fences_advance(Stream *stream, uint64_t epoch, FenceWait wait);

/* Notes all the fences that have finished, without waiting. */
void fences_poll(Stream *stream);

/* Call this before the CPU does work in the order of the open stream that the call names. Work on a
 * blocking stream runs after the legacy stream's earlier work, but cuStreamSynchronize on it does
 * not wait for that. An event does, so for a blocking stream this records one and waits for it, or
 * fails the call. */
bool stream_wait_for_legacy(Call *call);

/* These make the open stream that the call names wait, on the GPU, for the work of an epoch.
 * stream_try_follow waits for another stream of the device, and stream_try_follow_gpu for all of
 * them. They return false if that would need a wait on the host, or could spoil a capture. */
bool stream_try_follow(Call *call, Stream *leader, uint64_t epoch);
bool stream_try_follow_gpu(Call *call, uint64_t epoch);

typedef enum Follow {
    FOLLOW_STREAM,
    FOLLOW_HOME,     /* a live block was allocated on the leader, so a promise on it holds */
    FOLLOW_WHOLE_GPU /* every stream in the leader's context */
} Follow;

/* Makes the stream that the call names wait for another's work so far. */
bool stream_follow(Call *call, Stream *leader, Follow follow);

/* Creates the fences that a device's streams will need. If that fails, a later call tries again. */
void fences_stock(Device *device);

/* Returns the fences of a stream that has ended to its device. */
void fences_return(Stream *stream);

/* Destroys a device's unused fences: all of them, or those that its streams will not need. */
void fences_destroy(Device *device, bool keep_stock);

/* The driver trims freed memory only after a sync, and cuStreamQuery does not count as one. So call
 * this for a named stream that a query has found idle. cuStreamSynchronize could block on work that
 * another thread has added since. So it records an event, and synchronizes that only once it has
 * finished. */
void stream_confirm_idle(Stream *stream);
