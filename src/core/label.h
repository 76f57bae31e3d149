/* What is written down about a block: its label, and its rows in the trace. A block with either is
 * `noted`, which keeps it off the short paths. These need the lock of the block's stream. */
#pragma once

#include "core/objects.h"

/* Notes a new block of a pool, if it has a label or the trace is on. False if there is no memory
 * for that. */
bool label_begin(Block *block, Label label);

/* Notes the end of a block that is noted. */
void label_end(Block *block);

/* It lasts as long as the lock is held. */
Label label_of(Block *block);
