/* Devices: the host, or a GPU with a context. */
#ifndef CUPOOL_DEVICE_H
#define CUPOOL_DEVICE_H

#include "objects.h"

/* Under world. */
extern List devices;

/* These return a device with a user added, or fail the call. */
Device *device_open(Call *call, int32_t ordinal);
Device *device_wrap(Call *call, CUcontext context, bool owned);

/* The same for a device that has just been given that user, and may have been closed. */
Device *device_finish_opening(Call *call, Device *device);

/* Fails the call unless an ordinal is the host's or a GPU's. */
bool device_check_ordinal(Call *call, int32_t ordinal);

/* A device of that GPU that is not lost, with a ref added, or null. */
Device *device_find(int32_t ordinal);

void device_drop_user(Call *call, Device *device);
void device_drop_ref(Device *device);

/* Destroys a device that is on no list. */
void device_destroy(Device *device);

/* Finishes what releases have had to leave, on devices that no call may ever name again. */
void devices_finish_closed(Call *call);

/* Marks the device lost if a driver result calls for it, and returns the result. */
CUresult device_note(Device *device, CUresult result);

/* 0 if the context is still the one that was opened. This comes before any use of a stored stream
 * or event, which would crash the driver otherwise. */
CUresult device_check(Device *device);

/* The quick form, for a GPU, which notes nothing. */
static inline bool device_is_sound(const Device *device) {
    unsigned long long id;
    return !atomic_load_explicit(&device->lost, memory_order_relaxed) &&
           !driver.cuCtxGetId(device->context, &id) && id == device->context_id;
}

/* device_check, but it fails the call. */
bool device_ready(Call *call, Device *device);

/* True for 0. Otherwise fails the call; action completes "could not ...". */
bool driver_ok(Call *call, CUresult result, const char *action);

/* Sets result to that of an expression that may call the driver, in the device's context. */
#define DEVICE_CALL(result, device, expression)                                                    \
    do {                                                                                           \
        if (device_is_gpu(device))                                                                 \
            DRIVER_CALL(result, (device)->context, expression);                                    \
        else                                                                                       \
            (result) = (expression);                                                               \
        if (result)                                                                                \
            device_note(device, result);                                                           \
    } while (0)

bool device_measure(Call *call, Device *device, uint64_t *free_bytes, uint64_t *total_bytes);

/* Whether any stream of the context is known to be capturing. */
bool device_is_capturing(Call *call, Device *device);

#endif
