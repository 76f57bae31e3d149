/* The receiver's connections to senders; see api/wire.h. */
#pragma once

#include "api/wire.h"
#include "base/lock.h"

/* A sender. The connection closes with the last claim on it. */
typedef struct Peer {
    Link link;
    uint64_t name;
    int socket;
    OsMutex talking; /* held from a claim's first request until its last reply */

    /* Under table_lock. */
    uint64_t users, last_id;
    List undelivered; /* dropped claims whose ASK_DROP did not fit in the socket */

    /* See api/mirrors.h. */
    List mirrors;
    uint64_t kept_generation; /* of the unused pages that stay mapped, or 0 if none do */
} Peer;

/* The receiver's record of one hold. */
typedef struct Claim {
    Link link;
    Peer *peer;
    uint64_t id;
    struct Mirror *mirror;
    uint64_t start, end; /* it uses every page that overlaps this range of the sender's addresses */
} Claim;

/* Connects to a sender if need be, and makes a claim with a new id. It sends no request yet. */
Claim *claim_open(Call *call, uint64_t name);

/* With the peer's mutex: makes a request, and waits for its reply or fails the call. The caller
 * closes the file either way. */
bool claim_ask(Call *call, const Claim *claim, Verb verb, uint64_t value, Reply *reply, int *file);

/* check_reply fails the call if a reply is not sound, and check_file if its file did not arrive. */
bool check_reply(Call *call, bool is_sound);
bool check_file(Call *call, int file);

/* Gives a Claim's hold back, if it has one, and frees it. It never waits. */
void claim_drop(void *claim);

void peers_after_fork(void);
