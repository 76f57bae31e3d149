/* How a buffer is sent to another process.
 *
 * The sender writes a descriptor, which names its socket and a handle of its own. The receiver
 * connects, takes a hold on that buffer, and gets the files that it needs to map the memory. It
 * drops the hold when its GPU has finished. One connection serves all of a receiver's holds on a
 * sender, and its closing ends them, also when the receiver is killed.
 *
 * The files of this protocol make public calls, as any thread of the program might. The layouts
 * change only with the descriptor's version. */
#pragma once

#include "feature/descriptor.h"

typedef enum {
    ASK_TAKE_OVER = 1, /* value is a handle that cupool_buffer_send has set aside */
    ASK_TAKE_ANOTHER,  /* value is the program's own handle, from a reusable descriptor */
    ASK_PAGE,          /* value is an address in a page of the hold */
    ASK_DROP,          /* it gets no reply */
    ASK_PROGRESS,      /* the reply has only is_being_written */
} Verb;

/* A buffer's descriptor has the socket's name as its token, the handle as its serial, and the verb
 * as the first byte of its data. */
static inline Verb descriptor_verb(const Descriptor *descriptor) {
    return *(const uint8_t *)&descriptor->data == ASK_TAKE_ANOTHER ? ASK_TAKE_ANOTHER
                                                                   : ASK_TAKE_OVER;
}

typedef struct Request {
    uint64_t verb;
    uint64_t id; /* the receiver's name for the hold */
    uint64_t value;
} Request;

/* Its addresses are the sender's. */
typedef struct Reply {
    uint64_t id;
    int64_t status;
    uint64_t ptr, bytes; /* the buffer's */
    /* The sender's GPU has not finished writing it, so the receiver must ask until it has. */
    uint64_t is_being_written;
    /* For an expandable pool, the reservation that the buffer lies in. The reply carries the bell
     * of that generation; see provider/recall.h. For ASK_PAGE, the page, with its file. */
    uint64_t start, end, generation;
    /* For a driver pool, end is 0 and start is the block's. The reply carries the pool's file. */
    Descriptor pool, block;
    char message[256];
} Reply;

/* Takes the status of a public call that was made inside this one. Returns true for CUPOOL_OK.
 * Otherwise it fails the call with the same status and message. */
static inline bool api_ok(Call *call, cupool_status status) {
    if (status) {
        const char *message = cupool_last_error();
        call_fail(call, status, "%s", message + strcspn(message, " ") + 1);
        call->driver_error = cupool_last_driver_error();
        call->untraced = true;
    }
    return !status;
}
