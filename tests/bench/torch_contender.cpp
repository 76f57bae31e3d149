// PyTorch's caching allocator, called from C++. It is built where PyTorch is installed.
extern "C" {
#include "contender.h"
}

#include <c10/cuda/CUDACachingAllocator.h>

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

} // namespace

extern "C" const Contender *torch_contender(void *native_stream) {
    static const Contender contender = {"PyTorch", open_pool, replay, peak_reserved, close_pool};
    stream = static_cast<cudaStream_t>(native_stream);
    return &contender;
}
