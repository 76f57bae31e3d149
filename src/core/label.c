#include "core/label.h"

#include "core/tracer.h"

#include <stdlib.h>
#include <string.h>

/* A block's record has no room for a label, so its chunk gets a table of them when the first is
 * needed. Each label is one allocation, with the tag and then the source as terminated strings. */
static char **label_slot(const Block *block) {
    Segment *segment = segment_of(block->span);
    if (segment->origin != ORIGIN_HEAP)
        return &segment->single_label;
    char **labels = segment->chunk->labels;
    return labels ? &labels[block_granule(block)] : NULL;
}

static bool keep(Block *block, const char *tag, const char *source) {
    if (!label_slot(block)) {
        Chunk *chunk = segment_of(block->span)->chunk;
        char **none = NULL;
        char **labels = calloc((chunk->bytes >> block->span->shift) + 1, sizeof(char *));
        if (!atomic_compare_exchange_strong(&chunk->labels, &none, labels))
            free((void *)labels);
    }
    size_t tag_bytes = strlen(tag) + 1;
    size_t source_bytes = strlen(source) + 1;
    char **slot = label_slot(block);
    if (!slot || !(*slot = malloc(tag_bytes + source_bytes)))
        return false;
    memcpy(*slot, tag, tag_bytes);
    memcpy(*slot + tag_bytes, source, source_bytes);
    return true;
}

bool label_begin(Block *block, Label label) {
    bool labelled = label.tag || label.source;
    if (labelled && !keep(block, label.tag ? label.tag : "", label.source ? label.source : ""))
        return false;
    bool traced = tracer_is_on();
    block->extras = labelled || traced ? BLOCK_LABELLED_OR_TRACED : 0;
    if (traced)
        tracer_block(block, true, label);
    return true;
}

void label_end(Block *block) {
    if (tracer_is_on())
        tracer_block(block, false, (Label){0});
    char **slot = label_slot(block);
    if (slot) {
        free(*slot);
        *slot = NULL;
    }
    block->extras &= (uint8_t)~BLOCK_LABELLED_OR_TRACED;
}

Label label_of(Block *block) {
    char **slot = label_slot(block);
    const char *tag = slot ? *slot : NULL;
    return tag ? (Label){tag, tag + strlen(tag) + 1} : (Label){"", ""};
}
