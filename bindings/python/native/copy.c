/* Built-ins that copy and fill. Any of them may wait, so cupool is called without the GIL. */
#include "alloc.h"
#include "operand.h"

/* Adds a flag if an argument is true. */
static bool read_flag(Object *argument, uint32_t flag, uint32_t *flags) {
    int truth = python.is_true(argument);
    *flags |= truth > 0 ? flag : 0;
    return truth >= 0;
}

static bool read_flags(Object *wait, Object *ordered, uint32_t *flags) {
    return read_flag(wait, CUPOOL_COPY_WAIT, flags) &&
           read_flag(ordered, CUPOOL_COPY_ORDERED, flags);
}

static bool copy(const Operand *to, const Operand *from, Object *nbytes, Object *stream,
                 uint32_t flags) {
    uint64_t bytes;
    if (!read_size(to->bytes, from->bytes, nbytes, &bytes))
        return false;
    cupool_status status = CUPOOL_OK;
    WITHOUT_GIL (thread)
        status = cupool_copy(to->address, from->address, bytes, resource_handle(stream), flags);
    return check(status, stream, NULL);
}

/* ---- A stream's ---- */

/* The arguments are destination, source, nbytes, wait and ordered. */
static Object *stream_copy(Object *self, Object **arguments) {
    Operand to = {0};
    Operand from = {0};
    uint32_t flags = 0;
    bool ok = operand_open(&to, arguments[0], "destination", MAY_BE_ADDRESS | MUST_BE_WRITABLE) &&
              operand_open(&from, arguments[1], "source", MAY_BE_ADDRESS) &&
              read_flags(arguments[3], arguments[4], &flags) &&
              copy(&to, &from, arguments[2], self, flags);
    operand_close(&to);
    operand_close(&from);
    return none_if(ok);
}
BUILTIN(stream_copy)

/* The arguments are destination, value, nbytes, width, wait and ordered. */
static Object *stream_fill(Object *self, Object **arguments) {
    Operand to = {0};
    uint64_t value;
    uint64_t width;
    uint64_t bytes;
    uint32_t flags = 0;
    cupool_status status = CUPOOL_OK;
    bool ok = operand_open(&to, arguments[0], "destination", MAY_BE_ADDRESS | MUST_BE_WRITABLE) &&
              read_unsigned(arguments[1], "value", 32, &value) &&
              read_unsigned(arguments[3], "width", 32, &width) &&
              read_size(to.bytes, to.bytes, arguments[2], &bytes) &&
              read_flags(arguments[4], arguments[5], &flags);
    if (ok) {
        WITHOUT_GIL (thread)
            status = cupool_fill(to.address, (uint32_t)value, (uint32_t)width, bytes,
                                 resource_handle(self), flags);
    }
    ok = ok && check(status, self, NULL);
    operand_close(&to);
    return none_if(ok);
}
BUILTIN(stream_fill)

/* ---- A buffer's ---- */

/* A copy of all of its source, by a method of a buffer that is one of its two sides. */
typedef struct Transfer {
    Operand to, from;
    Object *buffer, *other;
    Object *stream; /* as the caller gave it */
    uint32_t flags;
} Transfer;

/* Two buffers may have different streams. If the caller names none, the copy runs on one of them
 * and must be ordered with the other too. Buffer._lead puts the other stream's earlier work first,
 * and returns that stream if its later work must wait for the copy. */
static bool run_between_buffers(const Transfer *transfer, Object *stream) {
    Object *other = transfer->other;
    int wait = (transfer->flags & CUPOOL_COPY_WAIT) != 0;
    Object *follower = python.call_method(other, "_lead", "Oi", stream, wait);
    bool ok =
        follower && copy(&transfer->to, &transfer->from, package.none, stream, transfer->flags);
    if (ok && follower != package.none) {
        Object *result = python.call_method(follower, "wait_stream", "(O)", stream);
        ok = result != NULL;
        python.drop_reference(result);
    }
    python.drop_reference(follower);
    return ok;
}

static bool run(const Transfer *transfer) {
    const BufferBase *base = fields_of(transfer->buffer);
    Object *stream = choose_stream(transfer->buffer, base->stream, transfer->stream);
    if (!stream)
        return false;
    bool apart = transfer->stream == package.none && !(transfer->flags & CUPOOL_COPY_ORDERED) &&
                 is_instance(transfer->other, package.buffer_type) &&
                 ((const BufferBase *)fields_of(transfer->other))->stream != stream;
    bool ok = apart ? run_between_buffers(transfer, stream)
                    : copy(&transfer->to, &transfer->from, package.none, stream, transfer->flags);
    python.drop_reference(stream);
    return ok;
}

static void end(const Transfer *transfer) {
    operand_close(&transfer->to);
    operand_close(&transfer->from);
}

/* The arguments are the other side, stream, wait and ordered. */
static Object *copy_with(Object *self, Object **arguments, Object *destination, Object *source) {
    Transfer transfer = {.buffer = self, .other = arguments[0], .stream = arguments[1]};
    bool ok = operand_open(&transfer.from, source, "source", 0) &&
              operand_open(&transfer.to, destination, "destination", MUST_BE_WRITABLE) &&
              read_flags(arguments[2], arguments[3], &transfer.flags) && run(&transfer);
    end(&transfer);
    return none_if(ok);
}

static Object *buffer_copy_from(Object *self, Object **arguments) {
    return copy_with(self, arguments, self, arguments[0]);
}
BUILTIN(buffer_copy_from)

static Object *buffer_copy_to(Object *self, Object **arguments) {
    return copy_with(self, arguments, arguments[0], self);
}
BUILTIN(buffer_copy_to)

/* The arguments are stream and ordered. */
static Object *buffer_tobytes(Object *self, Object **arguments) {
    Transfer transfer = {
        .buffer = self, .other = package.none, .stream = arguments[0], .flags = CUPOOL_COPY_WAIT};
    Object *bytes = NULL;
    if (operand_open(&transfer.from, self, "source", 0) &&
        read_flag(arguments[1], CUPOOL_COPY_ORDERED, &transfer.flags) &&
        (bytes = python.new_bytes(NULL, (ptrdiff_t)transfer.from.bytes)) != NULL)
        transfer.to = (Operand){(uintptr_t)python.bytes_of(bytes), transfer.from.bytes, bytes};
    Object *result = bytes && run(&transfer) ? hold(bytes) : NULL;
    end(&transfer);
    return result;
}
BUILTIN(buffer_tobytes)

/* Allocates a buffer with the source's size, dtype and shape. */
static Object *buffer_like(const Transfer *transfer, Object *pool, Object *given, Object *tag) {
    const ResourceBase *base = fields_of(pool);
    Object *items = is_instance(transfer->other, package.buffer_type)
                        ? python.attribute(transfer->other, "_items")
                        : python.call(package.items_of_view, transfer->from.holder, NULL);
    Object *stream = items ? choose_stream(pool, base->default_stream, given) : NULL;
    Object *buffer = stream ? buffer_new(pool, transfer->from.bytes, stream, 0, tag) : NULL;
    if (buffer)
        ((BufferBase *)fields_of(buffer))->items = hold(items);
    python.drop_reference(stream);
    python.drop_reference(items);
    return buffer;
}

/* The arguments are source, stream, tag and ordered. */
static Object *pool_upload(Object *self, Object **arguments) {
    Transfer transfer = {.other = arguments[0], .stream = package.none, .flags = CUPOOL_COPY_WAIT};
    bool ok =
        operand_open(&transfer.from, transfer.other, "source", 0) &&
        read_flag(arguments[3], CUPOOL_COPY_ORDERED, &transfer.flags) &&
        (transfer.buffer = buffer_like(&transfer, self, arguments[1], arguments[2])) != NULL &&
        operand_open(&transfer.to, transfer.buffer, "destination", 0) && run(&transfer);
    end(&transfer);
    if (ok)
        return transfer.buffer;
    python.drop_reference(transfer.buffer);
    return NULL;
}
BUILTIN(pool_upload)
