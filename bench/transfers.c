/* Times copies, packed uploads and pinned blocks. Every copy is timed until it has finished. */
#include "transfers.h"

#include "contenders.h"
#include "timing.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define KIB         UINT64_C(1024)
#define MIB         (1024 * KIB)
#define MAX_BYTES   (1024 * MIB)
#define RANGES      1000
#define RANGE_BYTES 256

typedef enum { DRIVER, TORCH, CUPOOL, WAYS } Way;

typedef struct End {
    uint64_t address;
    bool on_gpu, pageable;
} End;

static void keep_best(double *best, double time) {
    if (*best == 0 || time < *best)
        *best = time;
}

static void print_size(uint64_t bytes) {
    int unit = (bytes >= KIB) + (bytes >= MIB) + (bytes >= 1024 * MIB);
    printf("%" PRIu64 " %s", bytes >> 10 * unit, (const char *[]){"B", "KiB", "MiB", "GiB"}[unit]);
}

/* 0 stands for what was not measured. */
static void print_time(double time) {
    if (time > 0)
        printf(" | %.*f", time < 100, time);
    else
        printf(" |");
}

/* ---- Copies ---- */

static void copy(const Torch *torch, Way way, End to, End from, uint64_t bytes, int times) {
    if (way == TORCH)
        torch->copy(to.address, to.on_gpu, from.address, from.on_gpu, bytes, times,
                    contenders_synchronize);
    for (int i = 0; way != TORCH && i < times; i++) {
        if (way == DRIVER)
            must_drive(cu.cuMemcpyAsync(to.address, from.address, bytes, native_stream));
        else
            must(cupool_copy(to.address, from.address, bytes, stream, 0));
        /* cupool's pageable copy has waited. */
        if (way == DRIVER || !(to.pageable || from.pageable))
            contenders_synchronize();
    }
}

/* Prints each way's microseconds a copy, and how many times faster cupool is than the driver. */
static void compare(const Torch *torch, End to, End from, uint64_t bytes) {
    double best[WAYS] = {0};
    bool pageable = to.pageable || from.pageable;
    int times = bytes <= (pageable ? 256 * KIB : 16 * MIB) ? 50
                : bytes <= 16 * MIB || !pageable           ? 5
                                                           : 1;
    for (int round = 0; round < (bytes <= 16 * MIB ? 25 : 7); round++) {
        for (Way way = 0; way < WAYS; way++) {
            if (way == TORCH && !torch->copy)
                continue;
            double start = now_ns();
            copy(torch, way, to, from, bytes, times);
            keep_best(&best[way], (now_ns() - start) / 1e3 / times);
        }
    }
    for (Way way = 0; way < WAYS; way++)
        print_time(best[way]);
    printf(" | %.2f", best[DRIVER] / best[CUPOOL]);
}

static void report_pageable(const Torch *torch, End gpu) {
    char *memory = table(MAX_BYTES, 1);
    End host = {(uintptr_t)memset(memory, 1, MAX_BYTES), false, true};
    uint32_t workers;
    must(cupool_workers_get_limit(&workers));
    printf("\n| pageable, %" PRIu32 " workers | up, µs: driver | PyTorch | cupool | times faster | "
           "down, µs: driver | PyTorch | cupool | times faster |\n"
           "|---|--:|--:|--:|--:|--:|--:|--:|--:|\n",
           workers);
    for (uint64_t bytes = 256; bytes <= MAX_BYTES; bytes *= 2) {
        printf("| ");
        print_size(bytes);
        compare(torch, gpu, host, bytes);
        compare(torch, host, gpu, bytes);
        printf(" |\n");
    }
    free(memory);
}

static void report_direct(const Torch *torch, End gpu) {
    cupool_pool_options options = {.struct_size = sizeof options, .memory = CUPOOL_MEMORY_PINNED};
    cupool_pool pool;
    End host = {0};
    End other = {gpu.address + MAX_BYTES / 2, true, false};
    must(cupool_pool_create(device, &options, &pool));
    must(cupool_alloc(pool, 256 * MIB, stream, &host.address));
    const struct {
        const char *name;
        End to, from;
    } kinds[] = {{"pinned up", gpu, host}, {"pinned down", host, gpu}, {"on the GPU", other, gpu}};
    printf("\n| copy | µs: driver | PyTorch | cupool | share of the driver's speed |\n"
           "|---|--:|--:|--:|--:|\n");
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        for (uint64_t bytes = MIB; bytes <= 256 * MIB; bytes *= 16) {
            printf("| %s, ", kinds[i].name);
            print_size(bytes);
            compare(torch, kinds[i].to, kinds[i].from, bytes);
            printf(" |\n");
        }
    }
    must(cupool_free(host.address, stream));
    must(cupool_pool_trim(pool, 0));
    must(cupool_release(pool));
}

/* ---- Scopes ---- */

/* The driver's destinations exist already. The scope's time includes making and freeing its own. */
static void report_scope(cupool_pool pool, End gpu) {
    static cupool_ptr srcs[RANGES];
    static cupool_ptr dsts[RANGES];
    static uint64_t sizes[RANGES];
    for (int i = 0; i < RANGES; i++) {
        srcs[i] = (uintptr_t)table(RANGE_BYTES, 1);
        sizes[i] = RANGE_BYTES;
    }
    double best[3] = {0};
    for (int round = 0; round < 25; round++) {
        for (int way = 0; way < 3; way++) {
            double start = now_ns();
            cupool_scope scope = 0;
            if (way)
                must(cupool_scope_create(pool, stream, NULL, &scope));
            for (uint64_t i = 0; i < RANGES && way == 0; i++)
                must_drive(cu.cuMemcpyAsync(gpu.address + i * RANGE_BYTES, srcs[i], RANGE_BYTES,
                                            native_stream));
            for (int i = 0; i < RANGES && way == 1; i++)
                must(cupool_scope_upload(scope, srcs[i], RANGE_BYTES, &dsts[i]));
            if (way == 2)
                must(cupool_scope_upload_batch(scope, srcs, sizes, RANGES, dsts));
            if (way)
                must(cupool_scope_synchronize(scope));
            else
                contenders_synchronize();
            must(cupool_release(scope));
            keep_best(&best[way], (now_ns() - start) / 1e3);
        }
    }
    printf("\n| 1,000 uploads of 256 B | µs | times faster |\n|---|--:|--:|\n");
    const char *names[] = {"a driver call each", "a scope, a call each", "a scope, one batch"};
    for (int way = 0; way < 3; way++)
        printf("| %s | %.0f | %.1f |\n", names[way], best[way], best[0] / best[way]);
    for (int i = 0; i < RANGES; i++)
        free((void *)(uintptr_t)srcs[i]);
}

/* ---- Pinned blocks ---- */

static void report_pinned_pair(const Torch *torch, uint64_t bytes) {
    const Contender *contenders[WAYS] = {&driver_pinned, torch->pinned, &pinned};
    const size_t pairs[WAYS] = {20, 20000, 20000};
    Step *steps = table(pairs[CUPOOL], 2 * sizeof *steps);
    for (size_t i = 0; i < 2 * pairs[CUPOOL]; i++)
        steps[i] = (Step){bytes, 0, i % 2};
    double best[WAYS] = {0};
    for (Way way = 0; way < WAYS; way++)
        if (contenders[way])
            contenders[way]->open();
    for (int round = 0; round < 9; round++) {
        for (Way way = 0; way < WAYS; way++) {
            uint64_t slot;
            double start = now_ns();
            if (!contenders[way])
                continue;
            contenders[way]->replay(steps, 2 * pairs[way], &slot);
            keep_best(&best[way], (now_ns() - start) / (double)pairs[way]);
        }
    }
    printf("| ");
    print_size(bytes);
    for (Way way = 0; way < WAYS; way++)
        print_time(best[way]);
    printf(" | ");
    print_size(pinned.peak_reserved());
    printf(" |\n");
    for (Way way = 0; way < WAYS; way++)
        if (contenders[way])
            contenders[way]->close();
    free(steps);
}

void report_transfers(const Torch *torch) {
    cupool_pool pool;
    End gpu = {.on_gpu = true};
    must(cupool_pool_create(device, NULL, &pool));
    must(cupool_alloc(pool, MAX_BYTES, stream, &gpu.address));
    report_pageable(torch, gpu);
    report_direct(torch, gpu);
    report_scope(pool, gpu);
    must(cupool_free(gpu.address, stream));
    must(cupool_release(pool));

    printf("\n| pinned block | ns a pair: driver | PyTorch | cupool | cupool has pinned |\n"
           "|---|--:|--:|--:|--:|\n");
    for (uint64_t bytes = 4 * KIB; bytes <= 16 * MIB; bytes *= 16)
        report_pinned_pair(torch, bytes);
}
