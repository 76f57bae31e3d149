/* Finds the user's line for a block.
 *
 * This runs inside PyTorch's allocator too, from where no exception can be raised. So it reads the
 * frames through the C API and runs no Python code, in which a signal's handler could raise one. */
#include "label.h"

#include "../../torch/hooks.h"

#include <stdio.h>
#include <string.h>

_Thread_local char thread_tag[LABEL_BYTES];

/* The package has checked that the tag fits. */
EXPORT void cupool_python_set_tag(const char *tag) {
    memcpy(thread_tag, tag, strlen(tag) + 1);
}

/* Reads an attribute through its descriptor, which takes a third of the time of finding it by name.
 * It drops the reference to the object. Null gives null. */
static Object *step(Object *object, Object *descriptor) {
    Getter get = (Getter)(uintptr_t)python.slot_of(type_of(descriptor), SLOT_GET_ATTRIBUTE);
    Object *next = object ? get(descriptor, object, NULL) : NULL;
    python.drop_reference(object);
    return next;
}

/* Copies the start of the name of a frame's module. It is empty if the module has none. */
static void read_module_name(Object *frame, char name[LABEL_BYTES]) {
    Object *globals = step(hold(frame), package.globals_of_frame);
    Object *found = globals ? python.dict_item(globals, package.name_of_module) : NULL;
    const char *text = found ? python.text_of(found, NULL) : NULL;
    name[0] = 0;
    if (text)
        strncat(name, text, LABEL_BYTES - 1);
    python.clear_error();
    python.drop_reference(globals);
}

static bool is_skipped(Object *frame) {
    char name[LABEL_BYTES];
    read_module_name(frame, name);
    name[strcspn(name, ".")] = 0;
    Object *root = python.format("%s", name);
    bool skipped = root && python.set_contains(package.skipped_packages, root) == 1;
    python.drop_reference(root);
    python.clear_error();
    return skipped;
}

static Object *file_of(Object *frame) {
    return step(python.code_of(frame), package.file_of_code);
}

static bool is_installed(Object *file) {
    Object *found = python.call_method(file, "startswith", "(O)", package.installed_folders);
    bool installed = found && python.is_true(found);
    python.drop_reference(found);
    python.clear_error();
    return installed;
}

typedef enum { USERS, INSTALLED, SKIPPED } Kind;

/* A model's stack is dozens of frames deep, so the answer is kept for each real file. Code that has
 * none, such as "<string>", may belong to any module. */
static Kind kind_of(Object *frame) {
    Object *file = file_of(frame);
    Object *known = file ? python.dict_item(package.kinds_of_files, file) : NULL;
    Kind kind = known                        ? (Kind)python.to_size(known)
                : !file || is_skipped(frame) ? SKIPPED
                : is_installed(file)         ? INSTALLED
                                             : USERS;
    const char *name = file && !known ? python.text_of(file, NULL) : NULL;
    if (name && *name != '<')
        python.drop_reference(
            python.call_method(package.kinds_of_files, "setdefault", "(Oi)", file, (int)kind));
    python.drop_reference(file);
    python.clear_error();
    return kind;
}

/* Returns a reference to the innermost of the user's frames, from this one outwards, or null. If
 * the whole program is an installed package, it settles for the innermost that is not skipped. */
static Object *users_frame(Object *frame) {
    Object *installed = NULL;
    for (frame = frame ? hold(frame) : NULL; frame && frame != package.none;
         frame = step(frame, package.back_of_frame)) {
        Kind kind = kind_of(frame);
        if (kind == SKIPPED)
            continue;
        if (kind == USERS) {
            python.drop_reference(installed);
            return frame;
        }
        installed = installed ? installed : hold(frame);
    }
    python.drop_reference(frame);
    return installed;
}

/* PyTorch runs a backward pass on a thread of its own, which has none of the user's frames. The
 * line to blame is on the thread that is waiting for the pass, inside torch.autograd. */
static Object *frame_awaiting_backward(void) {
    static const char autograd[] = "torch.autograd";
    Object *frames = package.all_frames ? python.call(package.all_frames, NULL) : NULL;
    Object *found = NULL;
    Object *frame;
    for (ptrdiff_t at = 0; frames && !found && python.dict_next(frames, &at, NULL, &frame);) {
        char name[LABEL_BYTES];
        read_module_name(frame, name);
        if (strncmp(name, autograd, sizeof autograd - 1) == 0)
            found = users_frame(frame);
    }
    python.drop_reference(frames);
    return found;
}

/* Writes a frame's "file:line". A path that is too long is cut at its start, between characters. */
static void write_line(Object *frame, char *source) {
    Object *file = file_of(frame);
    Object *bytes = file ? python.encode(file, "utf-8", "replace") : NULL;
    if (bytes) {
        char line[sizeof ":-2147483648"];
        size_t line_bytes = (size_t)snprintf(line, sizeof line, ":%d", python.line_of(frame)) + 1;
        const char *path = python.bytes_of(bytes);
        size_t length = strlen(path);
        for (; length + line_bytes > LABEL_BYTES || (*path & 0xc0) == 0x80; length--)
            path++;
        memcpy(source, path, length + 1);
        memcpy(source + length, line, line_bytes);
    }
    python.drop_reference(bytes);
    python.drop_reference(file);
}

/* Leaves source empty if there is no such line, and any exception under way as it is. */
const char *label_source(char source[LABEL_BYTES]) {
    if (!package.skipped_packages)
        return NULL;
    Object *error[3];
    python.fetch_error(&error[0], &error[1], &error[2]);
    Object *frame = users_frame(python.current_frame());
    if (!frame && !python.error())
        frame = frame_awaiting_backward();
    source[0] = 0;
    if (frame && !python.error())
        write_line(frame, source);
    python.drop_reference(frame);
    python.restore_error(error[0], error[1], error[2]);
    return source;
}

void label_note_call_slowly(void) {
    char source[LABEL_BYTES];
    cupool_note_source(label_source(source));
}

/* For the calls that the package makes through ctypes. */
EXPORT void cupool_python_note_line(void) {
    label_note_call();
}

/* A thread that Python does not know has no frames to read. It may also hold locks of its own, so
 * making it wait for the GIL could deadlock. */
static bool may_take_gil(void) {
    return !gil_is_forbidden && python.is_running() && python.thread_state();
}

void cupool_torch_note_free(void) {
    if (!package.is_checking || !may_take_gil())
        return;
    int state = python.take_lock();
    label_note_call();
    python.drop_lock(state);
}

/* The block gets this thread's tag and source line. */
cupool_status cupool_torch_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                 cupool_graph_heap heap, cupool_ptr address, cupool_ptr *out) {
    if (!label_is_wanted() && !heap)
        return cupool_alloc(pool, bytes, stream, out);
    char source[LABEL_BYTES];
    cupool_alloc_options options = {
        .struct_size = sizeof options, .tag = label_tag(), .graph_heap = heap, .address = address};
    if (package.skipped_packages && may_take_gil()) {
        int state = python.take_lock();
        options.source = label_source(source);
        python.drop_lock(state);
    }
    return cupool_alloc_ex(pool, bytes, stream, &options, out);
}
