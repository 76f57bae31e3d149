/* Devices: the host, or a GPU with a context. */
#pragma once

#include "core/objects.h"
#include "driver/driver.h"

/* Under registry_lock. */
extern List devices;

/* A device of that GPU that is not lost, with a ref added, or null. */
Device *device_find(int32_t ordinal);

/* Marks the device lost if a driver result calls for it, and returns the result. */
CUresult device_check_result(Device *device, CUresult result);

/* Returns 0 if the context is still the one that was opened, and has not faulted. This comes before
 * any use of a stored stream or event, since the driver crashes on those of a dead context. */
CUresult device_check(Device *device);

/* The quick form of device_check for a GPU. It does not mark the device as lost. */
static inline bool device_is_healthy(const Device *device) {
    unsigned long long id;
    return !atomic_load_explicit(&device->lost, memory_order_relaxed) &&
           !driver.cuCtxGetId(device->context, &id) && id == device->context_id;
}

/* Does a device_check, and fails the call if that fails. */
bool device_ready(Call *call, Device *device);

/* A DRIVER_CALL in a device's context, which notes if the device is lost. On the host it is just
 * the expression. */
#define DEVICE_CALL(device, expression)                                                            \
    (device_is_gpu(device)                                                                         \
         ? device_check_result(device, DRIVER_CALL((device)->context, expression))                 \
         : (expression))

/* The epoch also follows the clock, so that a block's epoch tells its age. Each millisecond is
 * worth this many epochs, which leaves room for as many syncs. */
#define EPOCHS_PER_MS (UINT64_C(1) << 20)

/* Brings the epoch up to the clock, and returns it. An allocation notes this. */
static inline uint64_t device_epoch_now(Device *device) {
    uint64_t epoch = device->epoch;
    uint64_t now = os_coarse_now_ms() * EPOCHS_PER_MS;
    while (UNLIKELY(epoch < now) && !atomic_compare_exchange_weak(&device->epoch, &epoch, now))
        continue;
    return max_u64(epoch, now);
}

/* Starts a new epoch, and returns it. */
static inline uint64_t device_next_epoch(Device *device) {
    return ++device->epoch;
}

static inline uint64_t epoch_age_ms(uint64_t epoch) {
    return sub_sat(os_coarse_now_ms(), epoch / EPOCHS_PER_MS);
}

/* Whether more than half of a GPU's memory is taken. */
bool device_is_crowded(Device *device);

/* The same, as of the last measurement. It makes no driver call. */
static inline bool device_was_crowded(const Device *device) {
    return device->free_bytes < device->info.total_bytes / 2;
}

/* Measures the GPU's memory, or the host's. */
CUresult device_measure(Device *device, bool host_memory, uint64_t *free_bytes,
                        uint64_t *total_bytes);

/* ---- Closing ---- */

/* Sets up a new device's items for the cleanup queue. */
void device_prepare_cleanup(Device *device);

/* No call may ever name a closed device again, so its cleanup items would never run. This queues
 * each closed device for the cleanup AT_OPEN. That does what a sync of the device would have done,
 * and destroys the device if nothing needs it any more. */
void devices_queue_closed(void);

/* Frees the cached allocations that no pool wants to keep. If there are any, it waits for the GPU.
 */
void device_evict_allocations(Device *device);

void device_drop_ref(Device *device);

/* Walks the devices that a test accepts, starting from null. The test runs under registry_lock. It
 * moves a ref from each device to the next, so the walk must go on to its end. */
Device *device_next(Device *after, bool (*accepts)(Device *, const void *), const void *argument);

/* Destroys a device that is on no list. */
void device_destroy(Device *device);
