#ifndef CUPOOL_CONTENTION_H
#define CUPOOL_CONTENTION_H

/* Prints the table for many threads that allocate and free on one stream. */
void report_contention(void);

#endif
