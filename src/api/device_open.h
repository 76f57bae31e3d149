/* Opening and closing devices. */
#pragma once

#include "core/objects.h"

/* These return a device with a user added, or fail the call. */
Device *device_open(Call *call, int32_t ordinal);
Device *device_wrap(Call *call, CUcontext context, bool owned);

/* The same for a device that has just been given that user, and may have been closed. */
Device *device_finish_opening(Call *call, Device *device);

/* Fails the call unless an ordinal is the host's or a GPU's. */
bool device_check_ordinal(Call *call, int32_t ordinal);

void device_drop_user(Call *call, Device *device);
