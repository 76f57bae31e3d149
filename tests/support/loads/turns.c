#include "turns.h"

#include "random.h"

#define MIB        (UINT64_C(1) << 20)
#define ROUNDS     3
#define MAX_BLOCKS 1024

static void take_turn(const Subject *subject, Turns turns, Lane lane, uint32_t number) {
    uint64_t blocks[MAX_BLOCKS];
    uint32_t count = 0;
    uint64_t seed = 1;
    for (uint64_t left = turns.bytes; left && count < MAX_BLOCKS; count++) {
        uint64_t bytes = MIB + random_below(&seed, 31 * MIB);
        bytes = bytes + MIB < left ? bytes : left;
        left -= bytes;
        blocks[count] = subject_alloc(subject, bytes, lane);
        if (count % 8 == 0)
            subject_paint(subject, blocks[count], MIB, number + count, lane);
    }
    subject_dawdle(subject, 500, lane);
    for (uint32_t i = 0; i < count; i++) {
        if (i % 8 == 0)
            subject_check(subject, blocks[i], MIB, number + i, lane);
        subject_free(subject, blocks[i], lane, turns.named);
    }
    if (turns.waits)
        lane_wait(lane);
}

static uint64_t close_all(Subject *subject, const Lane *lanes, uint32_t count) {
    uint64_t peak = subject_peak_reserved(subject);
    for (uint32_t i = 0; i < count; i++)
        lane_close(lanes[i], false);
    subject_close(subject);
    return peak;
}

uint64_t load_turns(Subject *subject, SubjectKind kind, Turns turns) {
    Lane lanes[MAX_LANES];
    CUevent event;
    subject_open(subject, kind);
    DRIVE(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    for (uint32_t i = 0; i < turns.streams; i++)
        lanes[i] = lane_open(subject, false);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        for (uint32_t i = 0; i < turns.streams; i++) {
            take_turn(subject, turns, lanes[i], round * MAX_LANES + i);
            lane_follow(lanes[i + 1 < turns.streams ? i + 1 : 0], lanes[i], event);
        }
    }
    DRIVE(cuEventDestroy(event));
    return close_all(subject, lanes, turns.streams);
}

uint64_t load_one_block_each(Subject *subject, SubjectKind kind, uint32_t streams, uint64_t bytes) {
    Lane lanes[MAX_LANES];
    uint64_t blocks[MAX_LANES];
    subject_open(subject, kind);
    for (uint32_t i = 0; i < streams; i++) {
        lanes[i] = lane_open(subject, false);
        blocks[i] = subject_alloc(subject, bytes, lanes[i]);
        subject_paint(subject, blocks[i], bytes, i, lanes[i]);
    }
    for (uint32_t i = 0; i < streams; i++) {
        subject_check(subject, blocks[i], bytes, i, lanes[i]);
        subject_free(subject, blocks[i], lanes[i], true);
    }
    return close_all(subject, lanes, streams);
}

void load_request(const Subject *subject, uint32_t number, bool named) {
    Lane lane = lane_open(subject, true);
    uint64_t header = subject_alloc(subject, 4096, lane);
    uint64_t body = subject_alloc(subject, MIB, lane);
    subject_paint(subject, body, MIB, number, lane);
    subject_check(subject, body, MIB, number, lane);
    subject_free(subject, header, lane, named);
    subject_free(subject, body, lane, named);
    lane_wait(lane);
    lane_close(lane, true);
}
