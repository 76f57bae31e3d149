#include "core/tracer.h"

#include "base/settings.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define PATH_BYTES   4096
#define DETAIL_BYTES (MESSAGE_BYTES + 64)
#define ROW_BYTES    (256 + ESCAPED_BYTES * (3 * NAME_BYTES + DETAIL_BYTES))

atomic_bool tracing;

OsMutex tracer_mutex;

/* Written under tracer_mutex, before tracing turns on. */
static bool started;
static char path[PATH_BYTES];
static OsLog *file;
static uint64_t start_ns;

static atomic_bool exit_written;

/* A field that is 0 or null is left empty. */
typedef struct Row {
    const char *action;
    const Pool *pool;
    uint32_t memory;
    const Stream *stream;
    uint64_t pointer;
    const uint64_t *bytes;
    Label label;
    const char *detail;
} Row;

static void complain(const char *name, const char *why) {
    char bytes[512];
    Text shown = text_begin(bytes, sizeof bytes);
    text_add_words(&shown, name);
    (void)fprintf(stderr,
                  "cupool: cannot write the trace to %s (%s), so tracing is off; name another file "
                  "in CUPOOL_TRACE, where %%p stands for the process's id\n",
                  bytes, why);
}

void tracer_start(void) {
    static const char head[] =
        "action,time_us,device,memory,pool,pool_name,stream,pointer,bytes,tag,source,detail\n"
        "start,0,,,,,,,,,,\"'cupool trace 1\"\n";
    mutex_take(&tracer_mutex);
    const char *pattern = started ? NULL : os_setting("CUPOOL_TRACE");
    started = true;
    const char *why = "the name is too long";
    bool wanted = pattern && *pattern;
    if (wanted && setting_expand_path(pattern, path, sizeof path))
        file = os_log_open(path, &why);
    bool open = wanted && file && os_log_append(file, head, sizeof head - 1, &why);
    if (open) {
        start_ns = os_now_ns();
        tracing = true;
        /* If this fails, the trace lacks only its exit row, as that of a killed process does. */
        (void)atexit(tracer_exit);
    }
    os_mutex_drop(&tracer_mutex);
    if (wanted && !open)
        complain(path, why);
}

void tracer_after_fork(void) {
    tracing = false;
    tracer_mutex = (OsMutex){0};
}

static void add_pool(Text *text, const Row *row) {
    static const char *const kinds[] = {[CUPOOL_MEMORY_DEVICE] = "device",
                                        [CUPOOL_MEMORY_HOST] = "host",
                                        [CUPOOL_MEMORY_PINNED] = "pinned",
                                        [CUPOOL_MEMORY_MANAGED] = "managed"};
    const Pool *pool = row->pool;
    if (!pool) {
        text_add(text, ",,,");
        return;
    }
    text_add(text, "%" PRId32 ",%s,%" PRIu64 ",", pool->device->info.ordinal,
             kinds[row->memory ? row->memory : pool->provider.ops->memory], pool->id);
    text_add_field(text, pool->name);
}

static void write_row(Row row) {
    ASSERT_NO_LOCKS();
    char bytes[ROW_BYTES];
    Text text = text_begin(bytes, sizeof bytes);
    text_add(&text, "%s,%" PRIu64 ",", row.action, (os_now_ns() - start_ns) / 1000);
    add_pool(&text, &row);
    /* With a precision of 0, the number 0 has no digits. */
    text_add(&text, ",%.0" PRIu64 ",%#.0" PRIx64 ",", row.stream ? row.stream->serial : 0,
             row.pointer);
    if (row.bytes)
        text_add(&text, "%" PRIu64, *row.bytes);
    const char *fields[] = {row.label.tag, row.label.source, row.detail};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        text_add(&text, ",");
        text_add_field(&text, fields[i]);
    }
    text_add(&text, "\n");
    const char *why;
    if (!os_log_append(file, bytes, text.length, &why) && atomic_exchange(&tracing, false))
        complain(path, why);
}

void tracer_exit(void) {
    if (tracer_is_on() && !atomic_exchange(&exit_written, true))
        write_row((Row){.action = "exit"});
}

/* The stream is unlocked for the write. The block counts as freed meanwhile, so that no other call
 * can find it, and nothing reuses its memory until the caller goes on. */
void tracer_block(Block *block, bool allocated, Label label) {
    const Segment *segment = block_segment(block);
    Stream *stream = segment->stream;
    Origin origin = allocated ? segment->origin : ORIGIN_HEAP;
    Row row = {.action = allocated ? "alloc" : "free",
               .pool = segment->pool,
               .memory = segment->memory,
               .stream = stream,
               .pointer = block_address(block),
               .bytes = &block->bytes,
               .label = label,
               .detail = origin == ORIGIN_SPILLED ? "spilled"
                         : origin == ORIGIN_GRAPH ? "graph"
                                                  : NULL};
    uint8_t state = block->state;
    block->state = BLOCK_FREED;
    lock_drop(&stream->lock);
    write_row(row);
    lock_take(&stream->lock);
    block->state = state;
}

void tracer_reserved(Pool *pool, uint64_t bytes) {
    if (pool->traced_bytes != bytes)
        write_row((Row){.action = "reserved", .pool = pool, .bytes = &bytes});
    pool->traced_bytes = bytes;
}

void tracer_failure(const Call *call, const Pool *pool, uint64_t bytes, Label label) {
    char detail[DETAIL_BYTES];
    (void)snprintf(detail, sizeof detail, "%s: %s", call->name, call->message);
    write_row((Row){.action = "fail",
                    .pool = pool,
                    .stream = pool ? call->stream : NULL,
                    .bytes = pool ? &bytes : NULL,
                    .label = label,
                    .detail = detail});
}
