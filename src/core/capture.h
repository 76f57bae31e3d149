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

/* Set whenever a graph dies. The call that clears it then completes the uses of the dead graphs. */
extern atomic_bool any_graph_died;

/* Sets out to the capture under way on a stream, and attaches its record to the graph. out gets a
 * ref even if attaching fails. If the stream is not capturing, out is left alone. The call must
 * name the stream, or run on the thread that last did. */
CUresult capture_follow(Stream *stream, Capture **out);

/* Under the lock of a stream that the call does not name: sets out to the capture under way there,
 * or to null. If the stream may have been destroyed, the driver cannot be asked, so this gives the
 * capture that the last call to name the stream found. is_home says that a live block was allocated
 * on the stream, so that a promise on it holds. Returns false if there is no memory. */
bool capture_find_unnamed(Call *call, Stream *stream, bool is_home, Capture **out);

/* Under the stream's lock: treats the graphs of all its unattached records as dead. */
void captures_end_unattached(Stream *stream);

/* Has on_death run when the graph of a capture that is under way has died. If this fails, on_death
 * still runs exactly once, but early. It may run on a driver thread, and must not call CUDA. */
CUresult capture_on_death(const Capture *capture, Device *device, CUhostFn on_death,
                          void *argument);

/* The driver reports a graph's death a little after the graph has been destroyed and its launches
 * have finished. This waits for the reports that are due. */
void captures_await_deaths(const Call *call, Device *device);

/* Drops a ref. It does nothing for null. */
void capture_drop(Capture *capture);
