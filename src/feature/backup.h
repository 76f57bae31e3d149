/* Moving a paused pool's contents to host memory and back. */
#pragma once

#include "core/objects.h"

/* These need the pool's pages frozen, and copy on the stream that the call names. backup_save also
 * allocates the backup. Both wait for their copies even after a failure, since the caller is then
 * about to free the backup or the pages. */
bool backup_save(Call *call, Pool *pool);
bool backup_restore(Call *call, Pool *pool);
