/* Tracks a graph from its capture to its death, so that blocks it uses are not reused meanwhile. */
#pragma once

#include "core/objects.h"

/* Finds the capture under way on the stream that the call names, and records it in the call and the
 * stream. Only a call that names the stream may touch its graph, since the caller could otherwise
 * be destroying the graph on another thread. */
CUresult capture_follow(Call *call);

/* Has a function run when the graph of a capture that is under way has died. If this fails, the
 * function runs all the same, and sooner. It may run on a driver thread, and must not call CUDA. */
CUresult capture_on_death(const Capture *capture, Device *device, CUhostFn on_death,
                          void *argument);

/* Drops a ref. It does nothing for null. */
void capture_drop(Capture *capture);
