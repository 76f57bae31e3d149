#include "finalized.h"

#include <c10/core/TensorImpl.h>

#include <algorithm>
#include <dlfcn.h>
#include <mutex>
#include <pthread.h>
#include <vector>

namespace finalized {
namespace {

using Dispose = void (*)(void *handle);

struct Object {
    void *handle;
    Dispose dispose; // TorchSharp's own
    bool is_tensor;
};

std::mutex mutex;
// Under mutex. It is never destroyed, since finalizers run until the process ends.
union Lasting {
    std::vector<Object> objects;
    Lasting() noexcept : objects() {
    }
    ~Lasting() {
    } // NOLINT(modernize-use-equals-default): that would be deleted
} set_aside;
std::atomic<bool> has_any;
std::atomic<int> collections; // of cupool's, whose finalizers have yet to finish
thread_local bool is_finalizer_thread;
thread_local int disposals;
thread_local const Allocation *innermost;

// The objects that this thread's last sweep spared, since its stack pointed to them.
thread_local struct Kept : std::vector<Object> {
    ~Kept() {
        for (const Object &object : *this)
            object.dispose(object.handle);
    }
} kept;

void dispose(Object object) {
    disposals++;
    if (!is_finalizer_thread || !collections || !object.handle) {
        object.dispose(object.handle);
        return;
    }
    std::lock_guard guard(mutex);
    set_aside.objects.push_back(object);
    has_any = true;
}

Dispose original(const char *name) {
    return reinterpret_cast<Dispose>(dlsym(RTLD_NEXT, name));
}

// The words on this thread's stack from its innermost Allocation up, sorted. If it has no
// Allocation then no operation is under way, and the list is empty.
std::vector<uintptr_t> stack_words() {
    if (!innermost)
        return {};
    thread_local const uintptr_t *top = [] {
        pthread_attr_t attributes;
        void *bottom = nullptr;
        size_t bytes = 0;
        TORCH_CHECK(!pthread_getattr_np(pthread_self(), &attributes),
                    "no memory to find the stack");
        pthread_attr_getstack(&attributes, &bottom, &bytes);
        pthread_attr_destroy(&attributes);
        return static_cast<const uintptr_t *>(bottom) + bytes / sizeof(uintptr_t);
    }();
    std::vector<uintptr_t> words(reinterpret_cast<const uintptr_t *>(innermost), top);
    std::sort(words.begin(), words.end());
    return words;
}

// An operation may hold a tensor by its handle, its TensorImpl, its StorageImpl or its data.
bool is_in_use(const Object &object, const std::vector<uintptr_t> &words) {
    auto points_into = [&](const void *start, size_t bytes) {
        auto address = reinterpret_cast<uintptr_t>(start);
        auto found = std::lower_bound(words.begin(), words.end(), address);
        return start && found != words.end() && *found - address < bytes;
    };
    if (points_into(object.handle, 1))
        return true;
    // An at::Tensor is only a pointer to its TensorImpl.
    auto *tensor = object.is_tensor ? *static_cast<c10::TensorImpl **>(object.handle) : nullptr;
    c10::StorageImpl *storage = tensor ? tensor->unsafe_storage().unsafeGetStorageImpl() : nullptr;
    return points_into(tensor, sizeof *tensor) || points_into(storage, sizeof *storage) ||
           (storage &&
            points_into(storage->_mutable_data_ptr_no_checks().get(), storage->nbytes()));
}

// Destroys what has been set aside, except what the calling thread may be using. Returns how
// many tensors it has destroyed.
int sweep() {
    int tensors = 0;
    if (!has_any && kept.empty())
        return tensors;
    std::vector<uintptr_t> words = stack_words();
    std::vector<Object> objects;
    objects.swap(kept);
    {
        std::lock_guard guard(mutex);
        objects.insert(objects.end(), set_aside.objects.begin(), set_aside.objects.end());
        set_aside.objects.clear();
        has_any = false;
    }
    for (const Object &object : objects) {
        if (is_in_use(object, words)) {
            kept.push_back(object);
            continue;
        }
        tensors += object.is_tensor ? 1 : 0;
        object.dispose(object.handle);
    }
    return tensors;
}

} // namespace

Allocation::Allocation() : outer(std::exchange(innermost, this)) {
    // A collection waits for finalizers only so long, and they may have set more aside since.
    if (has_any && !collections)
        sweep();
}

Allocation::~Allocation() {
    innermost = outer;
}

} // namespace finalized

using namespace finalized;

// ---- What TorchSharp calls ----

extern "C" C10_EXPORT void THSTensor_dispose(void *handle) {
    static Dispose theirs = original(__func__);
    dispose({handle, theirs, true});
}

extern "C" C10_EXPORT void THSTorch_dispose_scalar(void *handle) {
    static Dispose theirs = original(__func__);
    dispose({handle, theirs, false});
}

extern "C" C10_EXPORT void THSGenerator_dispose(void *handle) {
    static Dispose theirs = original(__func__);
    dispose({handle, theirs, false});
}

// ---- What CollectionGuard calls ----

extern "C" C10_EXPORT void cupool_torchsharp_mark_finalizer_thread() {
    is_finalizer_thread = true;
}

// How many of this thread's calls have come through the three dispose functions above.
extern "C" C10_EXPORT int cupool_torchsharp_count_disposals() {
    return disposals;
}

extern "C" C10_EXPORT void cupool_torchsharp_add_collections(int count) {
    collections += count;
}

extern "C" C10_EXPORT int cupool_torchsharp_sweep() {
    return sweep();
}
