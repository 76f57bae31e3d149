// PyTorch's private pools, which its graphs and its MemPools allocate from.
#pragma once

#include "common.h"

#include <map>
#include <set>

namespace cupool {

// Each private pool is one of cupool's graph heaps. That of cupool.torch.mem_pool is also a region:
// it stands for a pool of cupool's, and needs its heap only in a capture.
class PrivatePools {
    using Key = std::pair<DeviceIndex, MempoolId_t>;

    struct Entry {
        int use_count = 0;
        cupool_graph_heap heap = 0;
        cupool_pool region = 0;
        std::set<size_t> addresses; // that its heap has given, which tell its segments
    };

    std::map<Key, Entry> entries;
    std::vector<std::pair<Key, std::function<bool(cudaStream_t)>>> filters;
    std::atomic<bool> any_filter{false};

  public:
    struct Route {
        MempoolId_t owner = no_pool;
        cupool_graph_heap heap = 0;
        cupool_pool region = 0;
    };

    // This alone may be called with no lock, to skip route_for.
    bool may_route() const {
        return any_filter;
    }

    void add_use(DeviceIndex device, MempoolId_t id) {
        Entry &entry = entries[{device, id}];
        if (!entry.heap)
            check(cupool_graph_heap_create(0, &entry.heap));
        entry.use_count++;
    }

    // Returns a handle that the caller must release once it holds no lock, or 0.
    cupool_graph_heap drop_use(DeviceIndex device, MempoolId_t id) {
        auto found = entries.find({device, id});
        TORCH_CHECK(found != entries.end(), "cupool has no private pool of that id to release");
        if (--found->second.use_count)
            return 0;
        cupool_graph_heap heap = found->second.heap;
        entries.erase(found);
        return heap;
    }

    int use_count(DeviceIndex device, MempoolId_t id) const {
        auto found = entries.find({device, id});
        return found == entries.end() ? 0 : found->second.use_count;
    }

    void set_region(DeviceIndex device, MempoolId_t id, cupool_pool pool) {
        entries.at({device, id}).region = pool;
    }

    void begin(DeviceIndex device, MempoolId_t id, std::function<bool(cudaStream_t)> filter) {
        add_use(device, id);
        filters.emplace_back(Key{device, id}, std::move(filter));
        any_filter = true;
    }

    void end(DeviceIndex device, MempoolId_t id) {
        auto found = std::find_if(filters.rbegin(), filters.rend(), [&](const auto &each) {
            return each.first == Key{device, id};
        });
        TORCH_CHECK(found != filters.rend(), "nothing is being allocated to that private pool");
        filters.erase(std::next(found).base());
        any_filter = !filters.empty();
    }

    Route route_to(DeviceIndex device, MempoolId_t id) const {
        auto found = entries.find({device, id});
        return found == entries.end() ? Route{}
                                      : Route{id, found->second.heap, found->second.region};
    }

    // The innermost pool that wants the stream's allocations. A capture that failed may leave a
    // filter behind its pool, and that is skipped.
    Route route_for(DeviceIndex device, cudaStream_t stream) const {
        for (auto each = filters.rbegin(); each != filters.rend(); ++each) {
            const auto &[key, wants] = *each;
            if (key.first == device && entries.count(key) && wants(stream))
                return route_to(device, key.second);
        }
        return {};
    }

    void note(const Block &block) {
        auto found = entries.find({block.device, block.owner});
        if (found != entries.end() && !found->second.region)
            found->second.addresses.insert(reinterpret_cast<size_t>(block.ptr));
    }

    MempoolId_t owner_of(const SegmentInfo &segment, cupool_pool pool) const {
        for (const auto &[key, entry] : entries) {
            auto address = entry.addresses.lower_bound(segment.address);
            if (entry.region == pool || (address != entry.addresses.end() &&
                                         *address < segment.address + segment.total_size))
                return key.second;
        }
        return no_pool;
    }
};

} // namespace cupool
