/* A block's label, which is its tag and source, and its rows in the trace. A block with either
 * stays off the short paths. These need the lock of the block's stream, and writing a row drops it
 * for a moment. */
#pragma once

#include "core/objects.h"

/* Stores a new block's label, and traces its allocation. Returns false if there is no memory. */
bool label_begin(Block *block, Label label);

/* Traces the free of a block that is labelled or traced, and frees its label. */
void label_end(Block *block);

/* The strings last for as long as the lock is held. */
Label label_of(Block *block);
