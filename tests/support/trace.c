#include "trace.h"

#include <ctype.h>
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define ROW_BYTES 16384

enum { VERB, ID, BYTES, DEVICE, MEMORY, DETAIL, COLUMNS, MAX_FIELDS = 64 };

typedef struct Live {
    uint64_t id, bytes;
    uint32_t slot;
} Live;

typedef struct Reader {
    Trace *trace;
    int columns[COLUMNS]; /* where each is in a row, or -1 */
    size_t capacity, spare_count;
    uint64_t live_bytes;
    void *live; /* a tree, by id */
    uint32_t *spare_slots;
} Reader;

/* ---- Steps ---- */

static int by_id(const void *a, const void *b) {
    uint64_t first = ((const Live *)a)->id;
    uint64_t second = ((const Live *)b)->id;
    return (first > second) - (first < second);
}

/* There is always room for the frees of all that is live. */
static bool make_room(Reader *reader) {
    Trace *trace = reader->trace;
    if (trace->allocations < reader->capacity)
        return true;
    size_t capacity = 2 * reader->capacity + 1024;
    Step *steps = realloc(trace->steps, 2 * capacity * sizeof *steps);
    trace->steps = steps ? steps : trace->steps;
    uint32_t *slots = realloc(reader->spare_slots, capacity * sizeof *slots);
    reader->spare_slots = slots ? slots : reader->spare_slots;
    reader->capacity = steps && slots ? capacity : reader->capacity;
    return steps && slots;
}

static void add_free(Reader *reader, Live *live) {
    Trace *trace = reader->trace;
    tdelete(live, &reader->live, by_id);
    reader->live_bytes -= live->bytes;
    reader->spare_slots[reader->spare_count++] = live->slot;
    trace->steps[trace->count++] = (Step){0, live->slot, true};
    free(live);
}

static const char *add_alloc(Reader *reader, uint64_t id, uint64_t bytes) {
    Trace *trace = reader->trace;
    Live *live = make_room(reader) ? calloc(1, sizeof *live) : NULL;
    if (live)
        *live = (Live){.id = id, .bytes = bytes};
    if (!live || !tsearch(live, &reader->live, by_id)) {
        free(live);
        return "out of memory";
    }
    live->slot =
        reader->spare_count ? reader->spare_slots[--reader->spare_count] : (uint32_t)trace->slots++;
    reader->live_bytes += bytes;
    if (trace->peak_bytes < reader->live_bytes)
        trace->peak_bytes = reader->live_bytes;
    trace->allocations++;
    trace->steps[trace->count++] = (Step){bytes, live->slot, false};
    return NULL;
}

/* ---- Rows ---- */

/* Ends each field in place, and drops the quotes. */
static int split(char *row, char *fields[MAX_FIELDS]) {
    int count = 1;
    char *to = fields[0] = row;
    for (bool quoted = false; *row; row++) {
        if (*row == '"') {
            quoted = !quoted;
        } else if (*row == ',' && !quoted && count < MAX_FIELDS) {
            *to++ = '\0';
            fields[count++] = to;
        } else {
            *to++ = *row;
        }
    }
    *to = '\0';
    return count;
}

static const char *read_header(Reader *reader, char **fields, int count) {
    static const char *const names[COLUMNS] = {"action", "id",     "bytes",
                                               "device", "memory", "detail"};
    for (int column = 0; column < COLUMNS; column++) {
        reader->columns[column] = -1;
        for (int i = 0; i < count; i++)
            if (strcmp(fields[i], names[column]) == 0 ||
                (column == ID && strcmp(fields[i], "pointer") == 0))
                reader->columns[column] = i;
        if (column <= BYTES && reader->columns[column] < 0)
            return "the header is neither action,id,bytes nor CUPOOL_TRACE's";
    }
    return NULL;
}

static bool read_number(const char *text, uint64_t *number) {
    char *end;
    errno = 0;
    *number = strtoull(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
    return isdigit((unsigned char)*text) && !*end && !errno;
}

static const char *read_row(Reader *reader, char **fields, int count) {
    const char *row[COLUMNS];
    for (int column = 0; column < COLUMNS; column++) {
        int at = reader->columns[column];
        if (at >= count)
            return "the row has too few fields";
        row[column] = at < 0 ? "" : fields[at];
    }
    bool ours = reader->columns[MEMORY] >= 0;
    bool is_free = strcmp(row[VERB], "free") == 0;
    if (strcmp(row[VERB], "start") == 0 && !strstr(row[DETAIL], "cupool trace 1"))
        return "this trace has a later version";
    if (!is_free && strcmp(row[VERB], "alloc") != 0)
        return ours ? NULL : "a row's action is alloc or free";
    if (ours && strcmp(row[MEMORY], "device") != 0 && strcmp(row[DEVICE], "-1") != 0)
        return NULL;
    Live wanted;
    if (!read_number(row[ID], &wanted.id) || !read_number(row[BYTES], &wanted.bytes))
        return "the id and the bytes are whole numbers";
    Live **found = tfind(&wanted, &reader->live, by_id);
    if (found ? !is_free && !ours : is_free)
        return is_free ? "this id is not allocated" : "this id is already allocated";
    /* A graph's block can die with no row. */
    if (found)
        add_free(reader, *found);
    return is_free ? NULL : add_alloc(reader, wanted.id, wanted.bytes);
}

static const char *read_rows(Reader *reader, gzFile file, size_t *line) {
    static char row[ROW_BYTES];
    const char *problem = NULL;
    while (!problem && gzgets(file, row, sizeof row)) {
        /* A full disk leaves CUPOOL_TRACE's last row unfinished. */
        if (*line && reader->columns[MEMORY] >= 0 && !strchr(row, '\n') && gzeof(file))
            break;
        row[strcspn(row, "\r\n")] = '\0';
        char *fields[MAX_FIELDS];
        int count = split(row + (strncmp(row, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0), fields);
        if (++*line == 1)
            problem = read_header(reader, fields, count);
        else if (count > 1 || *fields[0])
            problem = read_row(reader, fields, count);
    }
    int error = Z_OK;
    gzerror(file, &error);
    if (!problem && error != Z_OK)
        problem = "the file is cut short or damaged";
    return problem || reader->trace->peak_bytes ? problem : "nothing is allocated";
}

bool trace_read(const char *path, Trace *trace) {
    *trace = (Trace){0};
    Reader reader = {.trace = trace};
    gzFile file = gzopen(path, "rb");
    size_t line = 0;
    const char *problem = file ? read_rows(&reader, file, &line) : "it cannot be opened";
    gzclose(file);
    while (reader.live)
        add_free(&reader, *(Live **)reader.live);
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

void trace_name(const char *path, char name[TRACE_NAME_BYTES]) {
    const char *file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    (void)snprintf(name, TRACE_NAME_BYTES, "%.*s", (int)strcspn(file, ".|"), file);
}
