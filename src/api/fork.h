/* Leaves a forked child with consistent bookkeeping, so that the host device still works there. */
#pragma once

/* Called before the first object is made, and before the driver starts. */
void fork_watch(void);
