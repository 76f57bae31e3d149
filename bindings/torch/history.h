// What torch.cuda.memory._record_memory_history records, and the segments of a snapshot.
#pragma once

#include "common.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>

namespace cupool {

inline thread_local std::string user_metadata;
inline thread_local std::vector<std::string> compile_contexts;

class History {
    using Annotation = decltype(SnapshotInfo::external_annotations)::value_type;

    size_t max_entries = 0;
    std::vector<std::string> skipped;
    std::array<std::deque<TraceEntry>, MAX_DEVICES> traces;
    std::deque<Annotation> annotations;
    std::atomic<bool> enabled{false};
    std::atomic<CreateContextFn> recorder{nullptr};
    std::atomic<RecordContext> detail{RecordContext::NEVER};

    template <typename Entry> void append(std::deque<Entry> &entries, Entry entry) {
        auto now = std::chrono::system_clock::now().time_since_epoch();
        entry.time_.t_ = std::chrono::duration_cast<std::chrono::microseconds>(now).count();
        entries.push_back(std::move(entry));
        while (entries.size() > max_entries)
            entries.pop_front();
    }

  public:
    bool is_enabled() const {
        return enabled;
    }

    void configure(bool on, CreateContextFn new_recorder, size_t entries, RecordContext when,
                   bool clear, const std::vector<std::string> &skip) {
        max_entries = std::max<size_t>(entries, 1);
        skipped = skip;
        recorder = new_recorder;
        detail = on ? when : RecordContext::NEVER;
        enabled = on;
        if (on && !clear)
            return;
        traces.fill({});
        annotations.clear();
    }

    // The caller's traceback, if that much detail is wanted. It takes the GIL, so this is
    // called with no lock held.
    Context gather(RecordContext level) const {
        CreateContextFn function = detail >= level ? recorder.load() : nullptr;
        return function ? function() : nullptr;
    }

    void add(TraceEntry::Action action, const char *name, const Block &block,
             const Context &context) {
        if (!enabled || std::find(skipped.begin(), skipped.end(), name) != skipped.end())
            return;
        TraceEntry entry(action, block.device, reinterpret_cast<size_t>(block.ptr), block.bytes,
                         block.stream, block.owner, 0,
                         detail >= RecordContext::ALLOC ? context : nullptr,
                         compile_contexts.empty() ? "N/A" : compile_contexts.back());
#if TORCH_MINOR >= 10
        entry.user_metadata_ = user_metadata;
#endif
        append(traces[block.device], std::move(entry));
    }

    void annotate(DeviceIndex device,
                  const std::vector<std::pair<std::string, std::string>> &pairs) {
        Annotation entry(device, 0);
        for (const auto &[name, value] : pairs)
            entry.recordUserMetadata(name, value);
        if (enabled)
            append(annotations, std::move(entry));
    }

    void copy_to(SnapshotInfo &snapshot) const {
        for (size_t i = 0; i < snapshot.device_traces.size(); i++)
            snapshot.device_traces[i].assign(traces[i].begin(), traces[i].end());
        snapshot.external_annotations.assign(annotations.begin(), annotations.end());
    }
};

inline void add_hole(SegmentInfo &segment, size_t bytes) {
    if (bytes)
        segment.blocks.emplace_back().size = bytes;
}

// Describes a pool's segments with their live blocks, which may be another library's too.
inline std::vector<SegmentInfo> describe_segments(cupool_pool pool) {
    cupool_pool_info info = info_of(pool);
    std::map<size_t, size_t> live;
    for (const auto &block : list(cupool_pool_list_blocks, pool))
        live[block.base] = block.bytes;

    std::vector<SegmentInfo> segments;
    for (const auto &found : list(cupool_pool_list_segments, pool)) {
        SegmentInfo &segment = segments.emplace_back();
        segment.device = static_cast<DeviceIndex>(info.ordinal);
        segment.address = found.base;
        segment.total_size = found.bytes;
        segment.stream = static_cast<cudaStream_t>(cupool_torch_native_stream(found.stream_id));
        segment.is_large = !(found.flags & CUPOOL_SEGMENT_SMALL);
        segment.is_expandable = info.flags & CUPOOL_POOL_EXPANDABLE;
        size_t at = found.base;
        size_t end = found.base + found.bytes;
        for (auto each = live.lower_bound(at); each != live.end() && each->first < end; ++each) {
            add_hole(segment, each->first - at);
            BlockInfo &block = segment.blocks.emplace_back();
            block.requested_size = each->second;
            block.size = std::min(round_up(each->second), end - each->first);
            block.allocated = block.active = true;
            segment.requested_size += block.requested_size;
            segment.active_size = segment.allocated_size += block.size;
            at = each->first + block.size;
        }
        add_hole(segment, end - at);
    }
    return segments;
}

} // namespace cupool
