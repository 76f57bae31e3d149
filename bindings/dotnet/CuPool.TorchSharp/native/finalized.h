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
// its next collection.
#pragma once

namespace finalized {

// A collection waits for finalizers only so long. This sees to what they have set aside since.
void sweep_late();

} // namespace finalized
