/* Copies and fills of every form. */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_PARTS 3

static const Block pageable = {.memory = CUPOOL_MEMORY_HOST};

static bool is_remote(const Block *block, const Stream *stream) {
    return block->memory == CUPOOL_MEMORY_DEVICE &&
           block->device->ordinal != stream->device->ordinal;
}

static bool is_out_of_order(const Block *block, const Stream *stream) {
    const Stream *home = block_whole(block)->home;
    return !stream->native && home && home->native;
}

static bool is_local_to_the_gpu(const Block *block, const Stream *stream) {
    return stream->native && !is_remote(block, stream) &&
           (block->memory == CUPOOL_MEMORY_DEVICE || (block->spilled && block->device->context));
}

/* Whether the caller may move it as soon as a copy returns. */
static bool is_fleeting(const Block *block) {
    return block->memory == CUPOOL_MEMORY_HOST ||
           (block->memory == CUPOOL_MEMORY_PINNED && !block_is_known(block));
}

/* One call, and what the model expects of it. */
typedef struct Job {
    const Handle *handle;
    Stream *stream;
    uint32_t flags; /* but for CUPOOL_COPY_ORDERED */
    bool ordered, wrong_device, may_be_refused, waits;
    Moment before;
} Job;

static bool job_begin(Job *job, const Block *block, uint32_t flags) {
    const Handle *handle = !block ? NULL : one_in(16) ? stream_pick(NULL) : stream_pick_for(block);
    *job = (Job){.handle = handle, .stream = handle ? handle->stream : NULL, .flags = flags};
    return handle != NULL;
}

/* The same, for a call that can be told that the stream follows the blocks' allocations. */
static bool job_begin_with_flags(Job *job, const Block *block, uint32_t flags) {
    bool begun = job_begin(job, block, flags);
    job->ordered = one_in(4);
    return begun;
}

static uint32_t job_flags(const Job *job) {
    return job->flags | (job->ordered ? CUPOOL_COPY_ORDERED : 0);
}

static void job_add_side(Job *job, const Block *block, const Block *other, bool writes) {
    Stream *stream = job->stream;
    job->wrong_device |= is_out_of_order(block, stream) ||
                         (is_remote(block, stream) && !is_local_to_the_gpu(other, stream));
    job->may_be_refused |= mark_may_be_refused(block, stream);
    job->waits |=
        !stream->native || (job->flags & CUPOOL_COPY_WAIT) || (!job->flags && is_fleeting(block));
    /* A real driver may read pageable memory at once, so the caller leaves it unchanged. */
    if (!writes && block->memory == CUPOOL_MEMORY_HOST && job->flags == CUPOOL_COPY_ASYNC_HOST)
        order_for(NULL, block, false);
    job->ordered = job->ordered && order_after_allocation(stream, block);
    order_for(stream, block, writes);
    job->before = moment_now(stream);
}

static void job_add(Job *job, const Block *to, const Block *from) {
    job_add_side(job, to, from, true);
    job_add_side(job, from, to, false);
}

static bool job_succeeded(const Job *job, cupool_status status) {
    if (job->may_be_refused && !job->ordered && status == CUPOOL_ERROR_CAPTURE)
        return false;
    STATUS(status, job->wrong_device ? CUPOOL_ERROR_WRONG_DEVICE : CUPOOL_OK);
    if (!status && job->waits)
        moment_passed(job->before);
    return !status;
}

static void job_used(const Job *job, Block *block, bool wrote) {
    use_note(block, job->waits ? NULL : job->stream, wrote);
}

static uint32_t some_flags(uint32_t all) {
    return one_in(2) ? 0 : one_in(4) ? below(all + 1) : (1U << below(3)) & all;
}

static bool has_contents(const void *block, const void *unused) {
    return block_is_usable(block, unused) && ((const Block *)block)->run_count;
}

static bool is_beside(const void *item, const void *device) {
    const Block *block = item;
    return block_is_usable(block, NULL) &&
           (!device || block->device == device || block->memory != CUPOOL_MEMORY_DEVICE);
}

static uint64_t some_offset(const Block *block, uint64_t bytes) {
    return one_in(2) ? 0 : below((uint32_t)(block->bytes - bytes + 1));
}

/* Rows of a run in one block, on their way to another. */
typedef struct Part {
    Block *to, *from;
    Run run; /* of the first row */
    uint64_t offset, rows, to_pitch, from_pitch;
} Part;

static bool part_pick(Part *part, const Job *job, Block *from, bool pitched) {
    Block *to = from ? block_claim(is_beside, one_in(4) ? NULL : job->stream->device) : NULL;
    if (!to)
        return false;
    Run run = run_pick(from);
    uint64_t rows = pitched ? lesser(1 + below(4), lesser(run.bytes, to->bytes)) : 1;
    uint64_t to_pitch = to->bytes / rows;
    uint64_t from_pitch = run.bytes / rows;
    run.bytes = lesser(to_pitch, from_pitch);
    if (pitched && one_in(2))
        run.bytes = 1 + below((uint32_t)run.bytes);
    if (one_in(2))
        to_pitch = run.bytes;
    *part = (Part){to,   from,     run,       some_offset(to, (rows - 1) * to_pitch + run.bytes),
                   rows, to_pitch, from_pitch};
    return true;
}

static void part_note(const Part *part, const Job *job) {
    for (uint64_t row = 0; row < part->rows; row++) {
        Run run = run_part(part->run, row * part->from_pitch, part->run.bytes);
        run.offset = part->offset + row * part->to_pitch;
        run_note(part->to, run);
    }
    job_used(job, part->from, false);
    job_used(job, part->to, true);
}

void copy_from(Block *from) {
    Job job;
    Part parts[MAX_PARTS];
    cupool_ptr dsts[MAX_PARTS];
    cupool_ptr srcs[MAX_PARTS];
    uint64_t sizes[MAX_PARTS];
    bool pitched = one_in(4);
    uint32_t most = pitched || !one_in(4) ? 1 : MAX_PARTS;
    uint32_t count = 0;
    if (!job_begin_with_flags(&job, from, some_flags(7)))
        return;
    for (Part *part = parts; count < most && part_pick(part, &job, from, pitched); part++) {
        dsts[count] = part->to->ptr + part->offset;
        srcs[count] = part->from->ptr + part->run.offset;
        sizes[count] = part->run.bytes;
        job_add(&job, part->to, part->from);
        from = ++count < most ? block_claim(has_contents, NULL) : NULL;
    }
    if (!count)
        return;
    cupool_stream stream = job.handle->value;
    cupool_status status;
    SAY("    with flags %" PRIu32, job_flags(&job));
    if (pitched)
        status = CALL(cupool_copy_2d, *dsts, parts->to_pitch, *srcs, parts->from_pitch, *sizes,
                      parts->rows, stream, job_flags(&job));
    else if (most > 1)
        status = CALL(cupool_copy_batch, dsts, srcs, sizes, count, stream, job_flags(&job));
    else
        status = CALL(cupool_copy, *dsts, *srcs, *sizes, stream, job_flags(&job));
    if (job_succeeded(&job, status))
        for (uint32_t i = 0; i < count; i++)
            part_note(&parts[i], &job);
}

void act_copy(void) {
    copy_from(block_claim(has_contents, NULL));
}

unsigned char *array_new(Run run) {
    unsigned char *array = malloc(run.bytes + 1);
    CHECK(array);
    pattern_paint(array, run.bytes + 1, run.pattern);
    return array;
}

/* Spoils it first, in case a copy has yet to read it. */
void array_free(unsigned char *array, uint64_t bytes) {
    for (uint64_t i = 0; i < bytes; i += 61)
        ((volatile unsigned char *)array)[i] ^= 0xff;
    free(array);
}

void act_upload(void) {
    Job job;
    Block *to = block_claim(block_is_usable, NULL);
    if (!job_begin_with_flags(&job, to, 0))
        return;
    Run run = {0, lesser(to->bytes, model.window), pattern_new()};
    run.offset = some_offset(to, run.bytes);
    unsigned char *array = array_new(run);
    job_add(&job, to, &pageable);
    if (job_succeeded(&job, CALL(cupool_copy, to->ptr + run.offset, (uintptr_t)array, run.bytes,
                                 job.handle->value, job_flags(&job)))) {
        run_note(to, run);
        job_used(&job, to, true);
    }
    array_free(array, run.bytes);
}

void act_download(void) {
    Job job;
    const Block *from = block_claim(has_contents, NULL);
    if (!job_begin_with_flags(&job, from, 0))
        return;
    Run run = run_pick(from);
    Run old = {0, run.bytes, pattern_new()};
    unsigned char *array = array_new(old);
    job_add(&job, &pageable, from);
    if (job_succeeded(&job, CALL(cupool_copy, (uintptr_t)array, from->ptr + run.offset, run.bytes,
                                 job.handle->value, job_flags(&job))) &&
        !pattern_holds(array, run.bytes, run.pattern))
        FAIL("a download found the wrong bytes in block %" PRIu32, from->serial);
    EQUAL(array[run.bytes], pattern_byte(old.pattern, run.bytes));
    free(array);
}

void act_fill(void) {
    static const uint32_t repeats[] = {[1] = 0x01010101, [2] = 0x00010001, [4] = 1};
    Job job;
    Block *to = block_claim(block_is_usable, NULL);
    uint32_t width = 1U << below(3);
    if (!job_begin_with_flags(&job, to, some_flags(3)) || to->bytes < width)
        return;
    uint32_t value = pattern_new().first >> (32 - 8 * width);
    Run run = {0, lesser(to->bytes, model.window) / width * width, {value * repeats[width], 0, 0}};
    run.offset = some_offset(to, run.bytes) / width * width;
    job_add_side(&job, to, &pageable, true);
    job.waits |= to->memory == CUPOOL_MEMORY_HOST;
    if (job_succeeded(&job, CALL(cupool_fill, to->ptr + run.offset, value, width, run.bytes,
                                 job.handle->value, job_flags(&job)))) {
        run_note(to, run);
        job_used(&job, to, true);
    }
}

void act_format(void) {
    Job job;
    const Block *from = block_claim(has_contents, NULL);
    char text[32];
    char wanted[32];
    uint64_t shown;
    if (!job_begin(&job, from, 0))
        return;
    Run run = run_pick(from);
    job_add(&job, &pageable, from);
    (void)snprintf(wanted, sizeof wanted, "%d", pattern_byte(run.pattern, 0));
    if (job_succeeded(&job, CALL(cupool_format, from->ptr + run.offset, 1, CUPOOL_TYPE_UINT8,
                                 job.handle->value, text, sizeof text, &shown)))
        CHECK(shown == 1 && strcmp(text, wanted) == 0);
}

static bool is_managed(const void *block, const void *unused) {
    return block_is_usable(block, unused) &&
           ((const Block *)block)->memory == CUPOOL_MEMORY_MANAGED;
}

void act_move_managed(void) {
    Job job;
    Block *block = block_claim(is_managed, NULL);
    int32_t ordinal = model.devices[below(model.device_count)].ordinal;
    if (!job_begin(&job, block, 0) || !job.stream->native)
        return;
    job_add_side(&job, block, block, false);
    if (job_succeeded(&job, CALL(cupool_managed_prefetch, block->ptr, block->bytes, ordinal,
                                 job.handle->value)))
        job_used(&job, block, false);
    OK(cupool_managed_advise, block->ptr, block->bytes, CUPOOL_ADVICE_READ_MOSTLY + below(6),
       ordinal);
}

void act_limit_workers(void) {
    uint32_t limit = one_in(2) ? UINT32_MAX : below(3);
    uint32_t found;
    if (!be_alone())
        return;
    OK(cupool_workers_set_limit, limit);
    OK(cupool_workers_get_limit, &found);
    CHECK(found <= lesser(limit, 11));
}
