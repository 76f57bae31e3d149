#include "operand.h"

/* ---- Opening ---- */

static bool open_buffer(Operand *operand, Object *buffer) {
    cupool_buffer shared;
    operand->holder = python.new_object(package.buffer_type, 0);
    if (!operand->holder || !check(cupool_share(buffer_handle(buffer), &shared), buffer, NULL))
        return false;
    buffer_set_handle(operand->holder, shared);
    return check(cupool_buffer_get_range(shared, &operand->address, &operand->bytes), NULL, NULL);
}

/* Makes a memoryview, or else raises an exception that names the parameter. */
static Object *view_of(Object *memory, const char *name) {
    Object *view = python.new_memoryview(memory);
    if (!view && python.error_is(package.type_error)) {
        python.clear_error();
        view = python.call_with(package.view_of_array, "Os", memory, name);
    } else if (!view && python.error_is(package.value_error)) {
        Object *error[3];
        python.fetch_error(&error[0], &error[1], &error[2]);
        refuse("%s gave no bytes (%S); view it as integers", name, error[1] ? error[1] : error[0]);
        for (int i = 0; i < 3; i++)
            python.drop_reference(error[i]);
    }
    return view;
}

/* "O" is the code for a Python object, except within a record's field name, as in ":Offset:". */
static bool holds_objects(const char *format) {
    for (bool in_name = false; *format; format++) {
        in_name ^= *format == ':';
        if (*format == 'O' && !in_name)
            return true;
    }
    return false;
}

static bool open_view(Operand *operand, Object *memory, const char *name, bool *readonly) {
    View view;
    operand->holder = view_of(memory, name);
    if (!operand->holder || python.get_buffer(operand->holder, &view, VIEW_ANY) != 0)
        return false;
    bool contiguous = python.is_contiguous(&view, 'C');
    bool of_objects = holds_objects(view.format);
    operand->address = (uintptr_t)view.address;
    operand->bytes = (uint64_t)view.bytes;
    *readonly = view.readonly;
    python.release_buffer(&view);
    if (!contiguous)
        return refuse("%s is not contiguous in row-major order; pass a contiguous copy", name);
    return !of_objects || refuse("%s holds Python objects; pass numbers or bytes", name);
}

/* Arrays and bools have __index__ too, so the package decides what else counts as an address. */
static bool read_address(Operand *operand, Object *memory, const char *name) {
    Object *address = type_of(memory) == package.int_type
                          ? hold(memory)
                          : python.call_with(package.bare_address, "Os", memory, name);
    if (address && address != package.none)
        operand->bytes = UNSIZED;
    bool ok =
        address && (address == package.none || read_integer(address, name, &operand->address));
    python.drop_reference(address);
    return ok;
}

bool operand_open(Operand *operand, Object *memory, const char *name, unsigned flags) {
    if ((flags & MAY_BE_ADDRESS) && python.is_index(memory) && !read_address(operand, memory, name))
        return false;
    if (operand->bytes == UNSIZED)
        return true;
    bool is_buffer = is_instance(memory, package.buffer_type);
    bool readonly = is_buffer && ((const BufferBase *)fields_of(memory))->readonly;
    if (!(is_buffer ? open_buffer(operand, memory) : open_view(operand, memory, name, &readonly)))
        return false;
    return !(readonly && (flags & MUST_BE_WRITABLE)) ||
           refuse("%s is read-only; pass writable memory", name);
}

/* ---- Sizes ---- */

static bool check_room(unsigned long long room, unsigned long long bytes, const char *name) {
    return bytes <= room ||
           refuse("%s has %llu bytes, and %llu are needed; check the sizes", name, room, bytes);
}

bool read_size(uint64_t to, uint64_t from, Object *nbytes, uint64_t *out) {
    *out = from == UNSIZED ? to : from;
    if (nbytes == package.none && *out == UNSIZED) {
        python.format_error(package.type_error, "nbytes is needed where both sides are addresses");
        return false;
    }
    return (nbytes == package.none || read_integer(nbytes, "nbytes", out)) &&
           check_room(from, *out, "source") && check_room(to, *out, "destination");
}

/* ---- The same, for the calls that are written in Python ---- */

/* The arguments are memory, name and flags. */
static Object *operands_describe(Object *self, Object **arguments) {
    (void)self;
    Operand operand = {0};
    Object *result = NULL;
    uint64_t flags;
    const char *name = python.text_of(arguments[1], NULL);
    if (name && read_integer(arguments[2], "flags", &flags) &&
        operand_open(&operand, arguments[0], name, (unsigned)flags))
        result = python.build("KKO", (unsigned long long)operand.address,
                              (unsigned long long)operand.bytes,
                              operand.holder ? operand.holder : package.none);
    operand_close(&operand);
    return result;
}
BUILTIN(operands_describe)

/* The arguments are the destination's size, the source's and nbytes. */
static Object *operands_checked_size(Object *self, Object **arguments) {
    (void)self;
    uint64_t to;
    uint64_t from;
    uint64_t bytes;
    return read_integer(arguments[0], "destination", &to) &&
                   read_integer(arguments[1], "source", &from) &&
                   read_size(to, from, arguments[2], &bytes)
               ? python.new_integer(bytes)
               : NULL;
}
BUILTIN(operands_checked_size)
