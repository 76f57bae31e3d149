#include "api/unreceived.h"

#include "os/socket.h"

#include <errno.h>
#include <stdlib.h>

/* A receiver may have to start CUDA between reading a descriptor and receiving it. */
#define MAX_OVERDUE_NS UINT64_C(5000000000)

/* The program may close its file as soon as it has written, so a channel is watched through a
 * duplicate. That hides the close from the other end. So the duplicate is closed with the last
 * hold, or once the other end may have been waiting for the close for some time. */
typedef struct Channel {
    Link link; /* under table_lock, so that a fork finds every duplicate */
    int programs_file, duplicate;
    uint64_t overdue_since_ns; /* 0 unless the other end may be waiting */
    List holds;
} Channel;

static List channels;
/* The holds that have no channel. */
static List untied;

static void close_channel(Channel *channel) {
    WITH_LOCK (&table_lock) {
        list_remove(&channels, &channel->link);
        os_file_close(&channel->duplicate);
    }
    free(channel);
}

static Channel *open_channel(Call *call, int file) {
    Channel *channel = calloc(1, sizeof *channel);
    int cause = ENOMEM;
    if (channel)
        WITH_LOCK (&table_lock) {
            channel->duplicate = os_file_duplicate(file);
            cause = errno;
            list_append(&channels, &channel->link);
        }
    if (channel && channel->duplicate != OS_NO_FILE)
        return channel;
    if (channel)
        close_channel(channel);
    return FAIL_NULL(call, OUT_OF_RESOURCES,
                     "could not watch the channel (%s); check this process's limits",
                     strerror(cause));
}

void unreceived_add(Call *call, Hold *hold, int file) {
    if (file == OS_NO_FILE) {
        list_append(&untied, &hold->link);
        return;
    }
    Channel *channel = LIST_FIRST(Channel, &channels);
    while (channel && !os_files_are_same(channel->duplicate, file))
        channel = LIST_NEXT(Channel, channel);
    if (!channel && !(channel = open_channel(call, file)))
        return;
    channel->programs_file = file;
    channel->overdue_since_ns = 0;
    list_append(&channel->holds, &hold->link);
}

static Hold *take_from(List *holds, cupool_buffer handle) {
    LIST_FOR_EACH (Hold, hold, holds)
        if (hold->buffer == handle) {
            list_remove(holds, &hold->link);
            return hold;
        }
    return NULL;
}

Hold *unreceived_take(Call *call, cupool_buffer handle) {
    Hold *hold = take_from(&untied, handle);
    LIST_FOR_EACH (Channel, channel, &channels)
        if (!hold && (hold = take_from(&channel->holds, handle)) && !channel->holds.first)
            close_channel(channel);
    return hold ? hold
                : FAIL_NULL(call, BAD_DESCRIPTOR,
                            "this descriptor has been received already, or its channel was closed "
                            "first; send the buffer once for each receiver");
}

static bool is_long_overdue(Channel *channel, OsChannel state) {
    if (state == OS_CHANNEL_UNREAD || os_files_are_same(channel->duplicate, channel->programs_file))
        channel->overdue_since_ns = 0;
    else if (!channel->overdue_since_ns)
        channel->overdue_since_ns = os_now_ns();
    return channel->overdue_since_ns && os_now_ns() - channel->overdue_since_ns > MAX_OVERDUE_NS;
}

void unreceived_check_channels(List *ended) {
    LIST_FOR_EACH (Channel, channel, &channels) {
        OsChannel state = os_channel_state(channel->duplicate);
        bool is_broken = state == OS_CHANNEL_BROKEN;
        if (!is_broken && !is_long_overdue(channel, state))
            continue;
        for (Hold *hold; (hold = LIST_POP(Hold, &channel->holds));)
            if (is_broken)
                hold_end(hold, ended);
            else
                list_append(&untied, &hold->link);
        close_channel(channel);
    }
}

bool unreceived_have_channels(void) {
    return channels.first != NULL;
}

void unreceived_after_fork(void) {
    LIST_FOR_EACH (Channel, channel, &channels)
        os_file_close(&channel->duplicate);
}
