#ifndef CUPOOL_BESIDE_COPY_H
#define CUPOOL_BESIDE_COPY_H

/* Prints the table for frees on another stream, made while a thread is in a pageable copy. */
void report_beside_copy(void);

#endif
