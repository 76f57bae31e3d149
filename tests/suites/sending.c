/* Sending buffers to another process. tests/python/test_sending.py has the rules in full; these run
 * both sides under the sanitizers, and fail each of the receiver's calls to the driver. */
#include "rig.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define SIZE CUPOOL_DESCRIPTOR_BYTES

static const uint32_t kinds[] = {CUPOOL_POOL_SHAREABLE,
                                 CUPOOL_POOL_SHAREABLE | CUPOOL_POOL_EXPANDABLE};

static FILE *start_child(const char *arguments, const char *mode) {
    char command[PATH_MAX + 64];
    (void)snprintf(command, sizeof command, "'%s' %s", sibling("send_child"), arguments);
    return popen(command, mode); /* NOLINT(cert-env33-c): our own program. */
}

static FILE *start_sender(uint32_t flags, unsigned count) {
    char arguments[32];
    (void)snprintf(arguments, sizeof arguments, "%u %u", flags, count);
    return start_child(arguments, "r");
}

GPU_TEST(sending, a_receiver_writes_and_gives_back_while_the_sender_works,
         ALONE("starts a thread")) {
    for (size_t kind = 0; kind < 2; kind++) {
        use_pool_with(rig, (cupool_pool_options){.flags = kinds[kind]});
        cupool_buffer buffer = buffer_on(rig, rig->a, 3 * MIB);
        char sent[SIZE];
        set_bytes(address_of(buffer), 0, 1, rig->a);
        FILE *child = start_child("receive", "w");
        for (int i = 0; i < 40; i++) {
            cupool_buffer other = i % 2 ? buffer_on(rig, rig->b, MIB) : 0;
            if (other)
                set_bytes(address_of(other), 0, 1, rig->b);
            OK(cupool_buffer_send(other ? other : buffer, 0, sent, SIZE));
            OK(cupool_release(other));
            CHECK(fwrite(sent, SIZE, 1, child) && !fflush(child));
            OK(cupool_pool_trim(rig->pool, 0));
        }
        CHECK(pclose(child) == 0 && has_bytes(address_of(buffer), 20, 1, rig->a));
        while (stats_of(rig->pool).sent_buffers)
            usleep(1000);
        EQUAL(stats_of(rig->pool).live_blocks, 1);
        OK(cupool_release(buffer));
    }
}

GPU_TEST(sending, a_descriptor_is_withdrawn_only_when_nobody_can_read_its_channel,
         ALONE("starts a thread")) {
    use_pool_with(rig, (cupool_pool_options){.flags = kinds[1]});
    cupool_buffer buffer = buffer_on(rig, rig->a, 64), late;
    char sent[SIZE];
    int ends[2];
    CHECK(pipe(ends) == 0);
    FAILS(cupool_buffer_send_tied(buffer, 0, (uint64_t)ends[0], sent, SIZE), INVALID_ARGUMENT,
          "the writing end of a pipe");
    for (int i = 0; i < 3; i++) {
        OK(cupool_buffer_send_tied(buffer, 0, (uint64_t)ends[1], sent, SIZE));
        CHECK(write(ends[1], sent, SIZE) == SIZE);
    }
    OK(cupool_release(buffer));
    close(ends[1]);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).sent_buffers, 3);
    close(ends[0]);
    while (stats_of(rig->pool).sent_buffers)
        usleep(1000);
    EQUAL(stats_of(rig->pool).live_blocks, 0);
    FAILS(cupool_buffer_receive(sent, SIZE, rig->a, &late), BAD_DESCRIPTOR, "channel was closed");
}

GPU_TEST(sending, with_a_writer_the_receiver_waits_and_the_sender_does_not,
         ALONE("starts a thread")) {
    use_pool_with(rig, (cupool_pool_options){.flags = kinds[1]});
    cupool_buffer buffer = buffer_on(rig, rig->a, 64), same;
    CUgraph graph;
    char sent[SIZE], ours[SIZE];
    FILE *child = start_child("receive", "w");
    uint64_t channel = (uint64_t)fileno(child);
    NATIVE(cuStreamBeginCapture(native_of(rig->b), CU_STREAM_CAPTURE_MODE_RELAXED));
    FAILS(cupool_buffer_send_tied(buffer, rig->b, channel, sent, SIZE), CAPTURE,
          "sending a buffer");
    NATIVE(cuStreamEndCapture(native_of(rig->b), &graph));
    NATIVE(cuGraphDestroy(graph));

    /* This waits until the child has started. Its second read makes sure of its first write. */
    cupool_buffer first = buffer_on(rig, rig->a, 64);
    set_bytes(address_of(first), 0, 1, rig->a);
    for (int i = 0; i < 2; i++) {
        OK(cupool_buffer_send(first, 0, sent, SIZE));
        CHECK(fwrite(sent, SIZE, 1, child) && !fflush(child));
    }
    while (has_bytes(address_of(first), 0, 1, rig->a))
        usleep(1000);
    OK(cupool_release(first));

    hold(native_of(rig->a));
    set_bytes(address_of(buffer), 7, 1, rig->a);
    OK(cupool_buffer_send_tied(buffer, rig->a, channel, sent, SIZE));
    OK(cupool_buffer_send_tied(buffer, rig->a, channel, ours, SIZE));
    CHECK(fwrite(sent, SIZE, 1, child) && !fflush(child));
    open_gate_soon();
    OK(cupool_buffer_receive(ours, SIZE, rig->b, &same));
    CHECK(gate_is_open());
    CHECK(pclose(child) == 0 && has_bytes(address_of(buffer), 8, 1, rig->a));
    OK(cupool_release(same));
    while (stats_of(rig->pool).sent_buffers)
        usleep(1000);
    OK(cupool_release(buffer));
}

GPU_TEST(sending, a_receive_that_fails_at_any_step_gives_the_buffer_back) {
    enum { COUNT = 60 };
    need_simulator();
    for (size_t kind = 0; kind < 2; kind++) {
        use_pool_with(rig, (cupool_pool_options){.flags = kinds[kind]});
        FILE *child = start_sender(kinds[kind], COUNT);
        unsigned failures = 0;
        bool has_run_through = false;
        for (unsigned skip = 0; skip < COUNT; skip++) {
            char sent[SIZE];
            cupool_buffer buffer;
            CHECK(fread(sent, SIZE, 1, child));
            cu.sim->fail(NULL, skip, CUDA_ERROR_OUT_OF_MEMORY);
            cupool_status status = cupool_buffer_receive(sent, SIZE, rig->a, &buffer);
            has_run_through = cu.sim->cancel_failure();
            failures += status != CUPOOL_OK;
            /* A failure may come before the sender has been asked. */
            if (status && cupool_buffer_receive(sent, SIZE, rig->a, &buffer))
                CHECK(strstr(cupool_last_error(), "received already"));
            CHECK(!buffer || has_bytes(address_of(buffer) + 4 * MIB - 1, 7, 2, rig->a));
            OK(cupool_release(buffer));
            OK(cupool_stream_synchronize(rig->a));
            OK(cupool_pool_trim(rig->pool, 0));
        }
        /* An import from a driver pool tries again by itself. */
        CHECK(pclose(child) == 0 && has_run_through && (failures || !kind || !is_cached(rig)));
    }
}

GPU_TEST(sending, a_stream_of_the_host_or_in_a_capture_leaves_the_descriptor_unused,
         ALONE("starts a thread")) {
    use_pool_with(rig, (cupool_pool_options){.flags = kinds[1]});
    cupool_buffer buffer = buffer_on(rig, rig->a, 64);
    cupool_device host;
    cupool_stream on_host;
    CUgraph graph;
    char sent[SIZE];
    FAILS(cupool_buffer_send(rig->pool, 0, sent, SIZE), WRONG_HANDLE_KIND, "buffer");
    OK(cupool_buffer_send(buffer, 0, sent, SIZE));
    OK(cupool_release(buffer));
    OK(cupool_device_open(CUPOOL_HOST, &host));
    OK(cupool_stream_create(host, 0, &on_host));
    FAILS(cupool_buffer_receive(sent, SIZE, on_host, &buffer), WRONG_DEVICE, "another GPU's");
    NATIVE(cuStreamBeginCapture(native_of(rig->b), CU_STREAM_CAPTURE_MODE_RELAXED));
    FAILS(cupool_buffer_receive(sent, SIZE, rig->b, &buffer), CAPTURE, "receiving a buffer");
    NATIVE(cuStreamEndCapture(native_of(rig->b), &graph));
    NATIVE(cuGraphDestroy(graph));
    OK(cupool_buffer_receive(sent, SIZE, rig->b, &buffer));
    OK(cupool_release(buffer));
    OK(cupool_release(on_host));
    OK(cupool_release(host));
    EQUAL(stats_of(rig->pool).live_blocks, 0);
}

GPU_TEST(sending, a_pause_leaves_a_sent_buffers_pages_on_the_device, ALONE("starts a thread")) {
    need_cache(rig);
    use_pool_with(rig, (cupool_pool_options){.flags = kinds[1]});
    cupool_buffer buffer = buffer_on(rig, rig->a, 64);
    char sent[SIZE];
    set_bytes(address_of(buffer), 1, 1, rig->a);
    OK(cupool_buffer_send(buffer, 0, sent, SIZE));
    OK(cupool_pool_pause(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 2 * MIB);
    FILE *child = start_child("receive", "w");
    CHECK(fwrite(sent, SIZE, 1, child) && pclose(child) == 0);
    OK(cupool_pool_resume(rig->pool));
    CHECK(has_bytes(address_of(buffer), 2, 1, rig->a));
    while (stats_of(rig->pool).sent_buffers)
        usleep(1000);
    OK(cupool_release(buffer));
}

GPU_TEST(sending, a_send_waits_for_a_borrowed_stream_that_is_gone_and_never_touches_it,
         ALONE("starts a thread")) {
    char sent[SIZE];
    use_pool_with(rig, (cupool_pool_options){.flags = kinds[1]});
    CUstream native = new_native_stream();
    cupool_stream borrowed = borrow(rig, native, 0);
    cupool_buffer buffer = buffer_on(rig, borrowed, 100);
    hold(native);
    set_bytes(address_of(buffer), 7, 100, borrowed);
    NATIVE(cuStreamDestroy(native));
    open_gate_soon();
    OK(cupool_buffer_send(buffer, 0, sent, SIZE));
    CHECK(gate_is_open());
    OK(cupool_release(buffer));
    OK(cupool_release(borrowed));
    OK(cupool_buffer_receive(sent, SIZE, rig->a, &buffer));
    CHECK(has_bytes(address_of(buffer), 7, 100, rig->a));
    OK(cupool_release(buffer));
}
