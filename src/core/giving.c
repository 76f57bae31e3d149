#include "core/giving.h"

#include "core/arena.h"
#include "core/retire.h"
#include "core/stream.h"

/* A stream that comes back for its memory keeps this much, since asking the driver for it at every
 * turn would cost more than the memory is worth. */
#define TRIFLE_BYTES (8 * MIB)
/* Pages take far longer to give and get back. So the streams of a paged pool keep this fraction of
 * the room between them. */
#define PAGED_TRIFLE_SHARE 64
/* A thread that is back on the same stream within this time never left it. It keeps its
 * memory, if all the streams could keep as much within a fraction of the room. */
#define NO_PAUSE_NS 500000
#define KEPT_SHARE  8
/* Within that fraction, a paged pool's streams also keep their memory however long their threads
 * pause, and even if one thread goes from stream to stream among this few. */
#define FEW_STREAMS 4

static _Thread_local const Arena *grown_last;

static bool is_trifle(const Arena *arena, uint64_t bytes) {
    const Pool *pool = arena->pool;
    return bytes <= TRIFLE_BYTES ||
           (pool_is_paged(pool) && bytes * pool->arena_count <= pool->room / PAGED_TRIFLE_SHARE);
}

bool giving_can_afford(const Arena *arena, uint64_t bytes) {
    const Pool *pool = arena->pool;
    return bytes <= TRIFLE_BYTES || bytes * pool->arena_count <= pool->room / KEPT_SHARE;
}

void giving_after_free(Arena *arena) {
    Giving *giving = &arena->giving;
    uint64_t bytes = giving_is_due(arena, 0) ? arena_retire(arena, RETIRE_SPARE, UINT64_MAX) : 0;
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
    bool stayed = grown_last == arena;
    bool keeps = pool_is_paged(pool) ? stayed || pool->arena_count <= FEW_STREAMS
                                     : stayed && os_now_ns() - giving->given_at < NO_PAUSE_NS;
    return is_trifle(arena, giving->given_bytes) || giving->growths == growths ||
           (keeps && giving_can_afford(arena, giving->given_bytes));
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

/* A stream that may be destroyed at any time gives even a trifle, which would be stranded. */
static bool is_worth_giving(const Arena *arena) {
    const Stream *stream = arena->stream;
    if (!pool_is_paged(arena->pool))
        return arena->pool->provider.ops->remaps;
    return !stream_outlives_blocks(stream) || !is_trifle(arena, heap_bytes(&arena->heap));
}

void giving_reset(Arena *arena) {
    bool gives = !arena->graph_heap && is_worth_giving(arena) && may_have_takers(arena);
    arena->giving.learned_for = 0;
    arena->giving.below = gives ? heap_bytes(&arena->heap) / 2 : 0;
}
