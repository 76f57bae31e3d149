#include "core/damage.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A bug in a loop damages a block in every iteration. So at most this many reports are kept for
 * later calls to fail with, and any more are only printed. */
#define MAX_KEPT 64

typedef struct Report {
    Link link;
    uint64_t number, pool_id;
    int32_t ordinal;
    char message[MESSAGE_BYTES];
} Report;

/* Under table_lock. */
static List reports;
static _Atomic uint32_t kept_count;
static _Atomic uint64_t last_number;

void damage_scan(Damage *damage, uint64_t address, const uint8_t *copy, uint64_t bytes) {
    if (!bytes || (copy[0] == POISON && memcmp(copy, copy + 1, bytes - 1) == 0))
        return;
    for (uint64_t i = 0; i < bytes; i++) {
        if (copy[i] != POISON && !damage->count++) {
            damage->first = address + i;
            memset(damage->sample, POISON, sizeof damage->sample);
            memcpy(damage->sample, copy + i, min_u64(bytes - i, sizeof damage->sample));
        }
        damage->last = copy[i] != POISON ? address + i : damage->last;
    }
}

/* ---- Words ---- */

static void add_site(Text *text, const Site *site) {
    char code[2 * NAME_BYTES];
    if (!*site->source)
        os_name_code(site->code, code, sizeof code);
    text_add_words(text, *site->source ? site->source : code);
}

static void add_bytes(Text *text, const Damage *damage, const Guard *guard) {
    int64_t first = (int64_t)(damage->first - guard->address);
    uint64_t length = damage->last - damage->first + 1;
    if (damage->count == 1)
        text_add(text, "The byte at offset %" PRId64 " was changed, to", first);
    else
        text_add(text, "%" PRIu64 " bytes from offset %" PRId64 " to %" PRId64 " were changed, to",
                 damage->count, first, (int64_t)(damage->last - guard->address));
    for (uint64_t i = 0; i < min_u64(length, DAMAGE_SAMPLE); i++)
        text_add(text, " %02x", damage->sample[i]);
    text_add(text, "%s.", length > DAMAGE_SAMPLE ? " and so on" : "");
}

static void describe(Text *text, const Damage *damage, const Guard *guard) {
    const Pool *pool = guard->pool;
    bool is_inside = damage->first - guard->address < guard->bytes;
    text_add(text, "something wrote %s a block of %" PRIu64 " bytes%s. ",
             is_inside                        ? "to"
             : damage->first < guard->address ? "before the start of"
                                              : "past the end of",
             guard->bytes, is_inside ? " after it was freed" : "");
    add_bytes(text, damage, guard);
    text_add(text, " The block is at %#" PRIx64, guard->address);
    if (*guard->tag) {
        text_add(text, ", with the tag \"");
        text_add_words(text, guard->tag);
        text_add(text, "\"");
    }
    text_add(text, ", in pool \"");
    text_add_words(text, pool->name);
    if (device_is_gpu(pool->device))
        text_add(text, "\" on GPU %d. It was allocated at ", pool->device->info.ordinal);
    else
        text_add(text, "\" on the host. It was allocated at ");
    add_site(text, &guard->allocated);
    lock_take(&table_lock);
    bool is_freed = guard->is_freed;
    lock_drop(&table_lock);
    text_add(text, is_freed ? ", and freed at " : ", and is still live");
    if (is_freed)
        add_site(text, &guard->freed);
    text_add(text,
             ". The write came earlier than this report; %s. To find it, check the pool after "
             "each step, or run under compute-sanitizer",
             is_inside
                 ? "look for a pointer that outlived the block, or for work on another stream "
                   "that the block was not marked for"
                 : "check the sizes and indices of the code that writes to this block");
}

/* ---- Reports ---- */

void damage_report(const Damage *damage, Guard *guard) {
    if (!damage->count || guard->is_reported)
        return;
    guard->is_reported = true;
    Report made = {.number = ++last_number,
                   .pool_id = guard->pool->id,
                   .ordinal = guard->pool->device->info.ordinal};
    Text text = text_begin(made.message, sizeof made.message);
    describe(&text, damage, guard);
    (void)fprintf(stderr, "cupool: %s\n", made.message);
    Report *report = kept_count < MAX_KEPT ? malloc(sizeof *report) : NULL;
    if (!report)
        return;
    *report = made;
    WITH_LOCK (&table_lock) {
        list_append(&reports, &report->link);
        kept_count++;
    }
}

static bool is_for(const Report *report, const Device *device, const Pool *pool) {
    return pool ? report->pool_id == pool->id : !device || report->ordinal == device->info.ordinal;
}

static Report *take(const Device *device, const Pool *pool) {
    lock_take(&table_lock);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a report that was freed has left the list. */
    Report *report = LIST_FIRST(Report, &reports);
    while (report && !is_for(report, device, pool))
        report = LIST_NEXT(Report, report);
    if (report) {
        list_remove(&reports, &report->link);
        kept_count--;
    }
    lock_drop(&table_lock);
    return report;
}

bool damage_check_none(Call *call, const Device *device, const Pool *pool) {
    Report *report = kept_count ? take(device, pool) : NULL;
    if (!report)
        return true;
    call_fail(call, CUPOOL_ERROR_CORRUPTED, "%s", report->message);
    free(report);
    return false;
}

uint64_t damage_count(void) {
    return last_number;
}

void damage_print_untaken(uint64_t count) {
    for (Report *report; (report = take(NULL, NULL)); free(report))
        if (report->number <= count)
            (void)fprintf(stderr, "cupool: no call took this report before the exit: %s\n",
                          report->message);
}
