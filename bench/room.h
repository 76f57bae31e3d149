#ifndef CUPOOL_ROOM_H
#define CUPOOL_ROOM_H

#include "loads/subject.h"

/* Prints how much of a device the loads need, beside the driver's pool. The paths are traces. */
void report_room(Subject *subject, char *const *paths, int count);

#endif
