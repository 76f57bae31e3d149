/* Copies, fills, and moving managed memory. */
#include "sim.h"

static CUresult check_range(const Stream *stream, uint64_t address, uint64_t bytes,
                            bool may_be_pageable, bool by_peer_call) {
    if (is_virtual_address(address))
        return virtual_is_usable(address, bytes, by_peer_call ? -1 : stream->context->ordinal)
                   ? CUDA_SUCCESS
                   : CUDA_ERROR_INVALID_VALUE;
    const Allocation *allocation = allocation_around(address);
    if (!allocation)
        return may_be_pageable && !is_device_address(address) ? CUDA_SUCCESS
                                                              : CUDA_ERROR_INVALID_VALUE;
    if (allocation->kind == MEMORY_POOLED && allocation->ordinal != stream->context->ordinal &&
        !by_peer_call && !allocation->pool->granted[stream->context->ordinal])
        misuse("another device's pool memory was used with no access to it");
    bool usable =
        allocation->live || (stream->capture && stream->capture->id == allocation->capture_id);
    return usable && bytes <= allocation->address + allocation->bytes - address
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
}

static bool is_in_host_memory(uint64_t address) {
    const Allocation *allocation = allocation_around(address);
    return !allocation || allocation->kind >= MEMORY_PINNED;
}

/* Pageable memory too is read and written only when the op runs, as the driver is entitled to. */
static CUresult transfer(CUstream handle, Op op, bool by_peer_call) {
    Context *current;
    Stream *stream;
    TRY(context_current(&current));
    TRY(stream_resolve(handle, &stream));
    if (current != stream->context)
        return CUDA_ERROR_INVALID_CONTEXT;
    TRY(check_range(stream, op.dst, op.bytes, op.kind == OP_COPY, by_peer_call));
    if (op.kind == OP_COPY)
        TRY(check_range(stream, op.src, op.bytes, true, by_peer_call));
    else if (op.dst % op.width)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(stream_submit(stream, op, true));
    bool waits = op.kind == OP_COPY && !stream->capture && is_in_host_memory(op.dst) &&
                 is_in_host_memory(op.src);
    return waits ? point_wait(queue_end(stream->queue)) : CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t bytes, CUstream handle) {
    ENTER();
    return transfer(handle, (Op){.kind = OP_COPY, .dst = dst, .src = src, .bytes = bytes}, false);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream handle) {
    ENTER();
    const CopyEnd2D *ends[] = {&copy->from, &copy->to};
    for (int i = 0; i < 2; i++)
        if (ends[i]->type != CU_MEMORYTYPE_UNIFIED || ends[i]->x || ends[i]->y ||
            ends[i]->pitch < copy->width || ends[i]->pitch > INT32_MAX)
            return CUDA_ERROR_INVALID_VALUE;
    for (size_t row = 0; row < copy->rows; row++)
        TRY(transfer(handle,
                     (Op){.kind = OP_COPY,
                          .dst = copy->to.address + row * copy->to.pitch,
                          .src = copy->from.address + row * copy->from.pitch,
                          .bytes = copy->width},
                     false));
    return CUDA_SUCCESS;
}

static CUresult check_end(uint64_t address, const Context *context) {
    const Allocation *allocation = allocation_around(address);
    TRY(context_usable(context));
    return allocation && allocation->kind < MEMORY_MANAGED &&
                   allocation->ordinal == context->ordinal
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext to, CUdeviceptr src, CUcontext from,
                           size_t bytes, CUstream handle) {
    ENTER();
    TRY(check_end(dst, to));
    TRY(check_end(src, from));
    return transfer(handle, (Op){.kind = OP_COPY, .dst = dst, .src = src, .bytes = bytes}, true);
}

static CUresult set(CUdeviceptr dst, uint32_t value, uint32_t width, size_t count,
                    CUstream handle) {
    return transfer(
        handle,
        (Op){.kind = OP_SET, .dst = dst, .value = value, .width = width, .bytes = count * width},
        false);
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t count, CUstream handle) {
    ENTER();
    return set(dst, value, 1, count, handle);
}

CUresult cuMemsetD16Async(CUdeviceptr dst, unsigned short value, size_t count, CUstream handle) {
    ENTER();
    return set(dst, value, 2, count, handle);
}

CUresult cuMemsetD32Async(CUdeviceptr dst, unsigned value, size_t count, CUstream handle) {
    ENTER();
    return set(dst, value, 4, count, handle);
}

/* ---- Managed memory ---- */

static CUresult find_managed(uint64_t address, uint64_t bytes, CUdevice device, Allocation **out) {
    Context *context;
    TRY(context_current(&context));
    *out = allocation_around(address);
    if (!*out || (*out)->kind != MEMORY_MANAGED || !bytes ||
        address + bytes > (*out)->address + (*out)->bytes)
        return CUDA_ERROR_INVALID_VALUE;
    if (!sim_has_concurrent_managed && device != CU_DEVICE_CPU)
        return CUDA_ERROR_INVALID_DEVICE;
    return device == CU_DEVICE_CPU ? CUDA_SUCCESS : device_check(device);
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, CUdevice device, CUstream handle) {
    ENTER();
    Allocation *allocation;
    Stream *stream;
    TRY(find_managed(address, bytes, device, &allocation));
    TRY(stream_resolve(handle, &stream));
    if (stream->capture)
        return capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    allocation->advice[CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION - 1] = device;
    return stream_submit(stream, (Op){.kind = OP_NOTHING}, true);
}

CUresult cuMemAdvise(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUdevice device) {
    ENTER();
    Allocation *allocation;
    TRY(find_managed(address, bytes, device, &allocation));
    bool set = advice % 2;
    if (advice <= CU_MEM_ADVISE_UNSET_READ_MOSTLY)
        allocation->advice[0] = set;
    else
        allocation->advice[(advice - 1) / 2] = set ? device : CU_DEVICE_INVALID;
    return CUDA_SUCCESS;
}

CUresult cuMemRangeGetAttribute(void *value, size_t value_bytes, CUmem_range_attribute attribute,
                                CUdeviceptr address, size_t bytes) {
    ENTER();
    Allocation *allocation;
    TRY(find_managed(address, bytes, 0, &allocation));
    if (value_bytes != sizeof(int))
        return CUDA_ERROR_INVALID_VALUE;
    *(int *)value = allocation->advice[attribute - 1];
    return CUDA_SUCCESS;
}
