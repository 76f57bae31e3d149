#include "core/note.h"

#include "core/tracer.h"

#include <stdlib.h>
#include <string.h>

/* A block's record has no room for a label, so its segment has a table of them once one is needed.
 * Each is the tag and then the source, both terminated. */
static char **place_of(const Block *block) {
    Segment *segment = segment_of(block->span);
    if (segment->origin != ORIGIN_HEAP)
        return &segment->single_label;
    return segment->labels ? &segment->labels[block_granule(block)] : NULL;
}

static bool keep(Block *block, const char *tag, const char *source) {
    Segment *segment = segment_of(block->span);
    if (!place_of(block))
        segment->labels = calloc(span_granules(&segment->span), sizeof(char *));
    size_t tag_bytes = strlen(tag) + 1;
    size_t source_bytes = strlen(source) + 1;
    char **place = place_of(block);
    if (!place || !(*place = malloc(tag_bytes + source_bytes)))
        return false;
    memcpy(*place, tag, tag_bytes);
    memcpy(*place + tag_bytes, source, source_bytes);
    return true;
}

bool note_begin(Block *block, Label label) {
    bool labelled = label.tag || label.source;
    if (labelled && !keep(block, label.tag ? label.tag : "", label.source ? label.source : ""))
        return false;
    bool traced = tracer_is_on();
    block->noted = labelled || traced;
    if (traced)
        tracer_alloc(block, label);
    return true;
}

void note_end(Block *block) {
    if (tracer_is_on())
        tracer_free(block);
    char **place = place_of(block);
    if (place) {
        free(*place);
        *place = NULL;
    }
    block->noted = false;
}

Label note_label(Block *block) {
    char **place = place_of(block);
    const char *tag = place ? *place : NULL;
    return tag ? (Label){tag, tag + strlen(tag) + 1} : (Label){"", ""};
}
