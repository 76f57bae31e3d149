/* Leaves a forked child with consistent bookkeeping, so that the host device still works there. */
#ifndef CUPOOL_API_FORK_H
#define CUPOOL_API_FORK_H

/* Called before the first object is made, and before the driver starts. */
void fork_watch(void);

#endif
