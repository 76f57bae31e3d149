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
// its next collection. A stale word on the stack may therefore keep a few results of earlier
// operations alive until then. Other threads' stacks are not scanned.
#pragma once

namespace finalized {

// A local variable of the allocator's entry point, whose address marks where the scan of the stack
// begins. A caller may hold a tensor only in a register, so that function must first save the
// registers on the stack, with __builtin_unwind_init.
class Allocation {
    const Allocation *outer;

  public:
    Allocation();
    ~Allocation();
    Allocation(const Allocation &) = delete;
    Allocation &operator=(const Allocation &) = delete;
};

} // namespace finalized
