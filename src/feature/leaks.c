#include "feature/leaks.h"

#include "base/settings.h"
#include "base/text.h"
#include "feature/live.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The blocks of one pool, stream, tag and source. */
typedef struct Group {
    cupool_live_block all; /* with their bytes summed, and the greatest age */
    uint64_t count;
} Group;

typedef struct Leaks {
    Group *groups;
    size_t count, room;
    uint64_t blocks, bytes;
} Leaks;

/* The id of the process that asked for the report. A forked child inherits the exit handler, but
 * must not report its parent's blocks. */
static _Atomic uint64_t watcher;

/* Set only once the report is complete. If the process exits while another thread is still
 * printing it, the exit handler prints it again in full. */
static atomic_bool printed;

static int compare(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static int by_identity(const void *first, const void *second) {
    const cupool_live_block *a = &((const Group *)first)->all;
    const cupool_live_block *b = &((const Group *)second)->all;
    int order = compare(a->pool_id, b->pool_id);
    order = order ? order : compare(a->stream_id, b->stream_id);
    order = order ? order : strcmp(a->tag, b->tag);
    return order ? order : strcmp(a->source, b->source);
}

static int largest_first(const void *a, const void *b) {
    int order = compare(((const Group *)b)->all.bytes, ((const Group *)a)->all.bytes);
    return order ? order : by_identity(a, b);
}

/* Combines the groups that have the same identity. */
static void merge(Leaks *leaks) {
    if (!leaks->count)
        return;
    qsort(leaks->groups, leaks->count, sizeof(Group), by_identity);
    Group *last = leaks->groups;
    for (const Group *next = last + 1; next < leaks->groups + leaks->count; next++) {
        if (by_identity(last, next) != 0) {
            *++last = *next;
            continue;
        }
        last->count += next->count;
        last->all.bytes += next->all.bytes;
        last->all.age_ms = max_u64(last->all.age_ms, next->all.age_ms);
    }
    leaks->count = (size_t)(last - leaks->groups) + 1;
}

/* Merging before growing keeps the array near the number of groups. */
static void make_room(Leaks *leaks) {
    merge(leaks);
    if (leaks->count < leaks->room / 2)
        return;
    size_t room = 2 * leaks->room + 64;
    Group *larger = realloc(leaks->groups, room * sizeof *larger);
    if (larger) {
        leaks->groups = larger;
        leaks->room = room;
    }
}

/* If there is no memory for a block's group, the block still counts in the totals. */
static void add(void *argument, const cupool_live_block *block) {
    Leaks *leaks = argument;
    leaks->blocks++;
    leaks->bytes += block->bytes;
    if (leaks->count == leaks->room)
        make_room(leaks);
    if (leaks->count < leaks->room)
        leaks->groups[leaks->count++] = (Group){*block, 1};
}

static void add_named(Text *text, const char *before, const char *words, const char *after) {
    if (!*words)
        return;
    text_add(text, "%s", before);
    text_add_words(text, words);
    text_add(text, "%s", after);
}

static void print_group(const Group *group) {
    const cupool_live_block *all = &group->all;
    char bytes[256 + 3 * NAME_BYTES * ESCAPED_BYTES];
    Text text = text_begin(bytes, sizeof bytes);
    text_add(&text, "%14" PRIu64 " bytes in %" PRIu64 " block%s", all->bytes, group->count,
             group->count == 1 ? "" : "s");
    add_named(&text, ", tag \"", all->tag, "\"");
    add_named(&text, ", from ", all->source, "");
    add_named(&text, ", pool \"", all->pool_name, "\"");
    if (!all->pool_id)
        text_add(&text, ", adopted");
    if (all->ordinal == CUPOOL_HOST)
        text_add(&text, " on the host");
    else
        text_add(&text, " on GPU %" PRId32, all->ordinal);
    (void)fprintf(stderr, "%s, stream %" PRIu64 ", up to %" PRIu64 ".%" PRIu64 " s old\n", bytes,
                  all->stream_id, all->age_ms / 1000, all->age_ms % 1000 / 100);
}

void leaks_print(void) {
    if (watcher != os_process_id() || printed)
        return;
    Leaks leaks = {0};
    live_visit(NULL, add, &leaks);
    merge(&leaks);
    (void)fprintf(stderr, "cupool: live at exit: %" PRIu64 " bytes in %" PRIu64 " block%s\n",
                  leaks.bytes, leaks.blocks, leaks.blocks == 1 ? "" : "s");
    if (leaks.count)
        qsort(leaks.groups, leaks.count, sizeof(Group), largest_first);
    for (size_t i = 0; i < leaks.count; i++)
        print_group(&leaks.groups[i]);
    free(leaks.groups);
    printed = true;
}

bool leaks_watch(Call *call) {
    bool wanted = false;
    uint64_t nobody = 0;
    if (!setting_read_switch(call, "CUPOOL_LEAKS", &wanted))
        return false;
    if (!wanted || !atomic_compare_exchange_strong(&watcher, &nobody, os_process_id()) ||
        atexit(leaks_print) == 0)
        return true;
    watcher = 0;
    return FAIL_NO_RECORD(call);
}
