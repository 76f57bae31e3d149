#include "trace.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define MOST_IDS (UINT64_C(1) << 24)

typedef struct Reader {
    Trace *trace;
    size_t capacity, spare_count;
    uint64_t live_bytes;
    Step *live; /* by id; is_free stands for live */
    uint32_t *spare_slots;
} Reader;

static const char *append(Reader *reader, Step step) {
    Trace *trace = reader->trace;
    if (trace->count == reader->capacity) {
        reader->capacity = 2 * reader->capacity + 1024;
        Step *steps = realloc(trace->steps, reader->capacity * sizeof *steps);
        if (!steps)
            return "out of memory";
        trace->steps = steps;
    }
    trace->steps[trace->count++] = step;
    return NULL;
}

static const char *add_free(Reader *reader, uint64_t id) {
    Step *live = &reader->live[id];
    if (!live->is_free)
        return "this id is not allocated";
    live->is_free = false;
    reader->live_bytes -= live->bytes;
    reader->spare_slots[reader->spare_count++] = live->slot;
    return append(reader, (Step){0, live->slot, true});
}

static const char *add_alloc(Reader *reader, uint64_t id, uint64_t bytes) {
    Trace *trace = reader->trace;
    if (reader->live[id].is_free)
        return "this id is already allocated";
    uint32_t slot =
        reader->spare_count ? reader->spare_slots[--reader->spare_count] : (uint32_t)trace->slots++;
    reader->live[id] = (Step){bytes, slot, true};
    reader->live_bytes += bytes;
    if (trace->peak_bytes < reader->live_bytes)
        trace->peak_bytes = reader->live_bytes;
    trace->allocations++;
    return append(reader, (Step){bytes, slot, false});
}

static const char *add_row(Reader *reader, char *row) {
    bool is_free = strncmp(row, "free,", 5) == 0;
    if (!is_free && strncmp(row, "alloc,", 6) != 0)
        return "a row starts with alloc or free, and a comma";
    char *at = strchr(row, ',');
    uint64_t numbers[2];
    for (int i = 0; i < 2; i++) {
        if (*at != ',' || !isdigit((unsigned char)at[1]))
            return "the id and the bytes are whole numbers, after commas";
        numbers[i] = strtoull(at + 1, &at, 10);
    }
    if (*at)
        return "there is more after the bytes";
    if (numbers[0] >= MOST_IDS)
        return "ids end at 16777215";
    return is_free ? add_free(reader, numbers[0]) : add_alloc(reader, numbers[0], numbers[1]);
}

static const char *read_rows(Reader *reader, gzFile file, size_t *line) {
    char row[128];
    const char *problem = NULL;
    while (!problem && gzgets(file, row, sizeof row)) {
        row[strcspn(row, "\r\n")] = '\0';
        if (++*line > 1)
            problem = *row ? add_row(reader, row) : NULL;
        else if (strcmp(row + (strncmp(row, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0), "action,id,bytes") !=
                 0)
            problem = "the header is not action,id,bytes";
    }
    int error = Z_OK;
    gzerror(file, &error);
    if (!problem && error != Z_OK)
        problem = "the file is cut short or damaged";
    if (!problem && !reader->trace->peak_bytes)
        problem = "nothing is allocated";
    for (uint64_t id = 0; !problem && reader->spare_count < reader->trace->slots; id++)
        if (reader->live[id].is_free)
            problem = add_free(reader, id);
    return problem;
}

bool trace_read(const char *path, Trace *trace) {
    *trace = (Trace){0};
    Reader reader = {.trace = trace,
                     .live = calloc(MOST_IDS, sizeof(Step)),
                     .spare_slots = calloc(MOST_IDS, sizeof(uint32_t))};
    gzFile file = gzopen(path, "rb");
    size_t line = 0;
    const char *problem = file ? "out of memory" : "it cannot be opened";
    if (file && reader.live && reader.spare_slots)
        problem = read_rows(&reader, file, &line);
    gzclose(file);
    free(reader.live);
    free(reader.spare_slots);
    if (problem) {
        (void)fprintf(stderr, "%s:%zu: %s\n", path, line, problem);
        trace_free(trace);
    }
    return !problem;
}

void trace_free(Trace *trace) {
    free(trace->steps);
    *trace = (Trace){0};
}
