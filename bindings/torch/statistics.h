// One GPU's statistics, in the form of torch.cuda.memory_stats.
#pragma once

#include "common.h"

namespace cupool {

class Statistics {
    using Stat = c10::CachingAllocator::Stat;
    using StatArray = c10::CachingAllocator::StatArray;
    enum { ALL, SMALL, LARGE };

    // PyTorch counts a block up to this size as small.
    static constexpr size_t SMALL_BYTES = 1 << 20;

    using Sums = std::array<uint64_t, 3>;

    DeviceStats stats;
    uint64_t retries_before = 0; // the pools' count at the last reset

    template <typename Function> void for_each_stat(Function function) {
        for (StatArray *array :
             {&stats.allocation, &stats.segment, &stats.active, &stats.inactive_split,
              &stats.allocated_bytes, &stats.reserved_bytes, &stats.active_bytes,
              &stats.inactive_split_bytes, &stats.requested_bytes})
            for (Stat &stat : *array)
                function(stat);
    }

    static void add(Sums &sums, const cupool_segment_info &segment, uint64_t amount) {
        sums[ALL] += amount;
        sums[segment.flags & CUPOOL_SEGMENT_SMALL ? SMALL : LARGE] += amount;
    }

    static void move_to(StatArray &array, const Sums &now) {
        for (size_t i : {ALL, SMALL, LARGE}) {
            int64_t change = static_cast<int64_t>(now[i]) - array[i].current;
            array[i].increase(std::max<int64_t>(change, 0));
            array[i].decrease(std::max<int64_t>(-change, 0));
        }
    }

    // To PyTorch a freed block is still active until its streams have finished with it. cupool
    // calls such a block queued.
    static void set_active(StatArray &active, const StatArray &allocated, const Sums &queued) {
        for (size_t i : {ALL, SMALL, LARGE}) {
            Stat &stat = active[i];
            stat.current = allocated[i].current + static_cast<int64_t>(queued[i]);
            stat.peak = std::max({stat.peak, stat.current, allocated[i].peak});
            stat.allocated = allocated[i].allocated;
            stat.freed = std::max<int64_t>(allocated[i].freed - static_cast<int64_t>(queued[i]), 0);
        }
    }

  public:
    // What the GPU's pools hold at one moment.
    struct Sample {
        Sums segments{}, reserved{}, holes{}, hole_bytes{}, queued{}, queued_bytes{};
        uint64_t peak_reserved = 0, retries = 0;
    };

    static Sample take_sample(const std::vector<cupool_pool> &pools) {
        Sample sample;
        for (cupool_pool pool : pools) {
            uint64_t small_bytes = 0;
            for (const auto &segment : list(cupool_pool_list_segments, pool)) {
                bool split = segment.idle_bytes < segment.bytes;
                add(sample.segments, segment, 1);
                add(sample.holes, segment, split ? segment.idle_blocks : 0);
                add(sample.hole_bytes, segment, split ? segment.idle_bytes : 0);
                add(sample.queued, segment, segment.queued_blocks);
                add(sample.queued_bytes, segment, segment.queued_bytes);
                small_bytes += segment.flags & CUPOOL_SEGMENT_SMALL ? segment.bytes : 0;
            }
            cupool_pool_stats now = stats_of(pool);
            sample.reserved[ALL] += now.reserved_bytes;
            sample.reserved[SMALL] += std::min(small_bytes, now.reserved_bytes);
            sample.peak_reserved += now.peak_reserved_bytes;
            sample.retries += now.retry_count;
        }
        sample.reserved[LARGE] = sample.reserved[ALL] - sample.reserved[SMALL];
        return sample;
    }

    Statistics() {
        stats.max_split_size = -1;
    }

    void count(size_t bytes, bool is_free) {
        size_t rounded = round_up(bytes);
        auto change = is_free ? &Stat::decrease : &Stat::increase;
        for (size_t i : {ALL, rounded <= SMALL_BYTES ? SMALL : LARGE}) {
            (stats.allocation[i].*change)(1);
            (stats.allocated_bytes[i].*change)(rounded);
            (stats.requested_bytes[i].*change)(bytes);
        }
    }

    void count_oom() {
        stats.num_ooms++;
    }
    void count_trim() {
        stats.num_sync_all_streams++;
    }
    size_t allocated_bytes() const {
        return stats.allocated_bytes[ALL].current;
    }

    DeviceStats read(const Sample &sample) {
        move_to(stats.segment, sample.segments);
        move_to(stats.reserved_bytes, sample.reserved);
        move_to(stats.inactive_split, sample.holes);
        move_to(stats.inactive_split_bytes, sample.hole_bytes);
        set_active(stats.active, stats.allocation, sample.queued);
        set_active(stats.active_bytes, stats.allocated_bytes, sample.queued_bytes);
        Stat &reserved = stats.reserved_bytes[ALL];
        reserved.peak = std::max(reserved.peak, static_cast<int64_t>(sample.peak_reserved));
        stats.num_device_alloc = stats.segment[ALL].allocated;
        stats.num_device_free = stats.segment[ALL].freed;
        stats.num_alloc_retries = static_cast<int64_t>(sample.retries - retries_before);
        return stats;
    }

    void reset_peaks(const Sample &sample) {
        read(sample);
        for_each_stat([](Stat &stat) { stat.reset_peak(); });
    }

    void reset_totals(const Sample &sample) {
        read(sample);
        for_each_stat([](Stat &stat) { stat.reset_accumulated(); });
        stats.num_ooms = stats.num_sync_all_streams = 0;
        retries_before = sample.retries;
    }
};

} // namespace cupool
