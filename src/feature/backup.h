/* Moving a paused pool's contents to host memory and back. */
#pragma once

#include "core/objects.h"

/* These need the pool's pages frozen, and copy on the stream that the call names. They wait even
 * after a failure, since the backup or the pages are then about to go. The first makes the backup.
 */
bool backup_save(Call *call, Pool *pool);
bool backup_restore(Call *call, Pool *pool);
