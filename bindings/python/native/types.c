#include "types.h"

#include "label.h"

#include <string.h>

/* ---- Making a type ---- */

/* Python's numbers for the slots of a type, its flags, and the types of its members. */
enum {
    SLOT_GET_BUFFER = 1,
    SLOT_END = 52,
    SLOT_VISIT = 71,
    SLOT_MEMBERS = 72,
    SLOT_PROPERTIES = 73
};
enum { MAY_BE_BASE = 1 << 10, IS_COLLECTED = 1 << 14 };
enum { MEMBER_OBJECT = 6, MEMBER_BOOL = 14, MEMBER_UINT64 = 18 };

#define MAX_MEMBERS 9

/* PyMemberDef. */
typedef struct Member {
    const char *name;
    int type;
    size_t offset;
    int flags;
    const char *doc;
} Member;

/* PyGetSetDef. */
typedef struct Property {
    const char *name;
    Object *(*get)(Object *self, void *closure);
    int (*set)(Object *self, Object *value, void *closure);
    const char *doc;
    void *closure;
} Property;

/* PyType_Slot. */
typedef struct Slot {
    int number;
    uintptr_t value;
} Slot;

/* PyType_Spec. */
typedef struct Spec {
    const char *name;
    int bytes, item_bytes;
    unsigned flags;
    Slot *slots;
} Spec;

typedef int Visitor(Object *object, void *argument);

/* The members' offsets are within the fields. Each list ends with an item that has no name. */
typedef struct Type {
    const char *name;
    size_t bytes;
    void (*end)(Object *self);
    int (*visit)(Object *self, Visitor *visitor, void *argument);
    int (*get_buffer)(Object *self, View *view, int flags);
    Member members[MAX_MEMBERS];
    Property properties[2];
} Type;

EXPORT Object *cupool_python_make_type(const Type *type) {
    Member members[MAX_MEMBERS];
    memcpy(members, type->members, sizeof members);
    for (Member *member = members; member->name; member++)
        member->offset += header_bytes;
    Slot slots[] = {{SLOT_END, (uintptr_t)type->end},
                    {SLOT_VISIT, (uintptr_t)type->visit},
                    {SLOT_MEMBERS, (uintptr_t)members},
                    {SLOT_PROPERTIES, (uintptr_t)type->properties},
                    {type->get_buffer ? SLOT_GET_BUFFER : 0, (uintptr_t)type->get_buffer},
                    {0, 0}};
    Spec spec = {type->name, (int)(header_bytes + type->bytes), 0, MAY_BE_BASE | IS_COLLECTED,
                 slots};
    return python.new_type(&spec);
}

/* Each type's fields begin with its references to objects. end is the offset just past those. */
static int visit_objects(Object *self, size_t end, Visitor *visitor, void *argument) {
    Object **objects = fields_of(self);
    int result = visitor(type_of(self), argument);
    for (size_t i = 0; i < end / sizeof(Object *) && !result; i++)
        result = objects[i] ? visitor(objects[i], argument) : 0;
    return result;
}

static void free_with_objects(Object *self, size_t end) {
    Object **objects = fields_of(self);
    Object *type = type_of(self);
    for (size_t i = 0; i < end / sizeof(Object *); i++)
        if (objects[i])
            python.drop_reference(objects[i]);
    python.free_object(self);
    python.drop_reference(type);
}

/* ---- ResourceBase ---- */

static void resource_end(Object *self) {
    python.untrack(self);
    free_with_objects(self, offsetof(ResourceBase, value));
}

static int resource_visit(Object *self, Visitor *visitor, void *argument) {
    return visit_objects(self, offsetof(ResourceBase, value), visitor, argument);
}

static Object *resource_get_handle(Object *self, void *closure) {
    (void)closure;
    const ResourceBase *base = fields_of(self);
    return hold(base->handle ? base->handle : package.none);
}

/* A ctypes object keeps its value at one address for as long as it lives. */
static int resource_set_handle(Object *self, Object *handle, void *closure) {
    (void)closure;
    ResourceBase *base = fields_of(self);
    Object *old = base->handle;
    View view;
    if (python.get_buffer(handle ? handle : package.none, &view, VIEW_ANY) != 0)
        return -1;
    base->handle = hold(handle);
    base->value = view.address;
    python.release_buffer(&view);
    python.drop_reference(old);
    return 0;
}

EXPORT const Type cupool_python_resourcebase = {
    .name = "cupool._ffi.bases.ResourceBase",
    .bytes = sizeof(ResourceBase),
    .end = resource_end,
    .visit = resource_visit,
    .members = {{"_default_stream", MEMBER_OBJECT, offsetof(ResourceBase, default_stream), 0, NULL},
                {"_kind", MEMBER_OBJECT, offsetof(ResourceBase, kind), 0, NULL}},
    .properties = {{"_handle", resource_get_handle, resource_set_handle, NULL, NULL}}};

/* ---- BufferBase ---- */

/* cupool sees a capture on a borrowed stream only in a call that is passed the stream, so a CuPy
 * block is released with its stream where that is safe. Such a release may enqueue work. So the
 * stream must still exist, and this must be the thread that allocated the block: another could race
 * with the start of a capture. Returns false if the handle has not been released. */
static bool release_on_stream(const BufferBase *base, cupool_buffer handle) {
    if (!base->stream_owner || base->thread != python.thread_state() ||
        python.is_finalized(base->stream_owner))
        return false;
    cupool_stream stream = resource_handle(base->stream);
    cupool_status status = CUPOOL_OK;
    WITHOUT_GIL (thread)
        status = cupool_buffer_release_on(handle, stream);
    return status == CUPOOL_OK;
}

static void buffer_end(Object *self) {
    python.untrack(self);
    cupool_buffer handle = buffer_handle(self);
    if (handle && package.is_checking && python.is_running())
        label_note_call();
    if (handle && !release_on_stream(fields_of(self), handle))
        cupool_release(handle);
    free_with_objects(self, offsetof(BufferBase, thread));
}

static int buffer_visit(Object *self, Visitor *visitor, void *argument) {
    return visit_objects(self, offsetof(BufferBase, thread), visitor, argument);
}

Object *buffer_get_ptr(Object *self, void *closure) {
    (void)closure;
    cupool_ptr ptr;
    uint64_t bytes;
    return check(cupool_buffer_get_range(buffer_handle(self), &ptr, &bytes), self, NULL)
               ? python.new_integer(ptr)
               : NULL;
}

EXPORT const Type cupool_python_bufferbase = {
    .name = "cupool._ffi.bases.BufferBase",
    .bytes = sizeof(BufferBase),
    .end = buffer_end,
    .visit = buffer_visit,
    .members = {{"_stream", MEMBER_OBJECT, offsetof(BufferBase, stream), 0, NULL},
                {"_kind", MEMBER_OBJECT, offsetof(BufferBase, kind), 0, NULL},
                {"_items", MEMBER_OBJECT, offsetof(BufferBase, items), 0, NULL},
                {"_handle", MEMBER_UINT64, offsetof(BufferBase, handle), 0, NULL},
                {"_nbytes", MEMBER_UINT64, offsetof(BufferBase, bytes), 0, NULL},
                {"_readonly", MEMBER_BOOL, offsetof(BufferBase, readonly), 0, NULL}},
    .properties = {{"ptr", buffer_get_ptr, NULL, "The address. It keeps nothing alive.", NULL}}};

/* ---- Exporter ---- */

/* What lies behind a memoryview of a buffer's bytes. Its holder keeps them alive. */
typedef struct Exporter {
    Object *holder, *items;
    uint64_t address, bytes;
    bool readonly;
} Exporter;

static void exporter_end(Object *self) {
    python.untrack(self);
    free_with_objects(self, offsetof(Exporter, address));
}

static int exporter_visit(Object *self, Visitor *visitor, void *argument) {
    return visit_objects(self, offsetof(Exporter, address), visitor, argument);
}

static int exporter_get_buffer(Object *self, View *view, int flags) {
    const Exporter *exporter = fields_of(self);
    /* A memoryview may not have a null address, even if it is empty. */
    void *address = exporter->bytes ? (void *)(uintptr_t)exporter->address : self;
    return python.fill_buffer(view, self, address, (ptrdiff_t)exporter->bytes, exporter->readonly,
                              flags);
}

EXPORT const Type cupool_python_exporter = {
    .name = "cupool._ffi.bases.Exporter",
    .bytes = sizeof(Exporter),
    .end = exporter_end,
    .visit = exporter_visit,
    .get_buffer = exporter_get_buffer,
    .members = {{"_holder", MEMBER_OBJECT, offsetof(Exporter, holder), 0, NULL},
                {"_items", MEMBER_OBJECT, offsetof(Exporter, items), 0, NULL},
                {"_address", MEMBER_UINT64, offsetof(Exporter, address), 0, NULL},
                {"_nbytes", MEMBER_UINT64, offsetof(Exporter, bytes), 0, NULL},
                {"_readonly", MEMBER_BOOL, offsetof(Exporter, readonly), 0, NULL}}};
