/* Tracks a graph from its capture to its death, so that blocks it uses are not reused meanwhile.
 *
 * The driver reports the death through a user object, which has to be attached to the graph while
 * the capture is under way. A finalizer cannot do that: the capturing thread may end the capture
 * and destroy the graph at any moment. So a release that is the first to meet a capture makes an
 * unattached record. The stream's own thread attaches it, in that very release or in the next call
 * that names the stream. If the capture ends first, the graph's death cannot be known, and the
 * record lasts until the stream has neither a handle nor a promise. */
#pragma once

#include "core/objects.h"

/* Set at each death, and cleared by the call that then looks for what has waited for one. */
extern atomic_bool any_graph_died;

/* Finds the capture under way on a stream, attaches its record, and adds a ref to it, even if this
 * fails. It leaves out alone if there is none. The call names the stream, or runs on its thread. */
CUresult capture_follow(Stream *stream, Capture **out);

/* Under the lock of a stream that the call does not name: sets out to the capture under way there,
 * or to null. A stream that may be gone cannot be asked, so it is taken to be as the last call to
 * name it found it. is_home says that a live block is on it. Returns false if there is no memory.
 */
bool capture_find_unnamed(Call *call, Stream *stream, bool is_home, Capture **out);

/* Under the stream's lock. */
void captures_end_unattached(Stream *stream);

/* Has a function run when the graph of a capture that is under way has died. If this fails, the
 * function runs all the same, and sooner. It may run on a driver thread, and must not call CUDA. */
CUresult capture_on_death(const Capture *capture, Device *device, CUhostFn on_death,
                          void *argument);

/* The driver reports a graph's death a little after the graph has been destroyed and its launches
 * have finished. This waits for the reports that are due. */
void captures_await_deaths(const Call *call, Device *device);

/* Drops a ref. It does nothing for null. */
void capture_drop(Capture *capture);
