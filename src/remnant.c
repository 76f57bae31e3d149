#include "remnant.h"

#include <stdlib.h>

typedef struct Remnant {
    Link link;
    CUmemoryPool native;
    CUcontext context;
    unsigned long long context_id;
} Remnant;

/* Under tables. A thread takes them out to work on them. */
static List remnants;

/* The driver trims only what it has seen finish. */
static bool is_empty(CUmemoryPool native) {
    uint64_t reserved = 1;
    if (!driver.cuMemPoolTrimTo(native, 0))
        driver.cuMemPoolGetAttribute(native, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    return !reserved;
}

static void enlist(Remnant *remnant) {
    lock_take(&tables);
    list_append(&remnants, &remnant->link);
    lock_drop(&tables);
}

CUresult remnant_destroy_or_keep(const Device *device, CUmemoryPool native, bool settled) {
    /* The sync cannot wait by then, and shows the driver that those frees have finished. */
    bool served = !driver_poll_stream_briefly(device->service) &&
                  (settled || !driver.cuStreamSynchronize(device->service));
    if ((served && settled) || is_empty(native))
        return driver.cuMemPoolDestroy(native);
    uint64_t none = 0;
    CUresult result =
        driver.cuMemPoolSetAttribute(native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &none);
    if (driver_error_is_fatal(result))
        return result;
    /* With no memory for its record, it is left to the process's end. */
    Remnant *remnant = malloc(sizeof *remnant);
    if (remnant) {
        *remnant = (Remnant){
            .native = native, .context = device->context, .context_id = device->context_id};
        enlist(remnant);
    }
    return CUDA_SUCCESS;
}

static CUresult destroy_if_finished(const Remnant *remnant) {
    unsigned long long id;
    CUresult result = driver.cuCtxGetId(remnant->context, &id);
    bool ended = result ? result == CUDA_ERROR_CONTEXT_IS_DESTROYED : id != remnant->context_id;
    return ended || is_empty(remnant->native) ? driver.cuMemPoolDestroy(remnant->native)
                                              : CUDA_ERROR_NOT_READY;
}

void remnants_finish(void) {
    if (!process_is_running())
        return;
    lock_take(&tables);
    List taken = remnants;
    remnants = (List){0};
    lock_drop(&tables);
    LIST_FOR_EACH (Remnant, remnant, &taken) {
        CUresult result;
        DRIVER_CALL(result, NULL, destroy_if_finished(remnant));
        if (result)
            enlist(remnant);
        else
            free(remnant);
    }
}
