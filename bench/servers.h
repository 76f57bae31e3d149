#ifndef CUPOOL_SERVERS_H
#define CUPOOL_SERVERS_H

#include "loads/subject.h"

/* Prints how fast work runs that moves between streams, beside the driver's pool. */
void report_servers(Subject *subject);

#endif
