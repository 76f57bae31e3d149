/* Copies and fills. */
#include "rig.h"

#include <stdlib.h>

ANY_TEST(copies, bytes_survive_every_direction) {
    enum { BYTES = 100003 };
    static uint8_t sent[BYTES];
    static uint8_t middle[BYTES];
    static uint8_t received[BYTES];
    for (int i = 0; i < BYTES; i++)
        sent[i] = (uint8_t)(i * 31 + i / 256);
    cupool_ptr first = raw_on(rig, rig->a, BYTES);
    cupool_ptr second = raw_on(rig, rig->a, BYTES + 7);
    OK(cupool_copy(first, HOST(sent), BYTES, rig->a, 0));
    OK(cupool_copy(second + 7, first, BYTES, rig->a, 0));
    OK(cupool_copy(second + 7, second + 7, BYTES, rig->a, 0));
    OK(cupool_copy(HOST(middle), second + 7, BYTES, rig->a, CUPOOL_COPY_ASYNC_HOST));
    OK(cupool_copy(HOST(received), HOST(middle), BYTES, rig->a, 0));
    CHECK(memcmp(sent, received, BYTES) == 0);
    OK(cupool_free(first, 0));
    OK(cupool_free(second, 0));
}

ANY_TEST(copies, fills_write_each_width_and_nothing_beyond) {
    const uint32_t expected[] = {0, 0x11111111, 0x33223322, 0x33223322, 0x77665544, 0};
    uint32_t words[6];
    cupool_ptr block = raw_on(rig, rig->a, sizeof words);
    const cupool_ptr targets[] = {block, HOST(words)};
    for (int i = 0; i < 2; i++) {
        OK(cupool_fill(targets[i], 0, 4, sizeof words, rig->a, 0));
        OK(cupool_fill(targets[i] + 4, 0x11, 1, 4, rig->a, 0));
        OK(cupool_fill(targets[i] + 8, 0x3322, 2, 8, rig->a, 0));
        OK(cupool_fill(targets[i] + 16, 0x77665544, 4, 4, rig->a, 0));
        OK(cupool_copy(HOST(words), targets[i], sizeof words, rig->a, 0));
        CHECK(memcmp(words, expected, sizeof words) == 0);
        memset(words, 0xFF, sizeof words);
    }
    OK(cupool_free(block, 0));
}

ANY_TEST(copies, bad_ranges_are_refused_and_write_nothing) {
    uint8_t host[2000] = {0};
    cupool_ptr ptr = raw_on(rig, rig->a, 1000);
    cupool_ptr freed = raw_on(rig, rig->a, 1000);
    set_bytes(ptr, 9, 1000, rig->a);
    FAILS(cupool_copy(ptr, HOST(host), 1001, rig->a, 0), OUT_OF_BOUNDS, "1000-byte block");
    FAILS(cupool_copy(HOST(host), ptr + 999, 2, rig->a, 0), OUT_OF_BOUNDS, "offset 999");
    FAILS(cupool_fill(ptr + 996, 0, 4, 8, rig->a, 0), OUT_OF_BOUNDS, "offset 996");
    FAILS(cupool_copy(ptr, HOST(host), UINT64_MAX, rig->a, 0), OVERFLOW, "negative size");
    FAILS(cupool_copy(ptr, 0, 1, rig->a, 0), NULL_ARGUMENT, "src is null");
    FAILS(cupool_copy(ptr + 1, ptr, 2, rig->a, 0), INVALID_ARGUMENT, "overlap");
    FAILS(cupool_fill(ptr, 0, 3, 6, rig->a, 0), INVALID_ARGUMENT, "1, 2 or 4");
    FAILS(cupool_fill(ptr, 256, 1, 1, rig->a, 0), INVALID_ARGUMENT, "does not fit");
    FAILS(cupool_fill(ptr + 1, 0, 2, 2, rig->a, 0), INVALID_ARGUMENT, "multiples");
    FAILS(cupool_fill(ptr, 0, 4, 6, rig->a, 0), INVALID_ARGUMENT, "multiples");
    OK(cupool_free(freed, 0));
    if (is_cached(rig))
        FAILS(cupool_copy(ptr, freed, 1, rig->a, 0), INVALID_POINTER, "already freed");
    CHECK(has_bytes(ptr, 9, 1000, rig->a) && host[0] == 0);
    OK(cupool_free(ptr, 0));
}

GPU_TEST(copies, an_upload_is_finished_with_its_source_on_return) {
    void *pinned;
    NATIVE(cuMemHostAlloc(&pinned, 4096, 0));
    void *sources[] = {malloc(4096), pinned};
    cupool_ptr ptr = raw_on(rig, rig->a, 4096);
    for (uint8_t i = 0; i < 2; i++) {
        memset(sources[i], 1 + i, 4096);
        hold(native_of(rig->a));
        open_gate_soon();
        OK(cupool_copy(ptr, HOST(sources[i]), 4096, rig->a, 0));
        memset(sources[i], 0xEE, 4096);
        CHECK(has_bytes(ptr, 1 + i, 4096, rig->a));
    }
    free(sources[0]);
    NATIVE(cuMemFreeHost(pinned));
    OK(cupool_free(ptr, 0));
}

GPU_TEST(copies, only_copies_that_need_to_wait_do) {
    uint8_t *pinned;
    cupool_buffer owned;
    NATIVE(cuMemHostAlloc((void **)&pinned, 256, 0));
    memset(pinned, 4, 256);
    cupool_ptr ptr = raw_on(rig, rig->a, 512);
    hold(native_of(rig->a));
    OK(cupool_copy(ptr, HOST(pinned), 256, rig->a, CUPOOL_COPY_ASYNC_HOST));
    OK(cupool_copy(ptr + 256, ptr, 256, rig->a, 0));
    set_bytes(ptr + 256, 5, 1, rig->a);
    OK(cupool_buffer_wrap(HOST(pinned), 256, rig->a, CUPOOL_OWNED, &owned));
    OK(cupool_copy(HOST(pinned), ptr + 256, 256, rig->a, 0));
    EQUAL(pinned[0], 4);
    open_gate();
    OK(cupool_stream_synchronize(rig->a));
    CHECK(pinned[0] == 5 && pinned[255] == 4);
    OK(cupool_release(owned));
    OK(cupool_free(ptr, 0));
    OK(cupool_stream_synchronize(rig->a));
}

GPU_TEST(copies, what_a_waiting_call_wrote_is_there_for_any_stream) {
    enum { BYTES = 1 << 20 };
    static uint8_t host[BYTES];
    cupool_ptr ptr = raw_on(rig, rig->a, BYTES);
    for (uint8_t round = 1; round < 40; round++) {
        memset(host, round, BYTES);
        if (round % 2)
            OK(cupool_copy(ptr, HOST(host), BYTES, rig->a, 0));
        else
            OK(cupool_fill(ptr, round, 1, BYTES, rig->a, CUPOOL_COPY_WAIT));
        memset(host, 0, BYTES);
        NATIVE(cuMemcpyAsync(HOST(host), ptr, BYTES, native_of(rig->b)));
        NATIVE(cuStreamSynchronize(native_of(rig->b)));
        CHECK(host[0] == round && host[BYTES - 1] == round);
    }
    OK(cupool_free(ptr, 0));
}

GPU_TEST(copies, host_blocks_and_gpu_blocks_meet_on_a_gpu_stream) {
    Rig host = {0};
    OK(cupool_device_open(CUPOOL_HOST, &host.device));
    OK(cupool_device_default_pool(host.device, &host.pool));
    OK(cupool_device_default_stream(host.device, &host.a));
    cupool_ptr near = raw_on(&host, host.a, 4096);
    cupool_ptr far = raw_on(rig, rig->a, 4096);
    CUdeviceptr foreign;
    NATIVE(cuMemAlloc(&foreign, 4096));
    set_bytes(near, 3, 4096, host.a);
    FAILS(cupool_copy(far, near, 4096, host.a, 0), WRONG_DEVICE, "pass a stream of that GPU");
    FAILS(cupool_fill(foreign, 0, 1, 4096, host.a, 0), WRONG_DEVICE, "pass a stream of that GPU");
    FAILS(cupool_free(far, host.a), WRONG_DEVICE, "the stream is the host's");
    FAILS(cupool_alloc(rig->pool, 1, host.a, &host.b), WRONG_DEVICE, "different devices");
    OK(cupool_copy(foreign, near, 4096, rig->a, 0));
    OK(cupool_copy(far, foreign, 4096, rig->a, 0));
    CHECK(has_bytes(far, 3, 4096, rig->a));

    /* The CPU gets the block again only when the GPU has finished with it. */
    hold(native_of(rig->a));
    OK(cupool_pointer_mark_used(near, rig->a));
    OK(cupool_free(near, 0));
    cupool_ptr next = raw_on(&host, host.a, 4096);
    CHECK(next != near);
    EQUAL(stats_of(host.pool).queued_bytes, 4096);
    open_gate_soon();
    OK(cupool_free(next, 0));
    OK(cupool_pool_trim(host.pool, 0));
    EQUAL(stats_of(host.pool).reserved_bytes, 0);
    NATIVE(cuMemFree(foreign));
    OK(cupool_free(far, 0));
    rig_release(&host);
}

GPU_TEST(copies, memory_that_has_gone_back_to_the_driver_is_not_taken_for_the_hosts) {
    char byte = 0;
    cupool_ptr ptr = raw_on(rig, rig->a, 8 * MIB);
    OK(cupool_free(ptr, rig->a));
    OK(cupool_pool_trim(rig->pool, 0));
    FAILS(cupool_fill(ptr, 0, 1, 1, rig->a, 0), INVALID_POINTER, "freed already");
    FAILS(cupool_copy(HOST(&byte), ptr + 7 * MIB, 1, rig->a, 0), INVALID_POINTER, "freed already");
}

/* Each size and source takes another route. The stream is held, so a call that returned early
 * would be seen every time. */
GPU_TEST(copies, a_waiting_write_of_any_size_is_there_for_a_stream_that_did_not_wait) {
    static const uint64_t sizes[] = {4, 64 * KIB, 9 * MIB};
    enum { PAGEABLE, PINNED, FILL, WAYS };
    cupool_pool pinned = pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    cupool_ptr source;
    OK(cupool_alloc(pinned, 9 * MIB, rig->a, &source));
    uint8_t *host = malloc(9 * MIB);
    cupool_ptr ptr = raw_on(rig, rig->a, 9 * MIB);
    for (int round = 0; round < 3 * WAYS; round++) {
        uint64_t bytes = sizes[round / WAYS];
        uint8_t value = (uint8_t)(round + 1);
        memset(round % WAYS == PINNED ? ON_CPU(source) : host, value, bytes);
        hold(native_of(rig->a));
        open_gate_soon();
        OK(round % WAYS == PAGEABLE ? cupool_copy(ptr, HOST(host), bytes, rig->a, 0)
           : round % WAYS == PINNED ? cupool_copy(ptr, source, bytes, rig->a, CUPOOL_COPY_WAIT)
                                    : cupool_fill(ptr, value, 1, bytes, rig->a, CUPOOL_COPY_WAIT));
        memset(host, 0, bytes);
        NATIVE(cuMemcpyAsync(HOST(host), ptr, bytes, native_of(rig->b)));
        NATIVE(cuStreamSynchronize(native_of(rig->b)));
        CHECK(host[0] == value && memcmp(host, host + 1, bytes - 1) == 0);
    }
    free(host);
    OK(cupool_free(ptr, 0));
    OK(cupool_free(source, 0));
    OK(cupool_pool_trim(pinned, 0));
    OK(cupool_release(pinned));
}

GPU_TEST(copies, the_hosts_spilled_block_does_not_make_a_copy_one_between_gpus) {
    need_simulator();
    Rig host = host_rig_with((cupool_pool_options){.limit_bytes = 1, .spill_bytes = MIB});
    cupool_device other;
    cupool_stream elsewhere;
    OK(cupool_device_open(1, &other));
    OK(cupool_device_default_stream(other, &elsewhere));
    cupool_ptr spilled = raw_on(&host, host.a, 100);
    cupool_ptr ptr = raw_on(rig, rig->a, 100);
    FAILS(cupool_copy(spilled, ptr, 100, elsewhere, 0), WRONG_DEVICE, "pass a stream of that GPU");
    OK(cupool_free(spilled, 0));
    OK(cupool_free(ptr, 0));
    OK(cupool_release(elsewhere));
    OK(cupool_release(other));
    rig_release(&host);
}
