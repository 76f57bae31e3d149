// Makes it safe to collect garbage in the middle of an operation.
//
// TorchSharp passes a tensor's native handle to an operation, and does not keep the tensor alive
// meanwhile. In x.relu().relu(), the first result is garbage as soon as the second call has begun.
// That does no harm while nothing collects during the call. But cupool collects in the allocation
// of the operation's output, and the finalizer would then destroy its input.
//
// So TorchSharp's calls are resolved through this library, which has its own functions for
// destroying tensors, scalars and generators. During cupool's collections, those only set aside
// what the finalizer thread gives them. The allocating thread then destroys each of those that
// nothing on its own stack points to, as a conservative collector would, and keeps the rest for
// its next collection. A stale word on the stack can so keep the last few results of other
// operations.
#pragma once

namespace finalized {

// Marks where an operation's part of the stack begins, for as long as it allocates. Its function
// must first save the callers' registers there, with __builtin_unwind_init.
class Allocation {
    const Allocation *outer;

  public:
    Allocation();
    ~Allocation();
    Allocation(const Allocation &) = delete;
    Allocation &operator=(const Allocation &) = delete;
};

} // namespace finalized
