/* The GPU's timeline: how far all of a context's work has come, on streams that cupool knows and on
 * those that it does not.
 *
 * A framework, or the consumer of an export, uses a block on streams that it never names. And a
 * borrowed stream that is not named again cannot be asked how far it has come. The GPU's timeline
 * stands in for all of those uses, as a grace period does in RCU.
 *
 * It counts in the same epochs as the streams. To end an epoch, it starts a new one, and then
 * follows the whole context. Once that has finished, no work on any stream can still be using a
 * block that was freed in an earlier epoch.
 *
 * The driver has two ways to follow a context, and each has a fault:
 *
 *   - An event from cuCtxRecordEvent holds up nobody, but spoils every capture in the context.
 *     So it is recorded only while no capture is known of. A program that has captured without
 *     announcing it may do so again at any time, and gets no more of these unless it asks.
 *   - driver_wait_for_gpu spoils no capture, but the host waits, and so do other threads' launches.
 *
 * The caller holds no lock, and has checked the device, which is a GPU. */
#pragma once

#include "core/device.h"

/* Records the GPU's fence, unless one is in flight already. Returns false if it could not, as when
 * that might spoil a capture. */
bool gpu_fence(Call *call, Device *device);

static inline bool gpu_is_fenced(const Device *device) {
    return device->gpu.fenced_epoch > device->gpu.completed_epoch;
}

/* Whether any freed block waits for this timeline. */
static inline bool gpu_is_awaited(const Device *device) {
    return device->gpu.waiting_bytes || device->gpu.is_awaited;
}

/* Asks about the fence, if one is in flight. If it has finished, this completes its epoch and has
 * the call drain the streams that something waits for. */
CUresult gpu_advance(Call *call, Device *device, FenceWait wait);

/* Waits for all the work so far, and spoils no capture. It schedules streams as gpu_advance does.
 */
CUresult gpu_wait(Call *call, Device *device);

/* Records an event after all the work so far, for a caller that has asked for such an order. It
 * leaves recorded false if a capture is known of, or the driver is older than CUDA 12.5. */
CUresult gpu_record(Call *call, Device *device, CUevent event, bool *recorded);

/* Announces a capture. From its return until the announcement has lost its last user, cupool does
 * not call cuCtxRecordEvent in this context. */
Announcement *announcement_create(Call *call, Device *device);
void announcement_drop_user(Announcement *announcement);

/* Notes that a call has met a capture. Returns whether the calling thread has announced it, since
 * the end of another thread's announcement says nothing about this capture. The caller may hold a
 * stream's lock. */
bool gpu_note_capture(Device *device);
