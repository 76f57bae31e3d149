#ifndef CUPOOL_TRANSFERS_H
#define CUPOOL_TRANSFERS_H

#include "contender.h"

/* Prints the tables for copies, scopes and pinned pools. torch's members may be null. */
void report_transfers(const Torch *torch);

#endif
