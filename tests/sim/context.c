/* Devices and contexts. */
#include "sim.h"

#define STACK_DEPTH 16

static List contexts, dead_contexts;
static unsigned alive_count;
static Context *primaries[SIM_DEVICES];
static _Thread_local Context *stack[STACK_DEPTH + 1];
static _Thread_local int depth;

CUresult context_usable(const Context *context) {
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    return context->alive ? context->sticky : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_current(Context **out) {
    *out = stack[depth];
    return context_usable(*out);
}

CUresult context_thread_state(void) {
    return stack[depth] ? context_usable(stack[depth]) : CUDA_SUCCESS;
}

CUresult context_wait(Context *context) {
    uint64_t began = sim_new_id();
    CUresult result = point_wait(queue_join_all(context));
    if (context->waited_at < began)
        context->waited_at = began;
    return result;
}

void contexts_list(FILE *out) {
    LIST_FOR_EACH (Context, context, &contexts)
        if (context->alive || context->retains)
            (void)fputs("context ", out);
}

CUresult device_check(CUdevice device) {
    return device >= 0 && device < sim_device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static Context *new_context(CUdevice device) {
    Context *context = sim_new(sizeof *context);
    context->ordinal = device;
    list_append(&contexts, &context->link);
    return context;
}

/* With no context there is no work, so what follows can be repeated without what came before. */
static void start(Context *context) {
    if (!alive_count++)
        sim_reseed();
    context->alive = true;
    context->id = sim_new_id();
    context->legacy = (Stream){.alive = true,
                               .blocking = true,
                               .id = sim_new_id(),
                               .context = context,
                               .queue = queue_new(context)};
    context->joint = queue_new(context);
}

static void end(Context *context) {
    if (!context->alive)
        return;
    context_wait(context);
    /* Another thread may have ended it during the wait. */
    if (!context->alive)
        return;
    context->alive = false;
    alive_count--;
    streams_end_with(context);
    queue_close(context->legacy.queue);
    queue_close(context->joint);
    memory_end_with(context);
}

static CUresult push(Context *context) {
    if (depth == STACK_DEPTH)
        misuse("contexts are pushed and never popped");
    stack[++depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER();
    *count = sim_device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER();
    *device = ordinal;
    return device_check(ordinal);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER();
    (void)snprintf(name, (size_t)length, "Simulated GPU %d", device);
    return device_check(device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER();
    if (attribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
        *value = sim_has_pools;
    else if (attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ||
             attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)
        *value = sim_has_vmm;
    else if (attribute == CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)
        *value = sim_has_concurrent_managed;
    else if (attribute == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)
        *value = sim_has_host_pointers;
    else if (attribute == CU_DEVICE_ATTRIBUTE_MAX_PITCH)
        *value = INT32_MAX;
    else
        *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0 : 9;
    return device_check(device);
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    ENTER();
    *uuid = (CUuuid){{'s', 'i', 'm', (char)device}};
    return device_check(device);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    ENTER();
    *can = sim_has_peers && device != peer;
    TRY(device_check(device));
    return device_check(peer);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    ENTER();
    *bytes = sim_capacity;
    return device_check(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    ENTER();
    TRY(device_check(device));
    if (!primaries[device])
        primaries[device] = new_context(device);
    Context *context = primaries[device];
    context->primary = true;
    TRY(context->sticky);
    if (!context->alive)
        start(context);
    context->retains++;
    *out = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER();
    if (!primaries[device] || !primaries[device]->retains)
        misuse("a primary context was released more often than retained");
    if (--primaries[device]->retains == 0)
        end(primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    ENTER();
    if (primaries[device])
        end(primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER();
    *flags = 0;
    *active = primaries[device] && primaries[device]->alive;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext *out, unsigned flags, CUdevice device) {
    ENTER();
    (void)flags;
    TRY(device_check(device));
    *out = new_context(device);
    start(*out);
    return push(*out);
}

CUresult cuCtxDestroy(CUcontext context) {
    ENTER();
    if (!context->alive || context->primary)
        misuse("a dead or primary context was destroyed");
    end(context);
    list_move(&contexts, &dead_contexts, &context->link);
    if (stack[depth] == context)
        depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    ENTER();
    *id = context->id;
    return context->alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuCtxGetCurrent(CUcontext *out) {
    ENTER();
    *out = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER();
    if (depth)
        depth--;
    return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER();
    return context ? push(context) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuCtxPopCurrent(CUcontext *out) {
    ENTER();
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    *out = stack[depth--];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER();
    Context *context;
    TRY(context_current(&context));
    *device = context->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER();
    Context *context;
    TRY(context_current(&context));
    if (captures_spoil(context, false))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    CUresult result = context_wait(context);
    pools_notice((Point){0});
    memory_seen();
    return result;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
    ENTER();
    TRY(context_usable(context));
    if (event->context != context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (captures_spoil(context, false))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    event->point = queue_join_all(context);
    event->capture_id = 0;
    return CUDA_SUCCESS;
}
