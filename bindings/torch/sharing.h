// Tensors that cross to another process. PyTorch counts the references and orders the streams, and
// asks its allocator only for a handle: bytes that are the same each time that a block is sent.
// Where the channel is known, cupool/_torch/sharing.py has a tied descriptor do both in its place.
#pragma once

#include "common.h"

#include <functional>
#include <string>
#include <string_view>

namespace cupool {

// A receiver without cupool must raise an error, and not misread our handle. PyTorch's allocator
// reads the first byte as a version, and raises if that is too high, as it is in this prefix and in
// a descriptor. But it takes any handle of exactly 64 bytes for the driver's, so ours avoid that.
inline constexpr std::string_view refusal_prefix = "cupool could not send this tensor: ";
inline constexpr size_t driver_handle_bytes = 64;

inline std::string handle_of(cupool_buffer buffer) {
    std::string handle(CUPOOL_DESCRIPTOR_BYTES, 0);
    check(cupool_buffer_send(buffer, CUPOOL_SEND_REUSABLE, handle.data(), handle.size()));
    return handle;
}

// A descriptor that keeps the buffer for one receiver, who waits for the stream's work so far.
inline std::string tied_handle_of(cupool_buffer buffer, cupool_stream stream, int channel) {
    std::string handle(CUPOOL_DESCRIPTOR_BYTES, 0);
    check(cupool_buffer_send_tied(buffer, stream, channel, handle.data(), handle.size()));
    return handle;
}

inline std::string handle_of_refusal(const char *cause) {
    std::string handle = std::string(refusal_prefix) + cause;
    return handle.size() == driver_handle_bytes ? handle + ' ' : handle;
}

// Opens a sent tensor's memory. current_stream returns the handle of the GPU's current stream, and
// is called again when the tensor is freed.
inline std::shared_ptr<void> receive(const std::string &handle,
                                     const std::function<cupool_stream()> &current_stream) {
    TORCH_CHECK(handle.rfind(refusal_prefix, 0) != 0, handle);
    TORCH_CHECK(handle.size() == CUPOOL_DESCRIPTOR_BYTES,
                "this tensor comes from a process without cupool; call cupool.torch.install in "
                "both processes, or send a CPU tensor");
    cupool_buffer buffer = 0;
    cupool_ptr ptr = 0;
    uint64_t bytes = 0;
    check(cupool_torch_receive(handle.data(), handle.size(), current_stream(), &buffer));
    cupool_buffer_mark_exported(buffer);
    cupool_buffer_get_range(buffer, &ptr, &bytes);
    // The sender gets the memory back only when a call of cupool's finds that the GPU has finished
    // with it. So the deleter synchronizes the stream, as PyTorch does for such a tensor anyway. If
    // other streams are still busy, a later call gives it back.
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
