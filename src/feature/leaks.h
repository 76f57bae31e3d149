/* CUPOOL_LEAKS: prints the live blocks at exit, in groups. */
#pragma once

#include "base/call.h"

/* Arranges that, if it is asked for. Fails the call if the setting is bad. */
bool leaks_watch(Call *call);
