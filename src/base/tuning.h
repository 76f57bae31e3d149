/* Every number that steers how a pool gets, passes on and gives back memory, each with its reason.
 * None of them affects safety. */
#pragma once

#include "os/os.h"

/* ---- Chunks ---- */

/* A driver pool reserves memory in steps of this. */
#define DRIVER_POOL_STEP (32 * MIB)
/* The driver maps memory in multiples of this, so a smaller chunk or page would save nothing. */
#define MIN_CHUNK (2 * MIB)
/* The driver takes about as long to grow by this much as by any less. */
#define USUAL_CHUNK (64 * MIB)
/* Up to this size a pool doubles, so that one with a few blocks holds little more than those. */
#define YOUNG_BYTES (8 * MIB)
/* A chunk for small blocks is at most this fraction of those so far, or else MIN_CHUNK. */
#define SMALL_CHUNK_SHARE 128
/* Pinned and locked memory is scarce, so its chunks are rounded up only to this. */
#define MINIMAL_STEP (64 * KIB)

/* A chunk goes back to a driver pool only when all of it is free, so each split chunk may strand
 * memory. These limit that, as fractions of the pool's room: one split chunk, all of them, and
 * their holes. Tighter limits pack no better, and soon make a training step call the driver. */
#define ONE_CHUNK_SHARE  64
#define ALL_CHUNKS_SHARE 4
#define HOLES_SHARE      100
/* Past those limits, blocks of up to MIN_CHUNK still share a chunk, so many to each. That is at
 * most one of the driver pool's steps, which a single block would pin there too. */
#define GROUP_BLOCKS (DRIVER_POOL_STEP / MIN_CHUNK)

/* A whole chunk serves a request only if that leaves at most this fraction of it unused. */
#define WHOLE_SLACK 32

/* A server waits at every request, and would each time give its cache to the driver and take it
 * back. So short of a synchronize, a pool offers its free memory to other libraries only if that is
 * this fraction of what they could have anyway. */
#define OFFERED_SHARE 8

/* ---- Pages ---- */

/* An expandable pool grows by at least this fraction of its size, which is the most that a single
 * stream then wastes. */
#define STEP_SHARE 512
/* Only a hole's whole pages can be unmapped, so it loses about one page. A page is therefore a
 * small part of the room, and of the block that it is mapped for. */
#define PAGE_SHARE      256
#define PAGES_PER_BLOCK 16
/* Larger pages are faster to map, so a pool uses them for this first share of its room. */
#define SPARE_SHARE           8
#define SPARE_PAGE_SHARE      1024
#define SPARE_PAGES_PER_BLOCK 2

/* ---- Pausing ---- */

/* A pause fills this fraction of the host's free memory at a time, so that this many processes can
 * pause at once without running it out. */
#define BACKUP_STEP_SHARE 64
/* A resume whose room is taken while it maps tries again so often. It spreads its waits over the
 * time of so many attempts, so that two processes seldom meet twice. */
#define MAX_RESUME_RACES  4
#define BACK_OFF_ATTEMPTS 4

/* ---- Between streams ---- */

/* A stream takes at least this much from the pool's idle memory, so that small blocks seldom need
 * the pool's lock. */
#define MIN_LEASE (16 * KIB)
/* Large blocks that start within this many bytes share a cache line of bookkeeping, so threads that
 * lease alternately each take this much. */
#define MIN_THREAD_LEASE (4 * MIB)
/* No call may cost more for there being many streams or holes. So it asks about this many streams,
 * and passes over this many holes that are of no use to it. */
#define MAX_ASKED  16
#define MAX_LOOKED 64
/* A fence on an idle stream finishes in a few microseconds, and growing takes hundreds. A thread
 * that was preempted for all of that time still asks a few times. */
#define STEAL_POLL_NS   50000
#define MIN_STEAL_POLLS 3
/* An allocation looks again so often when another thread has taken its fit or grown the pool. It
 * waits for such a growth at most this long, which is several times what one takes. */
#define MAX_ALLOC_RACES    8
#define GROWTH_PATIENCE_NS 2000000
/* Where the GPU may not be fenced, dead streams' and exports' memory comes back only if the
 * host waits. It does so at this much, which is too much for a server to reach at every request. */
#define MAX_UNFENCED_GPU_BYTES (512 * MIB)
/* A dead stream counts for at least this much there, since its records take the host's memory. */
#define MIN_DEAD_BYTES (256 * KIB)
/* So many streams that have no handle keep their native streams, since a buffer may open its stream
 * again. Any more are parked. */
#define MAX_CLOSED_STREAMS 64
/* max_queued_bytes is by default this fraction of the device. */
#define DEFAULT_QUEUE_SHARE 8

/* ---- Asking the driver ---- */

/* While fences are in flight, one call in this many polls them: a poll costs as much as dozens of
 * allocations. */
#define POLL_PERIOD 16
/* A fence costs as much as the driver's own free. So while a stream has one in flight, small device
 * blocks that are freed after it wait for the next poll to get theirs, up to this many bytes. */
#define MAX_UNFENCED_BYTES (2 * MIB)
/* cuMemGetInfo takes as long as fifty allocations, so its answer is reused for this long. */
#define MEASURE_LASTS_NS 1000000
/* One wait for the GPU serves this many slow frees of adopted memory, or this many bytes of them.
 */
#define MAX_SLOW_FREES      32
#define MAX_SLOW_FREE_BYTES (256 * MIB)

/* ---- Host memory ---- */

/* One query of the driver takes about as long as pinning this much memory. */
#define BYTES_PER_POLL (4 * KIB)
/* With this many allocations between two polls, their cost does not matter. */
#define AMPLE_ALLOCS 128
/* The most that a stream holds beyond its live host blocks, in order to poll less. */
#define MAX_SLACK (16 * MIB)
/* When no cached allocation fits a request, they are all freed if they add up to more than this and
 * to more than half of the memory in use. */
#define TOLERATED_BYTES (64 * MIB)

/* ---- Checked pools ---- */

/* The quarantine holds this fraction of the most that has been live, or else this much. */
#define QUARANTINE_SHARE 8
#define MIN_QUARANTINE   (64 * MIB)
/* A block is examined as it leaves, so this many frees at most come between a bug and its report.
 */
#define MAX_QUARANTINED 1024
/* This much is then read of each end. More would cost more than the copy's own call. */
#define EXAMINED_END_BYTES (16 * KIB)
