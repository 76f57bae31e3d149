/* Sharing pools and blocks with another process. */
#pragma once

#include "core/objects.h"
#include "feature/descriptor.h"

/* These work on the objects that the call names, whose device or stream has been checked. They
 * report errors by failing the call. */
void share_export_pool(Call *call, void *out, uint64_t *os_handle);
void share_export_block(Call *call, uint64_t ptr, void *out);
Pool *share_import_pool(Call *call, const Descriptor *descriptor, uint64_t os_handle);
bool share_import_block(Call *call, const Descriptor *descriptor, cupool_buffer *out);
