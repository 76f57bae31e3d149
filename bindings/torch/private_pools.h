// PyTorch's private pools, which its graphs and its MemPools allocate from.
#pragma once

#include "common.h"

#include <map>
#include <set>
#include <thread>
#include <utility>

namespace cupool {

// Each private pool has one of cupool's graph heaps. One that cupool.torch.mem_pool made also has a
// region: the pool of cupool's that serves it. It then uses its heap only in a capture.
class PrivatePools {
    using Key = std::pair<DeviceIndex, MempoolId_t>;

    struct Entry {
        int use_count = 0;
        bool is_foreign = false; // it has another allocator, and its heap stays empty
        cupool_graph_heap heap = 0;
        std::set<size_t> addresses; // of its heap's blocks, by which owner_of finds its segments
    };

    struct Filter {
        Key key;
        std::function<bool(cudaStream_t)> wants;
        std::thread::id thread;
        cupool_announcement announcement;
    };

    std::map<Key, Entry> entries;
    std::map<Key, cupool_pool> regions; // an id outlives its MemPool, so these stay for good
    std::vector<Filter> filters;
    std::atomic<bool> any_filter{false};

  public:
    struct Route {
        MempoolId_t owner = no_pool;
        cupool_graph_heap heap = 0;
        cupool_pool region = 0;
        bool is_foreign = false;
    };

    // This alone may be called with no lock, to skip route_for.
    bool may_route() const {
        return any_filter;
    }

    void add_use(DeviceIndex device, MempoolId_t id, bool is_foreign = false) {
        Entry &entry = entries[{device, id}];
        if (!entry.heap)
            check(cupool_graph_heap_create(0, &entry.heap));
        entry.use_count++;
        entry.is_foreign |= is_foreign;
    }

    struct Ended {
        std::vector<cupool_handle> handles; // for the caller to release, once it holds no lock
        bool had_blocks = false;
    };

    Ended drop_use(DeviceIndex device, MempoolId_t id) {
        auto found = entries.find({device, id});
        TORCH_CHECK(found != entries.end(), "cupool has no private pool of that id to release");
        if (--found->second.use_count)
            return {};
        Ended ended{{found->second.heap}, !found->second.addresses.empty()};
        // A capture that failed may not have ended its filter.
        for (Filter &filter : filters)
            if (filter.key == found->first)
                ended.handles.push_back(std::exchange(filter.announcement, 0));
        entries.erase(found);
        return ended;
    }

    int use_count(DeviceIndex device, MempoolId_t id) const {
        auto found = entries.find({device, id});
        return found == entries.end() ? 0 : found->second.use_count;
    }

    void set_region(DeviceIndex device, MempoolId_t id, cupool_pool pool) {
        regions[{device, id}] = pool;
    }

    cupool_pool region_of(DeviceIndex device, MempoolId_t id) const {
        auto found = regions.find({device, id});
        return found == regions.end() ? 0 : found->second;
    }

    void begin(DeviceIndex device, MempoolId_t id, std::function<bool(cudaStream_t)> filter,
               cupool_announcement announcement) {
        add_use(device, id);
        filters.push_back(
            {{device, id}, std::move(filter), std::this_thread::get_id(), announcement});
        any_filter = true;
    }

    // Several threads may be inside one pool, so each ends its own filter if it has one. This
    // returns its announcement, for the caller to release once it holds no lock.
    cupool_announcement end(DeviceIndex device, MempoolId_t id) {
        auto found = filters.end();
        auto is_mine = [](const Filter &filter) {
            return filter.thread == std::this_thread::get_id();
        };
        for (auto each = filters.begin(); each != filters.end(); ++each)
            if (each->key == Key{device, id} && (found == filters.end() || is_mine(*each)))
                found = each;
        TORCH_CHECK(found != filters.end(), "nothing is being allocated to that private pool");
        cupool_announcement announcement = found->announcement;
        filters.erase(found);
        any_filter = !filters.empty();
        return announcement;
    }

    Route route_to(DeviceIndex device, MempoolId_t id) const {
        auto found = entries.find({device, id});
        if (found == entries.end())
            return {};
        const Entry &entry = found->second;
        return {id, entry.is_foreign ? 0 : entry.heap, region_of(device, id), entry.is_foreign};
    }

    // The innermost pool that wants the stream's allocations. The filter of a capture that failed
    // may outlive its pool, and is then skipped.
    Route route_for(DeviceIndex device, cudaStream_t stream) const {
        for (auto each = filters.rbegin(); each != filters.rend(); ++each)
            if (each->key.first == device && entries.count(each->key) && each->wants(stream))
                return route_to(device, each->key.second);
        return {};
    }

    // Notes a block that came from a private pool's heap.
    void note(const Block &block) {
        auto found = entries.find({block.device, block.owner});
        if (found != entries.end())
            found->second.addresses.insert(reinterpret_cast<size_t>(block.ptr));
    }

    // The private pool that a snapshot shows a segment in. Several MemPools may have the same
    // region, and then the one that the snapshot asks about gets all of its segments.
    MempoolId_t owner_of(const SegmentInfo &segment, cupool_pool pool, MempoolId_t asked) const {
        if (region_of(segment.device, asked) == pool)
            return asked;
        for (const auto &[key, entry] : entries) {
            auto address = entry.addresses.lower_bound(segment.address);
            if (region_of(key.first, key.second) == pool ||
                (address != entry.addresses.end() &&
                 *address < segment.address + segment.total_size))
                return key.second;
        }
        return no_pool;
    }
};

} // namespace cupool
