#include "api/mirrors.h"

#include "base/tuning.h"
#include "core/device.h"
#include "os/socket.h"
#include "provider/pages.h"
#include "provider/unmaps.h"

#include <stdlib.h>

/* Pages that are not in use are unmapped after this long at the latest, so that a process which
 * receives no more is left with no thread and no socket. */
#define MAX_WATCH_MS 10000

/* Pages and mirrors are known by the sender's addresses. Only a mirror's base is an address in this
 * process. */
typedef struct MirroredPage {
    Range range;
    uint64_t users;
} MirroredPage;

typedef struct Mirror {
    Link link; /* in its peer */
    uint64_t start, end;
    CUdeviceptr base;
    uint64_t users;
    Range *pages;
} Mirror;

/* It guards every peer's mirrors and generations. Whatever leaves a mirror is listed for unmapping
 * before this is dropped. Nobody calls the driver or waits for a sender under it. */
static OsMutex mirroring;

static MirroredPage *first_in(const Mirror *mirror, uint64_t start, uint64_t end) {
    Range *found = start < end ? ranges_find(mirror->pages, start, end, (RangeKey){0}) : NULL;
    return CONTAINER_OF(MirroredPage, range, found);
}

static uint64_t address_in(const Mirror *mirror, uint64_t theirs) {
    return mirror->base + (theirs - mirror->start);
}

/* ---- Unmapping ---- */

static void unmap_unused(Peer *peer, Mirror *mirror, uint64_t start, uint64_t end) {
    for (MirroredPage *page; (page = first_in(mirror, start, end));) {
        start = page->range.end;
        if (page->users)
            continue;
        unmaps_add_page(address_in(mirror, page->range.start), start - page->range.start);
        mirror->pages = ranges_remove(mirror->pages, &page->range);
        free(page);
    }
    if (mirror->pages || mirror->users)
        return;
    if (mirror->base)
        unmaps_add_addresses(mirror->base, mirror->end - mirror->start);
    list_remove(&peer->mirrors, &mirror->link);
    free(mirror);
}

static void stop_keeping(Peer *peer) {
    peer->kept_generation = 0;
    LIST_FOR_EACH (Mirror, mirror, &peer->mirrors)
        unmap_unused(peer, mirror, mirror->start, mirror->end);
}

void mirror_leave(Claim *claim) {
    Mirror *mirror = claim->mirror;
    if (!mirror)
        return;
    mutex_take(&mirroring);
    for (MirroredPage *page = first_in(mirror, claim->start, claim->end); page;
         page = first_in(mirror, page->range.end, claim->end))
        page->users--;
    mirror->users--;
    if (!claim->peer->kept_generation)
        unmap_unused(claim->peer, mirror, claim->start, claim->end);
    os_mutex_drop(&mirroring);
    claim->mirror = NULL;
}

/* ---- Listening for a recall ---- */

typedef struct Watch {
    Link link;
    Claim *claim; /* has no hold, and only keeps the peer */
    uint64_t generation;
    int bell;
} Watch;

/* Under table_lock, so that a fork finds every bell. */
static List watches;

/* Closing the bell tells the sender that the memory has gone back. */
static void end_watch(Watch *watch) {
    Peer *peer = watch->claim->peer;
    mutex_take(&mirroring);
    if (peer->kept_generation == watch->generation)
        stop_keeping(peer);
    os_mutex_drop(&mirroring);
    unmaps_finish();
    claim_drop(watch->claim);
    WITH_LOCK (&table_lock) {
        list_remove(&watches, &watch->link);
        os_file_close(&watch->bell);
    }
    free(watch);
}

static void *listen_for_recall(void *watch) {
    os_socket_wait(((Watch *)watch)->bell, MAX_WATCH_MS);
    end_watch(watch);
    return NULL;
}

/* Starts keeping unused pages mapped for the sender's present generation, with a thread that
 * listens for their recall. The sender may have unmapped the pages of an earlier generation, so the
 * unused ones among those are unmapped first. If there is no bell or no thread, no unused pages are
 * kept. */
static void keep_generation(Peer *peer, uint64_t generation, int *bell) {
    Watch *watch = NULL;
    Call unused;
    mutex_take(&mirroring);
    if (peer->kept_generation != generation) {
        stop_keeping(peer);
        watch = *bell != OS_NO_FILE ? calloc(1, sizeof *watch) : NULL;
    }
    Claim *claim = watch ? claim_open(call_begin(&unused, "a watch"), peer->name) : NULL;
    if (claim)
        peer->kept_generation = generation;
    os_mutex_drop(&mirroring);
    if (!claim) {
        free(watch);
        return;
    }
    *watch = (Watch){.claim = claim, .generation = generation, .bell = *bell};
    *bell = OS_NO_FILE;
    WITH_LOCK (&table_lock)
        list_append(&watches, &watch->link);
    if (!os_thread_start(listen_for_recall, watch))
        end_watch(watch);
}

void mirrors_after_fork(void) {
    LIST_FOR_EACH (Watch, watch, &watches)
        os_file_close(&watch->bell);
}

/* ---- Mapping ---- */

static bool join_mirror(Call *call, Claim *claim, const Reply *held) {
    mutex_take(&mirroring);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a mirror that was freed has left the list. */
    Mirror *mirror = LIST_FIRST(Mirror, &claim->peer->mirrors);
    while (mirror && (mirror->start != held->start || mirror->end != held->end))
        mirror = LIST_NEXT(Mirror, mirror);
    if (!mirror && (mirror = malloc(sizeof *mirror))) {
        *mirror = (Mirror){.start = held->start, .end = held->end};
        list_append(&claim->peer->mirrors, &mirror->link);
    }
    if (mirror)
        mirror->users++;
    os_mutex_drop(&mirroring);
    claim->mirror = mirror;
    claim->start = claim->end = held->ptr;
    if (!mirror)
        return FAIL_NO_RECORD(call);
    return mirror->base ||
           driver_ok(call,
                     DEVICE_CALL(call->stream->device,
                                 driver.cuMemAddressReserve(&mirror->base, held->end - held->start,
                                                            MIN_CHUNK, 0, 0)),
                     "reserve addresses");
}

/* Adds the page at the claim's end to the claim, if it is mapped. */
static bool use_next_page(Claim *claim, MirroredPage *new_page) {
    Mirror *mirror = claim->mirror;
    mutex_take(&mirroring);
    if (new_page)
        mirror->pages = ranges_insert(mirror->pages, &new_page->range);
    MirroredPage *page = first_in(mirror, claim->end, claim->end + 1);
    if (page) {
        page->users++;
        claim->end = page->range.end;
    }
    os_mutex_drop(&mirroring);
    return page != NULL;
}

static bool is_next_page(const Claim *claim, const Reply *page) {
    const Mirror *mirror = claim->mirror;
    mutex_take(&mirroring);
    bool overlaps = first_in(mirror, page->start, page->end);
    os_mutex_drop(&mirroring);
    return !overlaps && (page->start | page->end) % MIN_CHUNK == 0 &&
           mirror->start <= page->start && page->start <= claim->end && claim->end < page->end &&
           page->end <= mirror->end;
}

static void map_next_page(Call *call, Claim *claim) {
    Device *device = call->stream->device;
    MirroredPage *page = calloc(1, sizeof *page);
    int file = OS_NO_FILE;
    Reply reply;
    if ((page || FAIL_NO_RECORD(call)) &&
        claim_ask(call, claim, ASK_PAGE, claim->end, &reply, &file) &&
        check_reply(call, is_next_page(claim, &reply)) && check_file(call, file) &&
        driver_ok(call,
                  DEVICE_CALL(device, pages_import(file, address_in(claim->mirror, reply.start),
                                                   reply.end - reply.start, device->info.ordinal)),
                  "map the sender's memory")) {
        page->range = (Range){.start = reply.start, .end = reply.end};
        use_next_page(claim, page);
    } else {
        free(page);
    }
    os_file_close(&file);
}

uint64_t mirror_map(Call *call, Claim *claim, const Reply *held, int *bell) {
    if (!check_reply(call, (held->start | held->end) % MIN_CHUNK == 0 && held->generation &&
                               held->start <= held->ptr && held->ptr < held->end && held->bytes &&
                               held->bytes <= held->end - held->ptr &&
                               held->end - held->start <= 2 * HEAP_MAX_BYTES))
        return 0;
    keep_generation(claim->peer, held->generation, bell);
    join_mirror(call, claim, held);
    while (!call->status && claim->end < held->ptr + held->bytes)
        if (!use_next_page(claim, NULL))
            map_next_page(call, claim);
    return call->status ? 0 : address_in(claim->mirror, held->ptr);
}
