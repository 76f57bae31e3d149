/* While a thread waits inside the driver's pageable copy, some driver calls on other threads wait
 * too, such as cuEventCreate. This shows whether a free on another stream makes one of them. */
#include "beside_copy.h"

#include "contenders.h"
#include "latency.h"
#include "timing.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define ROUNDS        3
#define BLOCKS        64
#define BLOCK_BYTES   65536
#define HEAD_START_US 10000
#define STALL_US      100000

typedef struct Stream {
    cupool_stream handle;
    CUstream native;
} Stream;

typedef struct Round {
    const Contender *contender;
    Stream copier, consumer;
    /* The last block is the copy's source. */
    uint64_t blocks[BLOCKS + 1];
    Latency *latency;
} Round;

static Stream open_stream(void) {
    Stream made;
    must(cupool_stream_create(device, CUPOOL_STREAM_NON_BLOCKING, &made.handle));
    must(cupool_stream_get_native(made.handle, (void **)&made.native));
    return made;
}

/* The stream runs nothing more until the word at gate is 1. */
static void stall(Stream stalled, void *gate) {
    must_drive(
        cu.cuStreamWaitValue32(stalled.native, (uintptr_t)gate, 1, CU_STREAM_WAIT_VALUE_GEQ));
}

static void close_stream(Stream closing) {
    must(cupool_stream_synchronize(closing.handle));
    must(cupool_release(closing.handle));
}

static void *copy_to_pageable(void *argument) {
    static char pageable[BLOCK_BYTES];
    const Round *round = argument;
    contenders_enter_context();
    must_drive(cu.cuMemcpyAsync((uintptr_t)pageable, round->blocks[BLOCKS], BLOCK_BYTES,
                                round->copier.native));
    return NULL;
}

static void *free_on_consumer(void *argument) {
    const Round *round = argument;
    contenders_enter_context();
    for (int i = 0; i < BLOCKS; i++) {
        double start = now_ns();
        if (round->contender == &driver_pool)
            must_drive(cu.cuMemFreeAsync(round->blocks[i], round->consumer.native));
        else
            must(cupool_free(round->blocks[i], round->consumer.handle));
        latency_add(round->latency, now_ns() - start);
    }
    return NULL;
}

static void run_round(const Contender *contender, atomic_uint *gate, Latency *latency) {
    Round round = {.contender = contender,
                   .copier = open_stream(),
                   .consumer = open_stream(),
                   .latency = latency};
    contender->open();
    for (uint32_t slot = 0; slot <= BLOCKS; slot++)
        contender->replay(&(Step){BLOCK_BYTES, slot, false}, 1, round.blocks);
    contenders_synchronize();
    *gate = 0;
    stall(round.copier, gate);
    /* The consumer is stalled too, so that no free can reuse the event of one that has finished. */
    stall(round.consumer, gate);

    pthread_t copying = start_thread(copy_to_pageable, &round);
    usleep(HEAD_START_US);
    pthread_t freeing = start_thread(free_on_consumer, &round);
    usleep(STALL_US);
    *gate = 1;
    pthread_join(copying, NULL);
    pthread_join(freeing, NULL);

    close_stream(round.copier);
    close_stream(round.consumer);
    contender->replay(&(Step){0, BLOCKS, true}, 1, round.blocks);
    contender->close();
}

void report_beside_copy(void) {
    const Contender *contenders[] = {&driver_pool, &named};
    Latency latencies[2] = {0};
    void *gate;
    must_drive(cu.cuMemHostAlloc(&gate, sizeof(atomic_uint), 0));
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < 2; i++)
            run_round(contenders[i], gate, &latencies[i]);
    must_drive(cu.cuMemFreeHost(gate));
    printf("\n| a free on another stream, beside a pageable copy | median, µs | longest, µs |\n"
           "|---|--:|--:|\n");
    for (int i = 0; i < 2; i++)
        printf("| %s | %.1f | %.1f |\n", contenders[i]->name,
               latency_quantile_us(&latencies[i], 0.5), latency_quantile_us(&latencies[i], 1));
}
