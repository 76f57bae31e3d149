// PyTorch's allocators and copies, called from C++. It is built where PyTorch is installed.
extern "C" {
#include "contender.h"
}

#include <ATen/Context.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

cudaStream_t stream;

void open_pool() {
    allocator::init(1);
    allocator::resetPeakStats(0);
}

DEFINE_REPLAY(replay,
              *slot = reinterpret_cast<uint64_t>(allocator::raw_alloc_with_stream(step->bytes,
                                                                                  stream)),
              allocator::raw_delete(reinterpret_cast<void *>(*slot)))

uint64_t peak_reserved() {
    return static_cast<uint64_t>(allocator::getDeviceStats(0).reserved_bytes[0].peak);
}

void close_pool() {
    allocator::emptyCache();
}

void open_expandable() {
    open_pool();
    allocator::setAllocatorSettings("expandable_segments:True");
}

void close_expandable() {
    close_pool();
    allocator::setAllocatorSettings("expandable_segments:False");
}

at::HostAllocator *host_allocator;
at::DataPtr pinned_block;

void open_pinned() {
    at::globalContext().lazyInitDevice(at::kCUDA);
    host_allocator = at::getHostAllocator(at::kCUDA);
}

// It holds one block at a time.
DEFINE_REPLAY(replay_pinned,
              *slot = reinterpret_cast<uint64_t>(
                  (pinned_block = host_allocator->allocate(step->bytes)).get()),
              pinned_block.clear())

void close_pinned() {
    host_allocator->empty_cache();
}

at::Tensor tensor_at(uint64_t address, bool on_gpu, uint64_t bytes) {
    return at::from_blob(reinterpret_cast<void *>(address), {static_cast<int64_t>(bytes)},
                         at::TensorOptions(at::kByte).device(on_gpu ? at::Device(at::kCUDA, 0)
                                                                    : at::Device(at::kCPU)));
}

void copy(uint64_t dst, bool to_gpu, uint64_t src, bool from_gpu, uint64_t bytes, int times,
          void (*between)()) {
    c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromExternal(stream, 0));
    at::Tensor to = tensor_at(dst, to_gpu, bytes);
    at::Tensor from = tensor_at(src, from_gpu, bytes);
    for (int i = 0; i < times; i++) {
        to.copy_(from, true);
        between();
    }
}

} // namespace

extern "C" const Torch *torch_contender(void *native_stream) {
    static const Contender device = {"PyTorch", open_pool, replay, peak_reserved, close_pool};
    static const Contender expandable = {"PyTorch expandable", open_expandable, replay,
                                         peak_reserved, close_expandable};
    static const Contender pinned = {"PyTorch", open_pinned, replay_pinned, nullptr, close_pinned};
    static const Torch torch = {&device, &expandable, &pinned, copy};
    stream = static_cast<cudaStream_t>(native_stream);
    return &torch;
}
