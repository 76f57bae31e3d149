/* The records of a checked pool.
 *
 * Each of its blocks has a red zone on either side, and a guard that remembers where it was
 * allocated and freed. Once a freed block could be reused, it goes into the pool's quarantine
 * instead. The zones, and a block in quarantine, are filled with poison, so any other byte there is
 * a bug in the program. free/quarantine.h lets blocks out again. */
#pragma once

#include "core/objects.h"

#define ZONE_BYTES HEAP_UNIT
/* Any common type of float that is made of this byte is a NaN. */
#define POISON 0xFF

/* Where a call was made: a source line if its caller gave one, and otherwise its return address. */
typedef struct Site {
    char source[NAME_BYTES];
    const void *code;
} Site;

typedef struct Guard {
    Range range; /* the block and its zones; under table_lock, in the checker's tree */
    /* Fixed. */
    Pool *pool;
    Stream *home;
    Block *block;
    uint64_t address, bytes;
    Site allocated;
    char tag[NAME_BYTES];
    /* Under table_lock, and fixed once it is freed. */
    bool is_freed;
    Site freed;
    /* Under table_lock. Only a thread that has the checker's mutex takes it out of a list. */
    Link link, fresh_link;
    bool is_fresh;
    /* Under the checker's mutex. */
    uint64_t laid_epoch; /* the epoch in which the fill of its zones was enqueued */
    bool has_zones, is_poisoned, was_examined, is_reported;
} Guard;

typedef struct Checker {
    /* The process runs under compute-sanitizer, which would report cupool's own fills and reads as
     * bugs. So the pool does none, and leaves the checking to the tool. It is fixed. */
    bool leaves_it_to_tool;

    /* Under table_lock. */
    Range *guards;
    List quarantine; /* oldest first */
    List fresh;      /* those of the quarantine that have yet to be poisoned */
    uint64_t count, bytes;
    uint64_t live_bytes, peak_live_bytes;

    /* Held to fill or examine the pool's memory, and to end a guard. It guards the rest. */
    OsMutex mutex;
    List looks, spare_looks; /* see free/examine.h; while it has any, it holds a ref on the pool */
    uint64_t batch; /* counts from 1 the runs of looks that one call enqueues on its stream */
    Provider scratch;
    uint32_t calls_since_poll;
} Checker;

/* Whether this process has ever made a checked pool. */
extern atomic_bool any_pool_is_checked;

/* The source line of this thread's next call, or empty; see cupool_note_source. */
extern _Thread_local char noted_source[NAME_BYTES];

/* Ends that note, so that no later call takes the line for its own. */
static inline void forget_noted_source(void) {
    if (UNLIKELY(atomic_load_explicit(&any_pool_is_checked, memory_order_relaxed)))
        noted_source[0] = 0;
}

/* The bytes that a checked pool adds to a request. The padding in front is as long as the
 * alignment, so that the caller's block is still aligned. */
uint64_t guard_padding(uint64_t bytes, uint64_t alignment);

/* The rest need the lock of the block's stream. */

/* Takes a block that was allocated with that padding, trims it to the block that the caller gets,
 * and gives it a guard. If there is no memory it fails the call, and the caller must free the
 * block. */
Guard *guard_begin(Call *call, Block *block, uint64_t alignment, Label label);

/* Notes the free of a block if its pool is checked, and returns whether it is. */
bool guard_note_free(const Call *call, const Block *block);

/* Puts a freed block of a checked pool into quarantine, if it has a guard. */
bool guard_admit(const Block *block);

/* With the checker's mutex too: takes a guard out of quarantine, and gives its block the padding
 * back. The record is then the caller's. */
void guard_end(Guard *guard);

/* Under table_lock: the first guard that ends after an address, or null. */
static inline Guard *guard_after(const Checker *checker, uint64_t address) {
    Range *found = ranges_find(checker->guards, address, UINT64_MAX, (RangeKey){0});
    return CONTAINER_OF(Guard, range, found);
}
