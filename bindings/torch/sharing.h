// Tensors that cross to another process. PyTorch counts the references and orders the streams, and
// asks its allocator only for a handle: bytes that are the same each time that a block is sent.
#pragma once

#include "common.h"

#include <functional>
#include <string>
#include <string_view>

namespace cupool {

// PyTorch's own allocator takes a handle's first byte for a version, and raises if it is as high as
// this one or a descriptor's. It takes any handle of the size below for the driver's.
inline constexpr std::string_view refusal_prefix = "cupool could not send this tensor: ";
inline constexpr size_t driver_handle_bytes = 64;

inline std::string handle_of(cupool_buffer buffer) {
    std::string handle(CUPOOL_DESCRIPTOR_BYTES, 0);
    check(cupool_buffer_send(buffer, CUPOOL_SEND_REUSABLE, handle.data(), handle.size()));
    return handle;
}

inline std::string handle_of_refusal(const char *cause) {
    std::string handle = std::string(refusal_prefix) + cause;
    return handle.size() == driver_handle_bytes ? handle + ' ' : handle;
}

// current_stream gives the handle of the GPU's current stream, and is called again at the end.
inline std::shared_ptr<void> receive(const std::string &handle,
                                     const std::function<cupool_stream()> &current_stream) {
    TORCH_CHECK(handle.rfind(refusal_prefix, 0) != 0, handle);
    TORCH_CHECK(handle.size() == CUPOOL_DESCRIPTOR_BYTES,
                "this tensor comes from a process without cupool; call cupool.torch.install in "
                "both processes, or send a CPU tensor");
    cupool_buffer buffer = 0;
    cupool_ptr ptr = 0;
    uint64_t bytes = 0;
    check(cupool_buffer_receive(handle.data(), handle.size(), current_stream(), &buffer));
    cupool_buffer_mark_exported(buffer);
    cupool_buffer_get_range(buffer, &ptr, &bytes);
    // PyTorch waits for the stream too when it frees such a tensor. Doing so here gives the memory
    // back to the sender now, where the rest of the GPU has finished, and not in some later call.
    return {reinterpret_cast<void *>(ptr), [buffer, current_stream](void *) {
                cupool_release(buffer);
                try {
                    cupool_stream_synchronize(current_stream());
                } catch (const c10::Error &) {
                    // With no stream to wait for, as at exit, a later call gives it back.
                }
            }};
}

// PyTorch keeps a sent tensor that its program has dropped, and frees it in one of these callbacks
// once the receivers have finished. Returns whether any was freed.
inline bool collect_sent_tensors() {
    auto *registry = c10::FreeCudaMemoryCallbacksRegistry();
    bool any = false;
    for (const auto &name : registry->Keys())
        any |= registry->Create(name)->Execute();
    return any;
}

} // namespace cupool
