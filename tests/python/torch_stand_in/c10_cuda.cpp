// Stands in for PyTorch's CUDA library, on the simulated driver, beside the real headers and
// libc10. It has what cupool's allocator calls, and C functions that call the allocator as PyTorch
// does.
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <cuda.h>
#include <dlfcn.h>

using c10::DeviceIndex;
using c10::cuda::CUDAStream;
namespace caching = c10::cuda::CUDACachingAllocator;

namespace {

DeviceIndex active_gpu;
cudaStream_t active_stream;

template <typename... Arguments> cudaError_t call(const char *name, Arguments... arguments) {
    static void *driver = dlopen(getenv("CUPOOL_DRIVER"), RTLD_NOW);
    return reinterpret_cast<cudaError_t (*)(Arguments...)>(dlsym(driver, name))(arguments...);
}

CUcontext context_of(int device) {
    CUcontext context = nullptr;
    call("cuDevicePrimaryCtxRetain", &context, device);
    return context;
}

template <typename... Arguments> cudaError_t in_context(const char *name, Arguments... arguments) {
    call("cuCtxSetCurrent", context_of(active_gpu));
    return call(name, arguments...);
}

cudaStream_t or_legacy(cudaStream_t stream) {
    return stream ? stream : cudaStreamLegacy;
}

// As in PyTorch, an external stream's id is its address, and the id of a stream of its own is odd.
CUDAStream stream_with(cudaStream_t native, DeviceIndex device, bool own) {
    c10::StreamId id = reinterpret_cast<c10::StreamId>(native) + (own && native);
    return CUDAStream(CUDAStream::UNCHECKED,
                      c10::Stream(c10::Stream::UNSAFE, {c10::kCUDA, device}, id));
}

c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> guard_of_devices;
std::string failure;
std::shared_ptr<caching::AllocatorState> checkpoint;
std::vector<std::shared_ptr<void>> received;
std::vector<void *> in_limbo; // sent and dropped, and freed only when PyTorch is asked to collect

struct Collect : c10::FreeMemoryCallback {
    bool Execute() override {
        std::vector<void *> due = std::exchange(in_limbo, {});
        for (void *ptr : due)
            caching::raw_delete(ptr);
        return !due.empty();
    }
};

} // namespace

namespace c10 {
C10_DEFINE_REGISTRY(FreeCudaMemoryCallbacksRegistry, FreeMemoryCallback)
REGISTER_FREE_MEMORY_CALLBACK("collect", Collect)
} // namespace c10

namespace c10::cuda {

std::atomic<caching::CUDAAllocator *> CUDACachingAllocator::allocator;

cudaError_t GetDevice(DeviceIndex *device) {
    *device = active_gpu;
    return cudaSuccess;
}

cudaStream_t CUDAStream::stream() const {
    return reinterpret_cast<cudaStream_t>(id() & ~1);
}

CUDAStream getCurrentCUDAStream(DeviceIndex device) {
    return stream_with(active_stream, device, true);
}

CUDAStream getStreamFromExternal(cudaStream_t native, DeviceIndex device) {
    return stream_with(native, device, false);
}

#if TORCH_MINOR >= 14
CUDAErrorLogCapture::CUDAErrorLogCapture() = default;

void c10_cuda_check_implementation(int32_t result, const char * /*file*/, const char * /*function*/,
                                   uint32_t /*line*/, bool /*details*/,
                                   CUDAErrorLogCapture * /*log*/) {
#elif TORCH_MINOR >= 10
void c10_cuda_check_implementation(int32_t result, const char * /*file*/, const char * /*function*/,
                                   uint32_t /*line*/, bool /*details*/) {
#else
void c10_cuda_check_implementation(int32_t result, const char * /*file*/, const char * /*function*/,
                                   int /*line*/, bool /*details*/) {
#endif
    TORCH_CHECK(!result, "CUDA error ", result);
}

} // namespace c10::cuda

cudaError_t cudaGetLastError() {
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int /*peerDevice*/, unsigned /*flags*/) {
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    return in_context("cuMemGetInfo", free, total);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus) {
    return in_context("cuStreamIsCapturing", or_legacy(stream), pCaptureStatus);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
    return in_context("cuMemcpyAsync", dst, src, count, or_legacy(stream));
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, cudaMemcpyKind kind) {
    return cudaMemcpyAsync(dst, src, count, kind, nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
                                size_t count, cudaStream_t stream) {
    return in_context("cuMemcpyPeerAsync", dst, context_of(dstDevice), src, context_of(srcDevice),
                      count, or_legacy(stream));
}

// The allocator knows a workspace by this name.
[[gnu::noinline]] void *getCUDABlasLtWorkspace(size_t bytes) {
    return caching::get()->allocate(bytes).release_context();
}

// ---- What the tests call ----

namespace {

uint64_t act(const std::string &verb, uint64_t a, uint64_t b, uint64_t c) {
    auto *ptr = reinterpret_cast<void *>(a);
    c10::MempoolId_t pool{0, a};
    caching::CUDAAllocator *allocator = caching::get();
    if (verb == "init") {
        c10::impl::DeviceGuardImplRegistrar(c10::kCUDA, &guard_of_devices);
        allocator->init(static_cast<int>(a));
    } else if (verb == "use") {
        active_gpu = static_cast<DeviceIndex>(a);
        active_stream = reinterpret_cast<cudaStream_t>(b);
    } else if (verb == "alloc") {
        return reinterpret_cast<uint64_t>(allocator->allocate(a).release_context());
    } else if (verb == "workspace") {
        return reinterpret_cast<uint64_t>(getCUDABlasLtWorkspace(a));
    } else if (verb == "free") {
        allocator->raw_deleter()(ptr);
    } else if (verb == "record") {
        allocator->recordStream(c10::DataPtr(ptr, c10::kCUDA),
                                c10::cuda::getCurrentCUDAStream(active_gpu));
    } else if (verb == "enable_peer") {
        allocator->enablePeerAccess(active_gpu, static_cast<DeviceIndex>(a));
    } else if (verb == "copy_to_other_gpu") {
        return allocator->memcpyAsync(ptr, !active_gpu, reinterpret_cast<void *>(b), active_gpu,
                                      4096, active_stream, c);
    } else if (verb == "allocated" || verb == "reserved" || verb == "active") {
        auto stats = c10::getDeviceAllocator(c10::kCUDA)->getDeviceStats(active_gpu);
        return (verb == "allocated" ? stats.allocated_bytes
                : verb == "active"  ? stats.active_bytes
                                    : stats.reserved_bytes)[0]
            .current;
    } else if (verb == "segments") {
        return caching::snapshot().segments.size();
    } else if (verb == "set_percent") {
        allocator->setMemoryFraction(static_cast<double>(a) / 100, active_gpu);
    } else if (verb == "empty_cache") {
        allocator->emptyCache();
    } else if (verb == "begin_pool") {
        allocator->beginAllocateToPool(active_gpu, pool, [](cudaStream_t) { return true; });
    } else if (verb == "end_pool") {
        allocator->endAllocateToPool(active_gpu, pool);
    } else if (verb == "release_pool") {
        allocator->releasePool(active_gpu, pool);
    } else if (verb == "share") {
        // The handle goes to b, and its size to c.
        TORCH_CHECK(b && c);
        caching::ShareableHandle shared = allocator->shareIpcHandle(ptr);
        *reinterpret_cast<size_t *>(c) = shared.handle.copy(reinterpret_cast<char *>(b), 1024);
        return shared.offset;
    } else if (verb == "receive") {
        received.push_back(allocator->getIpcDevPtr({static_cast<char *>(ptr), b}));
        return reinterpret_cast<uint64_t>(received.back().get());
    } else if (verb == "drop_received") {
        received.clear();
    } else if (verb == "leave_in_limbo") {
        in_limbo.push_back(ptr);
    } else if (verb == "save") {
        checkpoint = allocator->getCheckpointState(active_gpu, pool);
    } else {
        TORCH_CHECK(verb == "restore", "the stand-in cannot ", verb);
        for (c10::DataPtr &data :
             allocator->setCheckpointPoolState(active_gpu, checkpoint).dataptrs_allocd)
            data.release_context();
    }
    return 0;
}

} // namespace

// Returns the message of an exception, or else an empty one.
extern "C" const char *stand_in_act(const char *verb, uint64_t a, uint64_t b, uint64_t c,
                                    uint64_t *result) {
    failure.clear();
    try {
        *result = act(verb, a, b, c);
    } catch (const c10::Error &error) {
        failure = error.what_without_backtrace();
    }
    return failure.c_str();
}

// Has the CPU's tensors come from the installed allocator, whose pool the CPU must be able to
// touch. Real operations can then run on its memory with no GPU.
extern "C" void stand_in_serve_cpu_tensors() {
    struct Detour : c10::Allocator {
        c10::DataPtr allocate(size_t bytes) override {
            void *data = caching::raw_alloc(bytes);
            return {data, data, raw_deleter(), c10::Device(c10::kCPU)};
        }
        c10::DeleterFnPtr raw_deleter() const override {
            return caching::get()->raw_deleter();
        }
        void copy_data(void *to, const void *from, size_t bytes) const override {
            default_copy_data(to, from, bytes);
        }
    };
    act("init", 1, 0, 0);
    static Detour detour;
    c10::SetCPUAllocator(&detour, 1);
}
