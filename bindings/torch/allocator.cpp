// PyTorch's CUDA allocator over cupool. It translates calls and keeps PyTorch's own books, and
// leaves every decision about memory to the library. Python compiles it for the user's PyTorch, and
// CuPool.TorchSharp holds it already built.
#include "history.h"
#include "own_state.h"
#include "private_pools.h"
#include "sharing.h"
#include "statistics.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/GPUTrace.h>
#include <c10/util/flat_hash_map.h>

#include <cstdlib>
#include <mutex>
#include <string_view>

namespace cupool {
namespace {

using c10::cuda::CUDAStream;
using Route = PrivatePools::Route;

void delete_block(void *ptr);

// The pool that takes the main one's place on this thread, within cupool.torch.region; or 0.
thread_local std::array<cupool_pool, MAX_DEVICES> thread_regions;

cupool_pool main_pool(DeviceIndex device) {
    cupool_pool pool = cupool_torch_pool(device);
    TORCH_CHECK(pool, "cupool could not open a pool on GPU ", int{device}, ": ",
                cupool_last_error());
    return pool;
}

// Makes a call that takes the handle of a GPU, and checks its status.
template <typename Function> void with_device(DeviceIndex device, Function call) {
    cupool_device handle = 0;
    check(cupool_get_device(main_pool(device), &handle));
    cupool_status status = call(handle);
    cupool_release(handle);
    check(status);
}

DeviceIndex current_device() {
    DeviceIndex device = 0;
    C10_CUDA_CHECK(c10::cuda::GetDevice(&device));
    return device;
}

// PyTorch never destroys a stream of its own, so it is wrapped with CUPOOL_STREAM_OUTLIVES_POOL,
// and cupool can wait for it in place of the whole context. An external stream may be destroyed.
cupool_stream wrap(cupool_pool pool, CUDAStream stream) {
    bool external = stream == c10::cuda::getStreamFromExternal(stream, stream.device_index());
    cupool_stream handle = 0;
    check(cupool_torch_stream(pool, stream.stream(),
                              external ? CUPOOL_STREAM_KEEP_PROMISE : CUPOOL_STREAM_OUTLIVES_POOL,
                              &handle));
    return handle;
}

cupool_stream current_stream(DeviceIndex device) {
    return wrap(main_pool(device), c10::cuda::getCurrentCUDAStream(device));
}

bool is_capturing(CUDAStream stream) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
    return status != cudaStreamCaptureStatusNone;
}

// PyTorch reads the older name only if the newer one is unset. It takes 1, y, yes, t and true for
// on, in any case, and rejects any value that is not one of these or their opposites.
bool nccl_registers_all_tensors() {
    const char *value = std::getenv("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK");
    if (!value)
        value = std::getenv("NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK");
    return value && std::string_view(value).find_first_of("1yYtT") == 0;
}

[[noreturn]] void refuse_trackers() {
    refuse("registering its own memory with NCCL",
           "unset TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK, and register only a MemPool that "
           "has NCCL's allocator");
}

// The live blocks of a private pool, as torch.compile's graphs save and restore them.
struct Checkpoint : AllocatorState {
    MempoolId_t owner;
    std::vector<Block> blocks;
};

class Allocator final : public CUDAAllocator {
    struct Gpu {
        Statistics statistics;
        std::vector<cupool_pool> pools;   // that PyTorch has used there
        MempoolId_t last_ended = no_pool; // of the private pools that had memory
        double fraction = 1;
        // While the fraction is below 1, the main pool's max_reserved_bytes from before.
        uint64_t own_cap = 0;
    };

    // The mutex guards the members from gpus to observers. cupool may run a garbage collector,
    // which frees tensors, so it is never held across a call that allocates, frees or trims.
    std::mutex mutex;
    using Guard = std::lock_guard<std::mutex>;
    std::array<Gpu, MAX_DEVICES> gpus;
    ska::flat_hash_map<void *, Block> blocks;
    PrivatePools private_pools;
    History history;
    std::vector<OutOfMemoryObserver> observers;
    std::atomic<DeviceIndex> device_count{0};
    std::atomic<bool> has_trackers{false};

    OwnState own_state;
    // PyTorch's own allocator serves each foreign pool: a MemPool that has another allocator.
    CUDAAllocator *const replaced;
    std::once_flag replaced_starts;
    std::atomic<bool> replaced_has_started{false};

    CUDAAllocator &pytorchs() {
        std::call_once(replaced_starts, [this] { replaced->init(device_count); });
        replaced_has_started = true;
        return *replaced;
    }

    bool is_foreign(DeviceIndex device, MempoolId_t id) {
        Guard guard(mutex);
        return private_pools.route_to(device, id).is_foreign;
    }

    Gpu &gpu(DeviceIndex device) {
        TORCH_CHECK(device >= 0 && device < device_count, "PyTorch has not started GPU ",
                    int{device}, "; check the index, and call torch.cuda.init first");
        return gpus[device];
    }

    void note_pool(DeviceIndex device, cupool_pool pool) {
        std::vector<cupool_pool> &pools = gpus[device].pools;
        if (std::find(pools.begin(), pools.end(), pool) == pools.end())
            pools.push_back(pool);
    }

    std::vector<cupool_pool> pools_on(DeviceIndex device) {
        Guard guard(mutex);
        return gpu(device).pools;
    }

    size_t reserved_on(DeviceIndex device) {
        size_t bytes = 0;
        for (cupool_pool pool : pools_on(device))
            bytes += stats_of(pool).reserved_bytes;
        return bytes;
    }

    // Tells PyTorch's sanitizer and profiler of an allocation if sign is 1, or a free if it is -1.
    void announce(const Block &block, int sign, size_t allocated) {
        auto address = reinterpret_cast<uintptr_t>(block.ptr);
        if (const c10::impl::PyInterpreter *tracer = c10::impl::GPUTrace::get_trace()) {
            if (sign > 0)
                (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, address);
            else
                (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
        }
        if (c10::memoryProfilingEnabled())
            c10::reportMemoryUsageToProfiler(
                block.ptr, sign * static_cast<int64_t>(round_up(block.bytes)), allocated,
                reserved_on(block.device), c10::Device(c10::kCUDA, block.device));
    }

    [[noreturn]] void throw_out_of_memory(Block block) {
        std::string message = cupool_last_error();
        auto [free_bytes, total_bytes] = memory_of(block.device);
        block.ptr = reinterpret_cast<void *>(free_bytes); // PyTorch's traces put it there too
        std::unique_lock lock(mutex);
        Statistics &statistics = gpus[block.device].statistics;
        statistics.count_oom();
        history.add(TraceEntry::OOM, "oom", block, block.context);
        size_t allocated = statistics.allocated_bytes();
        std::vector<OutOfMemoryObserver> to_call = observers;
        lock.unlock();
        c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(block.bytes), allocated,
                                         reserved_on(block.device),
                                         c10::Device(c10::kCUDA, block.device));
        for (const OutOfMemoryObserver &observer : to_call)
            observer(block.device, block.bytes, total_bytes, free_bytes);
        C10_THROW_ERROR(OutOfMemoryError, "CUDA out of memory. " + message);
    }

    static std::pair<size_t, size_t> memory_of(DeviceIndex device) {
        uint64_t free_bytes = 0;
        uint64_t total_bytes = 0;
        with_device(device, [&](cupool_device handle) {
            return cupool_device_get_memory(handle, &free_bytes, &total_bytes);
        });
        return {free_bytes, total_bytes};
    }

    void *alloc_in_pool(const Block &block, cupool_graph_heap heap, CUDAStream stream) {
        cupool_ptr ptr = 0;
        auto attempt = [&] {
            return cupool_torch_alloc(block.pool, block.bytes, wrap(block.pool, stream), heap,
                                      reinterpret_cast<cupool_ptr>(block.ptr), &ptr);
        };
        cupool_status status = attempt();
        if (status == CUPOOL_ERROR_OUT_OF_MEMORY && collect_sent_tensors())
            status = attempt();
        if (status == CUPOOL_ERROR_OUT_OF_MEMORY)
            throw_out_of_memory(block);
        check(status);
        return reinterpret_cast<void *>(ptr);
    }

    void *alloc_foreign(const Block &block) {
        try {
            return pytorchs().raw_alloc_with_stream(block.bytes, block.stream);
        } catch (const c10::OutOfMemoryError &) {
            emptyCache(no_pool);
            return pytorchs().raw_alloc_with_stream(block.bytes, block.stream);
        }
    }

    // Allocates the block that is described, at its address if it has one.
    void *alloc_by(const Route &route, Block block, CUDAStream stream) {
        cupool_graph_heap heap = route.region && !is_capturing(stream) ? 0 : route.heap;
        block.context = history.gather(RecordContext::STATE);
        block.ptr = block.pool ? alloc_in_pool(block, heap, stream) : alloc_foreign(block);

        std::unique_lock lock(mutex);
        Statistics &statistics = gpus[block.device].statistics;
        if (block.pool)
            note_pool(block.device, block.pool);
        statistics.count(block.bytes, false);
        blocks[block.ptr] = block;
        if (heap)
            private_pools.note(block);
        history.add(TraceEntry::ALLOC, "alloc", block, block.context);
        size_t allocated = statistics.allocated_bytes();
        lock.unlock();
        announce(block, 1, allocated);
        return block.ptr;
    }

    void *alloc_on(size_t bytes, CUDAStream stream, void *caller = nullptr) {
        TORCH_CHECK_WITH(OutOfMemoryError, bytes < size_t{1} << 60,
                         "CUDA out of memory. No GPU has ", bytes, " bytes; check the size");
        if (!bytes)
            return nullptr;
        DeviceIndex device = stream.device_index();
        Route route;
        if (private_pools.may_route()) {
            Guard guard(mutex);
            route = private_pools.route_for(device, stream);
        }
        cupool_pool pool = route.region ? route.region : thread_regions.at(device);
        if (!pool || own_state.is_being_allocated(caller, bytes))
            pool = main_pool(device);
        return alloc_by(
            route, {nullptr, bytes, device, stream, route.owner, route.is_foreign ? 0 : pool, {}},
            stream);
    }

    std::vector<Block> blocks_of(DeviceIndex device, MempoolId_t owner) {
        std::vector<Block> found;
        Guard guard(mutex);
        for (const auto &[ptr, block] : blocks)
            if (block.device == device && block.owner == owner)
                found.push_back(block);
        return found;
    }

    // Gives back the memory of a MemPool that has ended. It runs in a destructor, so it cannot
    // throw.
    void trim_after(DeviceIndex device, MempoolId_t id) {
        std::unique_lock lock(mutex);
        cupool_pool region = private_pools.region_of(device, id);
        bool had_blocks = gpus[device].last_ended == id;
        lock.unlock();
        if (region || had_blocks)
            cupool_pool_trim(region ? region : cupool_torch_pool(device), 0);
    }

    // Handles the cases of recordStream that need no mark: a block's own stream, and a block of a
    // foreign pool. Returns false for the rest.
    bool record_without_cupool(void *ptr, CUDAStream stream) {
        std::unique_lock lock(mutex);
        auto found = blocks.find(ptr);
        if (found == blocks.end())
            return false;
        const Block &block = found->second;
        if (block.pool)
            return block.stream == stream.stream() && block.device == stream.device_index();
        c10::Device device(c10::kCUDA, block.device);
        lock.unlock();
        // PyTorch's allocator knows its blocks by their deleter, which a null context never calls.
        pytorchs().recordStream({ptr, nullptr, pytorchs().raw_deleter(), device}, stream);
        return true;
    }

    // cupool sends only buffers, so the first send wraps the raw block in a buffer that owns it.
    // That is in shareIpcHandle, where PyTorch holds the GIL, so no two threads do it at once.
    cupool_buffer buffer_to_send(void *base) {
        std::unique_lock lock(mutex);
        auto found = blocks.find(base);
        TORCH_CHECK(found != blocks.end(), "PyTorch did not allocate its memory; send a clone");
        Block block = found->second;
        lock.unlock();
        if (!block.sent) {
            check(cupool_buffer_wrap(reinterpret_cast<cupool_ptr>(base), block.bytes,
                                     current_stream(block.device), CUPOOL_OWNED, &block.sent));
            lock.lock();
            blocks.at(base).sent = block.sent;
        }
        return block.sent;
    }

    static c10::DataPtr own(void *ptr, DeviceIndex device) {
        return {ptr, ptr, delete_block, c10::Device(c10::kCUDA, device)};
    }

  public:
    explicit Allocator(CUDAAllocator *replaced) : replaced(replaced) {
    }

    void set_region(DeviceIndex device, MempoolId_t id, cupool_pool pool) {
        Guard guard(mutex);
        private_pools.set_region(device, id, pool);
    }

    std::string name() override {
        return "cupool";
    }
    void init(int count) override {
        device_count = static_cast<DeviceIndex>(std::min(count, MAX_DEVICES));
    }
    bool initialized() override {
        return device_count > 0;
    }

    // ---- Blocks ----

    c10::DataPtr allocate(size_t bytes) override {
        DeviceIndex device = current_device();
        void *caller = __builtin_return_address(0);
        return own(alloc_on(bytes, c10::cuda::getCurrentCUDAStream(device), caller), device);
    }

    void *raw_alloc(size_t bytes) override {
        return alloc_on(bytes, c10::cuda::getCurrentCUDAStream(current_device()));
    }

    void *raw_alloc_with_stream(size_t bytes, cudaStream_t native) override {
        CUDAStream current = c10::cuda::getCurrentCUDAStream(current_device());
        return alloc_on(bytes, native == current.stream() ? current
                                                          : c10::cuda::getStreamFromExternal(
                                                                native, current.device_index()));
    }

    c10::DeleterFnPtr raw_deleter() const override {
        return delete_block;
    }

    void raw_delete(void *ptr) override {
        if (!ptr)
            return;
        Context context = history.gather(RecordContext::ALL);
        std::unique_lock lock(mutex);
        auto found = blocks.find(ptr);
        TORCH_CHECK(found != blocks.end(), "invalid device pointer: ", ptr);
        Block block = std::move(found->second);
        blocks.erase(found);
        Statistics &statistics = gpus[block.device].statistics;
        statistics.count(block.bytes, true);
        history.add(TraceEntry::FREE_REQUESTED, "free_requested", block,
                    context ? context : block.context);
        history.add(TraceEntry::FREE_COMPLETED, "free_completed", block,
                    context ? context : block.context);
        size_t allocated = statistics.allocated_bytes();
        lock.unlock();
        announce(block, -1, allocated);
        if (!block.sent && !block.pool) {
            pytorchs().raw_delete(ptr);
            return;
        }
        cupool_torch_note_free();
        if (block.sent)
            cupool_release(block.sent);
        else
            cupool_free(reinterpret_cast<cupool_ptr>(ptr), 0);
    }

    // A tensor from DLPack may lie in a block of cupool's that this allocator never gave out, so an
    // unknown address is marked too. If cupool does not know it either, it needs no mark.
    using CUDAAllocator::recordStream;
    void recordStream(const c10::DataPtr &data, CUDAStream stream) override {
        if (record_without_cupool(data.get(), stream))
            return;
        cupool_status status = cupool_pointer_mark_used_ex(
            reinterpret_cast<cupool_ptr>(data.get()),
            wrap(main_pool(stream.device_index()), stream), CUPOOL_MARK_ORDERED);
        check(status == CUPOOL_ERROR_INVALID_POINTER ? CUPOOL_OK : status);
    }

    void *getBaseAllocation(void *ptr, size_t *size) override {
        auto info = sized<cupool_pointer_info>();
        check(cupool_pointer_get_info(reinterpret_cast<cupool_ptr>(ptr), &info));
        if (size)
            *size = info.bytes;
        return reinterpret_cast<void *>(info.base);
    }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        C10_CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice));
    }

    // ---- Several GPUs ----

    // cudaDeviceEnablePeerAccess does not cover pools, but the binding grants each GPU access to
    // the other's pool when it opens both. The call is still needed for tensors in other memory.
    void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override {
        main_pool(device);
        main_pool(peer);
        c10::DeviceGuard guard(c10::Device(c10::kCUDA, device));
        cudaError_t result = cudaDeviceEnablePeerAccess(peer, 0);
        if (result == cudaErrorPeerAccessAlreadyEnabled)
            (void)cudaGetLastError();
        else
            C10_CUDA_CHECK(result);
    }

    // If the GPUs have no access to each other's pools, only cudaMemcpyPeerAsync can copy.
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device,
                            size_t bytes, cudaStream_t stream, bool has_access) override {
        return has_access || to_device == from_device
                   ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
                   : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
    }

    // ---- Other processes ----

    // multiprocessing.Queue pickles on a thread of its own, where an exception would leave the
    // receiver waiting for ever. So the error's text is sent as the handle, and the receiver raises
    // it.
    ShareableHandle shareIpcHandle(void *ptr) override {
        try {
            void *base = getBaseAllocation(ptr, nullptr);
            return {static_cast<char *>(ptr) - static_cast<char *>(base),
                    handle_of(buffer_to_send(base))};
        } catch (const c10::Error &error) {
            return {0, handle_of_refusal(error.what_without_backtrace())};
        }
    }

    std::string send_tied(void *ptr, DeviceIndex device, int channel) {
        try {
            return tied_handle_of(buffer_to_send(getBaseAllocation(ptr, nullptr)),
                                  current_stream(device), channel);
        } catch (const c10::Error &error) {
            return handle_of_refusal(error.what_without_backtrace());
        }
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
        return receive(handle, [device = current_device()] { return current_stream(device); });
    }

    // ---- Room ----

    void emptyCache(MempoolId_t id) override {
        if (replaced_has_started)
            pytorchs().emptyCache(id);
        for (DeviceIndex device = 0; device < device_count; device++) {
            if (id != no_pool) {
                trim_after(device, id);
                continue;
            }
            for (cupool_pool pool : pools_on(device))
                check(cupool_pool_trim(pool, 0));
            Guard guard(mutex);
            gpus[device].statistics.count_trim();
        }
    }

    // cuDNN asks how large a workspace it could have.
    void cacheInfo(DeviceIndex device, size_t *largest) override {
        cupool_pool pool = main_pool(device);
        cupool_pool_info info = info_of(pool);
        cupool_pool_stats stats = stats_of(pool);
        uint64_t room = std::min<uint64_t>(memory_of(device).first + stats.reserved_bytes,
                                           info.max_reserved_bytes);
        for (const auto &segment : list(cupool_pool_list_segments, pool))
            if ((segment.flags & CUPOOL_SEGMENT_GRAPH) || segment.idle_bytes < segment.bytes)
                room -= std::min(room, segment.bytes);
        room = std::min(room, info.limit_bytes - std::min(info.limit_bytes, stats.live_bytes));
        *largest = std::max<size_t>(*largest, room);
    }

    double getMemoryFraction(DeviceIndex device) override {
        Guard guard(mutex);
        return gpu(device).fraction;
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override {
        TORCH_CHECK(fraction >= 0 && fraction <= 1, "the fraction is ", fraction, "; pass 0 to 1");
        cupool_pool pool = main_pool(device);
        cupool_pool_info info = info_of(pool);
        auto share =
            static_cast<uint64_t>(fraction * static_cast<double>(memory_of(device).second));
        std::unique_lock lock(mutex);
        Gpu &state = gpu(device);
        if (state.fraction == 1)
            state.own_cap = info.max_reserved_bytes;
        state.fraction = fraction;
        // A cap of 0 would mean none.
        uint64_t cap =
            fraction == 1 ? state.own_cap : std::clamp<uint64_t>(share, 1, state.own_cap);
        lock.unlock();
        auto options = sized<cupool_pool_options>();
        options.flags = info.flags;
        options.release_threshold = info.release_threshold;
        options.max_idle_bytes = info.max_idle_bytes;
        options.max_queued_bytes = info.max_queued_bytes;
        options.limit_bytes = info.limit_bytes;
        options.max_reserved_bytes = cap;
        options.spill_bytes = info.spill_bytes;
        options.headroom_bytes = info.headroom_bytes;
        options.headroom_ppm = static_cast<uint32_t>(info.headroom_ppm);
        check(cupool_pool_configure(pool, &options));
    }

    // ---- Statistics and snapshots ----

    DeviceStats getDeviceStats(DeviceIndex device) override {
        auto sample = Statistics::take_sample(pools_on(device));
        Guard guard(mutex);
        return gpus[device].statistics.read(sample);
    }

    void resetAccumulatedStats(DeviceIndex device) override {
        auto sample = Statistics::take_sample(pools_on(device));
        Guard guard(mutex);
        gpus[device].statistics.reset_totals(sample);
    }

    void resetPeakStats(DeviceIndex device) override {
        for (cupool_pool pool : pools_on(device))
            check(cupool_pool_reset_peaks(pool));
        auto sample = Statistics::take_sample(pools_on(device));
        Guard guard(mutex);
        gpus[device].statistics.reset_peaks(sample);
    }

#if TORCH_MINOR >= 11
    SnapshotInfo snapshot(MempoolId_t id, bool with_traces) override {
#else
    SnapshotInfo snapshot(MempoolId_t id) override {
        bool with_traces = true;
#endif
        SnapshotInfo made{};
        if (replaced_has_started)
            made.segments = pytorchs().snapshot(id).segments;
        size_t foreign_count = made.segments.size();
        for (DeviceIndex device = 0; device < device_count; device++) {
            for (cupool_pool pool : pools_on(device)) {
                std::vector<SegmentInfo> segments = describe_segments(pool);
                Guard guard(mutex);
                for (SegmentInfo &segment : segments) {
                    size_t at = segment.address;
                    for (BlockInfo &block : segment.blocks) {
                        auto found = blocks.find(reinterpret_cast<void *>(at));
                        if (found != blocks.end() && block.allocated)
                            block.context_when_allocated = found->second.context;
                        at += block.size;
                    }
                    segment.owner_private_pool_id = private_pools.owner_of(segment, pool, id);
                    if (id == no_pool || id == segment.owner_private_pool_id)
                        made.segments.push_back(std::move(segment));
                }
            }
        }
        // NCCL registers the segments that a snapshot lists, and relies on a tracker to hear when
        // one is freed. cupool's segments send no such event, so they must not be registered.
        if (has_trackers &&
            (id == no_pool ? nccl_registers_all_tensors() : made.segments.size() > foreign_count))
            refuse_trackers();
        made.device_traces.resize(device_count);
        made.config_metadata.max_split_size = SIZE_MAX;
        Guard guard(mutex);
        if (with_traces)
            history.copy_to(made);
        return made;
    }

    bool isHistoryEnabled() override {
        return history.is_enabled();
    }

#if TORCH_MINOR >= 11
    void recordHistory(bool on, CreateContextFn recorder, size_t max_entries, RecordContext when,
                       bool clear, const std::vector<std::string> &skipped) override {
#else
    void recordHistory(bool on, CreateContextFn recorder, size_t max_entries, RecordContext when,
                       bool clear) override {
        std::vector<std::string> skipped;
#endif
        Guard guard(mutex);
        history.configure(on, recorder, max_entries, when, clear, skipped);
    }

    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &pairs) override {
        DeviceIndex device = current_device();
        Guard guard(mutex);
        history.annotate(device, pairs);
    }

    void pushCompileContext(std::string &text) override {
        compile_contexts.push_back(text);
    }

    void popCompileContext() override {
        if (!compile_contexts.empty())
            compile_contexts.pop_back();
    }

#if TORCH_MINOR >= 10
    void setUserMetadata(const std::string &text) override {
        user_metadata = text;
    }
    std::string getUserMetadata() override {
        return user_metadata;
    }
#endif
#if TORCH_MINOR >= 14
    bool supportsUserMetadata() override {
        return true;
    }
#endif

    void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override {
        Guard guard(mutex);
        observers.push_back(std::move(observer));
    }

#if TORCH_MINOR >= 12
    // These observers hear of requests that a setting of PyTorch's own allocator rejects before
    // trying them. cupool has no such setting, so it never calls them.
    void attachOomRejectionObserver(OomRejectionObserver /*observer*/) override {
    }
#endif

    // ---- Private pools ----

#if TORCH_MINOR >= 11
    using PoolAllocator = std::shared_ptr<CUDAAllocator>;
#else
    using PoolAllocator = CUDAAllocator *;
#endif
    void createOrIncrefPool(DeviceIndex device, MempoolId_t id, PoolAllocator other) override {
        bool has_other = other && &*other != this;
        if (has_other || is_foreign(device, id))
            pytorchs().createOrIncrefPool(device, id, other);
        Guard guard(mutex);
        private_pools.add_use(device, id, has_other);
    }

    // PyTorch calls this before each capture, and also on entering use_mem_pool. The two cannot be
    // told apart, so both announce a capture.
    void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                             std::function<bool(cudaStream_t)> filter) override {
        if (is_foreign(device, id))
            pytorchs().beginAllocateToPool(device, id, filter);
        cupool_announcement announcement = 0;
        with_device(device, [&](cupool_device handle) {
            return cupool_device_announce_capture(handle, &announcement);
        });
        Guard guard(mutex);
        private_pools.begin(device, id, std::move(filter), announcement);
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
        std::unique_lock lock(mutex);
        cupool_announcement announcement = private_pools.end(device, id);
        lock.unlock();
        cupool_release(announcement);
        if (is_foreign(device, id))
            pytorchs().endAllocateToPool(device, id);
    }

    void releasePool(DeviceIndex device, MempoolId_t id) override {
        if (is_foreign(device, id))
            pytorchs().releasePool(device, id);
        std::unique_lock lock(mutex);
        PrivatePools::Ended ended = private_pools.drop_use(device, id);
        if (ended.had_blocks)
            gpus[device].last_ended = id;
        lock.unlock();
        for (cupool_handle handle : ended.handles)
            cupool_release(handle);
    }

    int getPoolUseCount(DeviceIndex device, MempoolId_t id) override {
        Guard guard(mutex);
        return private_pools.use_count(device, id);
    }

    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                  const std::unordered_set<void *> &expected) override {
        std::unordered_set<void *> live;
        for (const Block &block : blocks_of(device, id))
            live.insert(block.ptr);
        return live == expected;
    }

    std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device,
                                                       MempoolId_t id) override {
        auto checkpoint = std::make_shared<Checkpoint>();
        checkpoint->owner = id;
        checkpoint->blocks = blocks_of(device, id);
        return checkpoint;
    }

    CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                           std::shared_ptr<AllocatorState> state) override {
        const auto &checkpoint = dynamic_cast<const Checkpoint &>(*state);
        std::unique_lock lock(mutex);
        Route route = private_pools.route_to(device, checkpoint.owner);
        lock.unlock();
        CheckpointDelta delta;
        for (const Block &block : blocks_of(device, checkpoint.owner)) {
            raw_delete(block.ptr);
            delta.ptrs_freed.push_back(block.ptr);
        }
        for (Block block : checkpoint.blocks) {
            CUDAStream stream = c10::cuda::getStreamFromExternal(block.stream, device);
            block.sent = 0;
            delta.dataptrs_allocd.push_back(own(alloc_by(route, block, stream), device));
        }
        return delta;
    }

    // ---- What is left out ----

#if TORCH_MINOR >= 11
    void setUseOnOOM(DeviceIndex /*device*/, MempoolId_t /*id*/, bool on) override {
#else
    void setUseOnOOM(DeviceIndex /*device*/, MempoolId_t /*id*/) override {
        bool on = true;
#endif
        if (on)
            refuse("a MemPool's use_on_oom",
                   "use cupool.torch.mem_pool, whose pool is trimmed for the others");
    }

#if TORCH_MINOR >= 10
    void setNoSplit(DeviceIndex device, MempoolId_t id) override {
        if (!is_foreign(device, id))
            refuse("no_split in a MemPool that has no allocator",
                   "use cupool.torch.mem_pool with a direct pool");
        pytorchs().setNoSplit(device, id);
    }

    std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex /*device*/) override {
        refuse("listing expandable segments", "use torch.cuda.memory_snapshot");
    }
#endif

    bool isEnabled() const override {
        return true;
    }

    void enable(bool on) override {
        if (!on)
            refuse("turning the cache off while it runs", "set CUPOOL_DIRECT=1 before starting");
    }

    // NCCL attaches a tracker, which hears only of foreign pools. This cannot refuse: it is called
    // in the constructor of NCCL's process group, where an exception aborts the process. NCCL takes
    // a snapshot before it registers any memory, so snapshot refuses instead.
    void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override {
        pytorchs().attachAllocatorTraceTracker(std::move(tracker));
        has_trackers = true;
    }
};

// It is never destroyed, since tensors are freed until the process ends.
Allocator *instance;

void delete_block(void *ptr) {
    instance->raw_delete(ptr);
}

} // namespace
} // namespace cupool

// Makes cupool the allocator, for torch.cuda and for torch.accelerator.
extern "C" C10_EXPORT void cupool_torch_install() {
    cupool::instance = new cupool::Allocator(c10::cuda::CUDACachingAllocator::get());
    c10::cuda::CUDACachingAllocator::allocator = cupool::instance;
    c10::SetAllocator(c10::kCUDA, cupool::instance);
}

// Serves a new MemPool, whose id is (first, second), from a pool. The pool's handle must never be
// released.
extern "C" C10_EXPORT void cupool_torch_set_region(int device, uint64_t first, uint64_t second,
                                                   cupool_pool pool) {
    cupool::instance->set_region(static_cast<c10::DeviceIndex>(device), {first, second}, pool);
}

// Makes a pool this thread's region, or with 0 ends that, and returns the one before. The pool's
// handle must never be released.
extern "C" C10_EXPORT cupool_pool cupool_torch_swap_region(int device, cupool_pool pool) {
    return std::exchange(cupool::thread_regions.at(device), pool);
}

// Sends the block around ptr, which PyTorch has just shared, tied to a channel. It writes the
// handle, or the cause of a refusal, and returns its length.
extern "C" C10_EXPORT size_t cupool_torch_send_tied(void *ptr, int device, int channel,
                                                    char *handle, size_t capacity) {
    return cupool::instance->send_tied(ptr, static_cast<c10::DeviceIndex>(device), channel)
        .copy(handle, capacity);
}
