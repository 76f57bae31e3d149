/* Opening and closing devices. */
#pragma once

#include "core/objects.h"

/* These return a device with a user added, or fail the call. */
Device *device_open(Call *call, int32_t ordinal);
Device *device_wrap(Call *call, CUcontext context, bool owned);

/* Finishes opening a device that has just gained a user. It may have been closed until now, so this
 * restores its default stream. On failure it drops that user and returns null. */
Device *device_finish_opening(Call *call, Device *device);

/* Fails the call unless an ordinal is the host's or a GPU's. */
bool device_check_ordinal(Call *call, int32_t ordinal);

void device_drop_user(Call *call, Device *device);
