// What the allocator needs of .NET.
#include "../../../torch/hooks.h"
#include "finalized.h"

#include <c10/cuda/CUDACachingAllocator.h>

namespace {

// .NET hears of a thread's allocations in batches of this size, and may then collect garbage.
constexpr uint64_t batch_bytes = 1 << 20;

using OpenPool = cupool_pool (*)(int device);
using Pace = void (*)(cupool_pool pool, uint64_t bytes);

OpenPool open_pool;
Pace pace;
std::array<std::atomic<cupool_pool>, MAX_DEVICES> pools;

} // namespace

extern "C" void cupool_torch_install();

cupool_pool cupool_torch_pool(int device) {
    if (device < 0 || device >= MAX_DEVICES)
        return 0;
    if (!pools[device]) {
        // Making a pool on a full GPU collects garbage too.
        __builtin_unwind_init();
        finalized::Allocation allocation;
        pools[device] = open_pool(device);
    }
    return pools[device];
}

cupool_status cupool_torch_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                 cupool_graph_heap heap, cupool_ptr address, cupool_ptr *out) {
    __builtin_unwind_init();
    finalized::Allocation allocation;
    thread_local uint64_t unreported;
    unreported += bytes;
    if (unreported >= batch_bytes)
        pace(pool, std::exchange(unreported, 0));
    if (!heap)
        return cupool_alloc(pool, bytes, stream, out);
    cupool_alloc_options options{};
    options.struct_size = sizeof options;
    options.graph_heap = heap;
    options.address = address;
    return cupool_alloc_ex(pool, bytes, stream, &options, out);
}

// Tensors have no source lines here.
void cupool_torch_note_free() {
}

cupool_status cupool_torch_receive(const void *descriptor, uint64_t bytes, cupool_stream stream,
                                   cupool_buffer *out) {
    return cupool_buffer_receive(descriptor, bytes, stream, out);
}

// ---- What CuPoolTorch calls ----

// Returns 0, and changes nothing, if libtorch's own allocator has started.
extern "C" C10_EXPORT int cupool_torchsharp_install(OpenPool open, Pace report) {
    auto *own = c10::cuda::CUDACachingAllocator::get();
    if (own && own->initialized())
        return 0;
    open_pool = open;
    pace = report;
    cupool_torch_install();
    return 1;
}
