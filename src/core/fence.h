/* Finding out how far a stream has come, and making one stream wait for another. None of these
 * is called with a lock held, and the device has been checked. */
#pragma once

#include "core/objects.h"

/* Starts a new epoch, and returns it. */
uint64_t stream_next_epoch(Stream *stream);

/* Notes that everything stamped below the epoch has finished. */
void stream_complete(Stream *stream, uint64_t epoch, bool by_sync);

/* Waits for the native stream, or asks whether it is idle, and notes the answer. */
CUresult stream_wait(Stream *stream);
CUresult stream_query(Stream *stream);

/* Fences a stream's work so far, by enqueueing on `on`, whose later work follows it. Sets epoch to
 * the fence's. */
CUresult fence_record(Stream *stream, CUstream on, uint64_t *epoch);

typedef enum { FENCE_QUERY, FENCE_POLL_BRIEFLY, FENCE_WAIT } FenceWait;

/* Asks about the oldest fences in turn, until the stream has completed everything below an epoch,
 * or a fence has not finished, or there are none left. */
CUresult fences_advance(Stream *stream, uint64_t epoch, FenceWait wait);

/* Notes all the fences that have finished, without waiting. */
void fences_poll(Stream *stream);

/* Makes the stream that the call names wait for another's work so far.
 * is_home says that a live block is on the leader, and not just marked for it. */
bool stream_follow(Call *call, Stream *leader, bool is_home);

/* Creates the fences that a device's streams will need. A failure is left for a later call to meet.
 */
void fences_stock(Device *device);

/* Returns the fences of a stream that has ended to its device, and destroys those of a device. */
void fences_return(Stream *stream);
void fences_destroy(Device *device);
