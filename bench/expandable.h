#ifndef CUPOOL_BENCH_EXPANDABLE_H
#define CUPOOL_BENCH_EXPANDABLE_H

#include "contender.h"

void report_expandable(const Torch *torch, char *const *paths, int count);

#endif
