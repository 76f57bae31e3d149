#include "replay.h"

#include "contenders.h"
#include "timing.h"

#define WARM_REPLAYS 2

double best(const double times[ROUNDS]) {
    double least = times[0];
    for (int round = 1; round < ROUNDS; round++)
        least = times[round] < least ? times[round] : least;
    return least;
}

double time_replay(const Contender *contender, const Step *steps, size_t count, uint64_t *slots) {
    double start = now_ns();
    contender->replay(steps, count, slots);
    return now_ns() - start;
}

void measure(const Trace *trace, const Contender *const *contenders, size_t count,
             Result *results) {
    uint64_t *slots = table(trace->slots, sizeof *slots);
    double(*cold)[ROUNDS] = table(count, sizeof *cold);
    double(*warm)[ROUNDS] = table(count, sizeof *warm);
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < count; i++) {
            const Contender *contender = contenders[i];
            if (!contender)
                continue;
            double start = now_ns();
            contender->open();
            contender->replay(trace->steps, trace->count, slots);
            contenders_synchronize();
            cold[i][round] = (now_ns() - start) / 1e6;
            contender->replay(trace->steps, trace->count, slots);
            for (int replay = 0; replay < WARM_REPLAYS; replay++)
                warm[i][round] += time_replay(contender, trace->steps, trace->count, slots) /
                                  WARM_REPLAYS / (double)trace->allocations;
            results[i].memory = (double)contender->peak_reserved() / (double)trace->peak_bytes;
            contender->close();
        }
    }
    for (size_t i = 0; i < count; i++) {
        results[i].cold_ms = best(cold[i]);
        results[i].warm_ns = best(warm[i]);
    }
    free(slots);
    free(cold);
    free(warm);
}
