#include "copy/slabs.h"

#include "base/process.h"
#include "core/device.h"

#define SLABS 16
/* How many slabs may be split into parts. Parts can be held for a long time, and the rest of the
 * slabs must stay available for large copies. */
#define MAX_SHARED 4

typedef struct Slab {
    /* Written only by the thread that has taken the whole slab. */
    char *_Atomic memory;
    CUcontext context;
    unsigned long long context_id;
    Device *lender; /* the device that pinned it, while another borrows it; holds a ref */
    /* Under table_lock. */
    bool taken;
    uint64_t parts; /* a bit for each PART_BYTES in use */
} Slab;

static Slab slabs[SLABS];
static atomic_bool unsupported;

static bool pin(Slab *slab, Device *device) {
    if (!slab->memory)
        slab->memory = os_memory_map_huge(SLAB_BYTES);
    if (!slab->memory)
        return false;
    CUresult result = DEVICE_CALL(
        device, driver.cuMemHostRegister(slab->memory, SLAB_BYTES, CU_MEMHOSTREGISTER_PORTABLE));
    if (result == CUDA_ERROR_NOT_SUPPORTED)
        unsupported = true;
    slab->context = result ? NULL : device->context;
    slab->context_id = device->context_id;
    return !result;
}

static void release_slab(Slab *slab) {
    Device *lender = slab->lender;
    slab->lender = NULL;
    WITH_LOCK (&table_lock)
        slab->taken = false;
    if (lender && process_is_running())
        device_drop_ref(lender);
}

static bool is_pinned_in(const Slab *slab, const Device *device) {
    return slab->context == device->context && slab->context_id == device->context_id;
}

/* A slab that another context pinned is usable only while that context lives. This takes a ref on
 * its device, and fails if cupool does not control the context's lifetime. */
static bool borrow(Slab *slab) {
    WITH_LOCK (&registry_lock)
        LIST_FOR_EACH (Device, device, &devices)
            if (!slab->lender && is_pinned_in(slab, device) && (device->retained || device->owned))
                (slab->lender = device)->refs++;
    return slab->lender != NULL;
}

/* Takes an unused slab, and pins it if no live context has. Only a copy that finishes within its
 * call may borrow a slab that another context pinned. */
static Slab *acquire_slab(Device *device, bool may_borrow) {
    for (Slab *slab = slabs; slab < slabs + SLABS && !unsupported; slab++) {
        lock_take(&table_lock);
        bool unused = !slab->taken && !slab->parts;
        slab->taken |= unused;
        lock_drop(&table_lock);
        if (!unused)
            continue;
        if (is_pinned_in(slab, device))
            return slab;
        bool pinned = slab->context && !driver_check_context(slab->context, slab->context_id);
        if (pinned ? may_borrow && borrow(slab) : pin(slab, device))
            return slab;
        release_slab(slab);
        if (!pinned)
            break;
    }
    return NULL;
}

static Slab *slab_around(uint64_t address) {
    Slab *slab = slabs;
    while (!slab->memory || address - (uintptr_t)slab->memory >= SLAB_BYTES)
        slab++;
    return slab;
}

char *staging_acquire(Device *device) {
    Slab *slab = acquire_slab(device, true);
    return slab ? slab->memory : NULL;
}

void staging_release(const char *slab) {
    release_slab(slab_around((uintptr_t)slab));
}

static uint64_t bits_for(uint64_t offset, uint64_t bytes) {
    return ((UINT64_C(1) << bytes / PART_BYTES) - 1) << offset / PART_BYTES;
}

/* Under table_lock. */
static char *take_part(Slab *slab, uint64_t bytes) {
    for (uint64_t offset = 0; offset + bytes <= SLAB_BYTES; offset += PART_BYTES) {
        if (!(slab->parts & bits_for(offset, bytes))) {
            slab->parts |= bits_for(offset, bytes);
            return slab->memory + offset;
        }
    }
    return NULL;
}

char *staging_acquire_part(Device *device, uint64_t bytes) {
    char *part = NULL;
    unsigned shared = 0;
    lock_take(&table_lock);
    for (Slab *slab = slabs; slab < slabs + SLABS && !part; slab++) {
        shared += slab->parts != 0;
        if (slab->parts && is_pinned_in(slab, device))
            part = take_part(slab, bytes);
    }
    lock_drop(&table_lock);
    Slab *fresh = !part && shared < MAX_SHARED ? acquire_slab(device, false) : NULL;
    if (fresh)
        WITH_LOCK (&table_lock) {
            fresh->taken = false;
            part = take_part(fresh, bytes);
        }
    return part;
}

void staging_release_part(uint64_t address, uint64_t bytes) {
    Slab *slab = slab_around(address);
    WITH_LOCK (&table_lock)
        slab->parts &= ~bits_for(address - (uintptr_t)slab->memory, bytes);
}
