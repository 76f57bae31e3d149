/* The list of a pool's segments. */
#pragma once

#include "core/objects.h"

typedef void SegmentVisitor(void *argument, const cupool_segment_info *segment);

/* Calls visit for each segment of a pool, in order of address, with a stream locked. */
void segments_visit(const Pool *pool, SegmentVisitor *visit, void *argument);
