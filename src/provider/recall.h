/* Recalling exported pages from the processes that have mapped them.
 *
 * A receiver keeps a page mapped after it has finished with it, since the same memory is often sent
 * again. That mapping would keep the memory alive after this process has unmapped it. So each
 * receiver is given one end of a socket pair, the bell. When this process shuts the other end, or
 * dies, the receivers unmap the pages that they are not using, and close theirs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns a new descriptor for the bell, or OS_NO_FILE. It sets generation, which is never 0 and
 * changes with each recall. */
int recall_open_bell(uint64_t *generation);

/* Call this before unmapping an exported page. With may_wait, it waits briefly for the receivers to
 * unmap their pages. */
void recall_pages(bool may_wait);

void recall_after_fork(void);
