/* Tracks a graph from its capture to its death, so that blocks it uses are not reused meanwhile. */
#pragma once

#include "core/objects.h"

/* Notes the capture under way on the stream that the call names, in both. Only such a call
 * may touch the graph: another thread could destroy it at any moment otherwise. */
CUresult capture_follow(Call *call);

/* Null is a no-op. */
void capture_drop(Capture *capture);
