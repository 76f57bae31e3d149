// What the parts of the allocator share. TORCH_MINOR is the 11 of PyTorch 2.11.
#pragma once

#include "hooks.h"

#include <c10/cuda/CUDACachingAllocator.h>

#include <vector>

namespace cupool {

using c10::DeviceIndex;
using c10::MempoolId_t;
using namespace c10::cuda::CUDACachingAllocator;

using Context = std::shared_ptr<c10::GatheredContext>;

inline constexpr MempoolId_t no_pool{0, 0};

inline void check(cupool_status status) {
    TORCH_CHECK(status == CUPOOL_OK, cupool_last_error());
}

[[noreturn]] inline void refuse(const char *what, const char *remedy) {
    C10_THROW_ERROR(NotImplementedError, c10::str("cupool does not support ", what, "; ", remedy));
}

// PyTorch and cupool both give blocks in whole units of this size.
inline size_t round_up(size_t bytes) {
    constexpr size_t unit = 512;
    return (bytes + unit - 1) / unit * unit;
}

template <typename Struct> Struct sized() {
    Struct made{};
    made.struct_size = sizeof made;
    return made;
}

inline cupool_pool_info info_of(cupool_pool pool) {
    auto info = sized<cupool_pool_info>();
    check(cupool_pool_get_info(pool, &info));
    return info;
}

inline cupool_pool_stats stats_of(cupool_pool pool) {
    auto stats = sized<cupool_pool_stats>();
    check(cupool_pool_get_stats(pool, &stats));
    return stats;
}

// Calls one of cupool's listing functions until the array is long enough.
template <typename Item>
std::vector<Item> list(cupool_status (*function)(cupool_pool, Item *, uint64_t, uint64_t *),
                       cupool_pool pool) {
    std::vector<Item> items;
    uint64_t count = 256;
    do {
        items.assign(count + count / 8, sized<Item>());
        check(function(pool, items.data(), items.size(), &count));
    } while (count > items.size());
    items.resize(count);
    return items;
}

// A block that PyTorch holds.
struct Block {
    void *ptr;
    size_t bytes;
    DeviceIndex device;
    cudaStream_t stream;
    MempoolId_t owner;
    cupool_pool pool;       // or 0 if its MemPool has another allocator
    Context context;        // its traceback, while a history is recorded
    cupool_buffer sent = 0; // the buffer that owns it, once it is sent to another process
};

} // namespace cupool
