/* CUPOOL_LEAKS: prints the live blocks at exit, in groups. */
#pragma once

#include "base/call.h"

/* Registers the report with atexit if the variable is 1. Fails the call if its value is invalid. */
bool leaks_watch(Call *call);

/* Prints the report now and not at exit, if it was asked for and has not been printed yet. */
void leaks_print(void);
