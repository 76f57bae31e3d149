// Tells PyTorch's own lasting state from a program's tensors. PyTorch allocates that state at its
// first use, from whichever pool is current, and all later work depends on it. So it must stay out
// of a region, which may be paused. PyTorch does not say what an allocation is for, and only the
// call stack shows it.
#pragma once

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <mutex>
#include <set>
#include <string_view>
#include <unordered_map>

namespace cupool {

class OwnState {
    // Parts of the exported names of the functions that allocate cuBLAS's workspaces, the random
    // generator's state for graphs, and cuDNN's state for dropout.
    static constexpr std::array<std::string_view, 5> makers = {
        "getCurrentCUDABlasHandle", "getCUDABlasLtWorkspace", "_ZN2at4cuda9CUDAGraph",
        "_ZN2at17CUDAGeneratorImpl", "_cudnn_init_dropout_state"};
    // A tensor is allocated about 15 calls below the function that asks for it.
    static constexpr int max_frames = 24;
    static constexpr size_t max_ordinary = 1 << 14;

    // It is never held across a call of the dynamic loader, which has a lock of its own.
    std::mutex mutex;
    std::unordered_map<void *, bool> is_maker;    // by return address
    std::set<std::pair<void *, size_t>> ordinary; // callers and sizes that were not for such state

    bool lies_in_maker(void *address) {
        std::unique_lock lock(mutex);
        if (auto known = is_maker.find(address); known != is_maker.end())
            return known->second;
        lock.unlock();
        Dl_info info{};
        std::string_view name = dladdr(address, &info) && info.dli_sname ? info.dli_sname : "";
        lock.lock();
        return is_maker[address] = std::any_of(makers.begin(), makers.end(), [&](auto part) {
                   return name.find(part) != std::string_view::npos;
               });
    }

  public:
    // Whether the allocation under way is for such state. Walking the stack takes microseconds, so
    // a caller and size that were once found ordinary are not looked at again. That is safe because
    // a workspace has a caller of its own, and the state for dropout a size of its own. The
    // generator's state looks like any tensor of one int64, so for that size every call walks.
    bool is_being_allocated(void *caller, size_t bytes) {
        std::unique_lock lock(mutex);
        if (bytes != sizeof(int64_t) && ordinary.count({caller, bytes}))
            return false;
        lock.unlock();
        std::array<void *, max_frames> frames{};
        int count = backtrace(frames.data(), max_frames);
        if (std::any_of(frames.begin(), frames.begin() + count,
                        [this](void *address) { return lies_in_maker(address); }))
            return true;
        lock.lock();
        if (ordinary.size() == max_ordinary)
            ordinary.clear();
        ordinary.emplace(caller, bytes);
        return false;
    }
};

} // namespace cupool
