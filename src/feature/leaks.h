/* CUPOOL_LEAKS: prints the live blocks at exit, in groups. */
#ifndef CUPOOL_FEATURE_LEAKS_H
#define CUPOOL_FEATURE_LEAKS_H

#include "base/call.h"

/* Arranges that, if it is asked for. Fails the call if the setting is bad. */
bool leaks_watch(Call *call);

#endif
