#include "core/giving.h"

#include "core/arena.h"
#include "core/stream.h"

/* A stream that comes back for its memory keeps this much, since asking the driver for it at every
 * turn would cost more than the memory is worth. */
#define TRIFLE_BYTES (8 * MIB)
/* A thread that is back on the same stream within this time never left it. It keeps its
 * memory, if all the streams could keep as much within a fraction of the room. */
#define NO_PAUSE_NS 500000
#define KEPT_SHARE  8

static _Thread_local const Arena *grown_last;

void giving_after_free(Arena *arena) {
    Giving *giving = &arena->giving;
    uint64_t bytes = giving_is_due(arena, 0) ? arena_retire(arena, RETIRE_ALL, UINT64_MAX) : 0;
    if (!bytes)
        return;
    giving->least_live =
        min_u64(giving->given_at ? giving->least_live : UINT64_MAX, arena->live_bytes);
    giving->given_bytes = bytes + (giving->given_at ? giving->given_bytes : 0);
    giving->given_at = os_now_ns();
}

/* growths is the pool's count before this arena's new segment. If no other arena has grown since
 * this one last did, nobody wants its memory. */
static bool was_wasted(const Arena *arena, uint64_t growths) {
    const Giving *giving = &arena->giving;
    const Pool *pool = arena->pool;
    bool affordable = giving->given_bytes * pool->arena_count <= pool->room / KEPT_SHARE;
    return giving->given_bytes <= TRIFLE_BYTES || giving->growths == growths ||
           (affordable && grown_last == arena && os_now_ns() - giving->given_at < NO_PAUSE_NS);
}

void giving_after_growth(Arena *arena) {
    Giving *giving = &arena->giving;
    giving->peak_bytes = max_u64(giving->peak_bytes, heap_bytes(&arena->heap));
    uint64_t growths = arena->pool->growths++;
    if (giving->given_at && was_wasted(arena, growths)) {
        giving->below = giving->least_live / 2;
        giving->learned_for = max_u64(giving->peak_bytes, TRIFLE_BYTES);
    } else if (!giving->learned_for || giving->peak_bytes > 2 * giving->learned_for) {
        /* What a much smaller heap learned says little about this one. */
        giving_reset(arena);
    }
    giving->given_at = 0;
    giving->growths = growths + 1;
    grown_last = arena;
}

/* A program that has one lasting stream, beside a default stream that it does not use, has nobody
 * to give to. */
static bool may_have_takers(const Arena *arena) {
    const Stream *stream = arena->stream;
    return arena->pool->arena_count > 1 || !stream_outlives_blocks(stream) ||
           stream->device->stream_count > (stream->is_default ? 1U : 2U);
}

void giving_reset(Arena *arena) {
    bool gives = arena->pool->provider.ops->remaps && may_have_takers(arena);
    arena->giving.learned_for = 0;
    arena->giving.below = gives ? heap_bytes(&arena->heap) / 2 : 0;
}
