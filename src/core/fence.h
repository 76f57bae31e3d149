/* Finding out how far a stream has come, and making one stream wait for another. The caller holds
 * no lock, and has checked the device. */
#pragma once

#include "core/device.h"

/* Notes that all work below the epoch has finished. by_sync says that a sync showed it, and no
 * query. */
void stream_complete(Stream *stream, uint64_t epoch, bool by_sync);

/* The driver need not be asked about a spent stream. If it is one, this completes the present
 * epoch. */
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

/* Waits for such a stream, or returns false if it has to skip it. */
bool stream_wait_unnamed(Stream *stream);

/* Asks about the oldest fences in turn, until the stream has completed everything below an epoch,
 * or a fence has not finished, or there are none left. */
CUresult fences_advance(Stream *stream, uint64_t epoch, FenceWait wait);

/* Notes all the fences that have finished, without waiting. */
void fences_poll(Stream *stream);

/* Work on a blocking stream comes after the legacy stream's earlier work, but a sync of that stream
 * does not. Before the CPU does work in the order of the open stream that the call names, this
 * waits for the legacy stream if it has to, or fails the call. */
bool stream_wait_for_legacy(Call *call);

/* These make the open stream that the call names wait on the GPU for the work of an epoch: that of
 * another stream of its device, and that of all of them. They return false if that would take a
 * wait on the host, or could spoil a capture. */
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

/* The driver does not count a query as a sync. So this gives a named stream that a query has found
 * idle a sync, in a way that cannot wait for work that another thread has added since. */
void stream_confirm_idle(Stream *stream);
