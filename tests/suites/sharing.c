/* Sharing with other processes and other GPUs. */
#include "rig.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SIZE CUPOOL_DESCRIPTOR_BYTES

typedef struct Export {
    char pool[SIZE], block[SIZE];
    uint64_t file;
    cupool_ptr ptr;
} Export;

/* Exports a new pool, and in it a block of 1,000 sevens. */
static Export export_with(Rig *rig, uint32_t flags, uint64_t alignment) {
    Export export;
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_SHAREABLE | flags});
    cupool_ptr before = raw_on(rig, rig->a, 1);
    OK(cupool_alloc_ex(rig->pool, 1000, rig->a,
                       &(cupool_alloc_options){.struct_size = sizeof(cupool_alloc_options),
                                               .alignment = alignment},
                       &export.ptr));
    OK(cupool_fill(export.ptr, 7, 1, 1000, rig->a, CUPOOL_COPY_WAIT));
    FAILS(cupool_pointer_export(export.ptr, export.block, SIZE), INVALID_ARGUMENT, "pool_export");
    OK(cupool_pool_export(rig->pool, export.pool, SIZE, &export.file));
    OK(cupool_pointer_export(export.ptr, export.block, SIZE));
    OK(cupool_free(before, rig->a));
    return export;
}

static Export export_from(Rig *rig) {
    return export_with(rig, 0, 0);
}

static void end_export(const Rig *rig, const Export *export) {
    OK(cupool_free(export->ptr, rig->a));
    CHECK(close((int)export->file) == 0);
}

static void share_with_a_child(Rig *rig, Export export) {
    char command[PATH_MAX + 64];
    CHECK(fcntl((int)export.file, F_GETFD) == FD_CLOEXEC && !fcntl((int)export.file, F_SETFD, 0));
    (void)snprintf(command, sizeof command, "'%s' %d", sibling("import_child"), (int)export.file);
    FILE *child = popen(command, "w"); /* NOLINT(cert-env33-c): our own program. */
    CHECK(fwrite(export.pool, SIZE, 1, child) && fwrite(export.block, SIZE, 1, child));
    CHECK(pclose(child) == 0 && has_bytes(export.ptr, (uint8_t)~7, 1000, rig->a));
    end_export(rig, &export);
}

GPU_TEST(sharing, another_process_reads_and_writes_a_block) {
    share_with_a_child(rig, export_with(rig, 0, 64 * KIB));
}

GPU_TEST(sharing, a_checked_block_of_the_largest_alignment_is_shared_too) {
    share_with_a_child(rig, export_with(rig, CUPOOL_POOL_CHECKED, 2 * MIB));
}

GPU_TEST(sharing, imports_may_be_repeated_and_released_in_any_order) {
    Export export = export_from(rig);
    cupool_pool pools[2];
    cupool_buffer buffers[3];
    cupool_ptr ptr;
    for (int i = 0; i < 2; i++) {
        OK(cupool_pool_import(rig->device, export.pool, SIZE, export.file, &pools[i]));
        OK(cupool_buffer_import(pools[i], export.block, SIZE, i ? rig->b : rig->a, &buffers[i]));
    }
    CHECK(info_of(pools[0]).id == info_of(pools[1]).id &&
          (info_of(pools[0]).flags & CUPOOL_POOL_IMPORTED) &&
          stats_of(pools[0]).live_bytes == 1000);
    FAILS(cupool_alloc(pools[0], 1, rig->a, &ptr), NOT_SUPPORTED, "another process's");
    FAILS(cupool_pool_configure(pools[0], NULL), NOT_SUPPORTED, "another process's");
    OK(cupool_release(buffers[0]));
    FAILS(cupool_buffer_detach(buffers[1], &ptr), OWNERSHIP, "imported");
    FAILS(cupool_fill(address_of(buffers[1]), 0, 1, 1001, rig->b, 0), OUT_OF_BOUNDS, "1000-byte");
    CHECK(kernel_finds_pattern(address_of(buffers[1]), 0x07070707, 4, rig->b));

    /* Once more, while the last one's free is still to come. */
    hold(native_of(rig->b));
    set_bytes(address_of(buffers[1]), 8, 1000, rig->b);
    OK(cupool_release(buffers[1]));
    OK(cupool_buffer_import(pools[0], export.block, SIZE, rig->a, &buffers[2]));
    open_gate();
    OK(cupool_stream_synchronize(rig->b));
    OK(cupool_stream_synchronize(rig->a));
    OK(cupool_release(pools[0]));
    OK(cupool_pool_trim(pools[1], 0));
    OK(cupool_release(pools[1]));
    ptr = address_of(buffers[2]);
    CHECK(has_bytes(ptr, 8, 1000, rig->a) && has_bytes(export.ptr, 8, 1000, rig->a));

    /* The importer's free waits for no other stream. */
    hold(native_of(rig->b));
    OK(cupool_release(buffers[2]));
    OK(cupool_stream_synchronize(rig->a));
    CHECK(!driver_knows(ptr));
    open_gate();
    OK(cupool_pool_import(rig->device, export.pool, SIZE, export.file, &pools[0]));
    OK(cupool_buffer_import(pools[0], export.block, SIZE, rig->a, &buffers[0]));
    CHECK(has_bytes(address_of(buffers[0]), 8, 1000, rig->a));
    OK(cupool_release(buffers[0]));
    OK(cupool_release(pools[0]));
    OK(cupool_stream_synchronize(rig->a));
    end_export(rig, &export);
}

GPU_TEST(sharing, a_bad_descriptor_is_refused_and_no_file_leaks, ALONE("counts open files")) {
    cupool_handle out;
    char unshared[SIZE];
    cupool_ptr ptr = raw_on(rig, rig->a, 1);
    FAILS(cupool_pool_export(rig->pool, unshared, SIZE, &out), NOT_SUPPORTED, "SHAREABLE");
    FAILS(cupool_pointer_export(ptr, unshared, SIZE), NOT_SUPPORTED, "SHAREABLE");
    OK(cupool_free(ptr, 0));
    Export other = export_from(rig);
    Export export = export_from(rig);
    cupool_pool pool;
    cupool_device host;
    uint64_t null = (uint64_t)open("/dev/null", O_RDWR);
    OK(cupool_device_open(CUPOOL_HOST, &host));
    OK(cupool_pool_import(rig->device, export.pool, SIZE, export.file, &pool));

    uint64_t files = entries_in("/proc/self/fd");
    for (uint64_t at = 0; at < SIZE; at++) {
        Export bad = export;
        bad.pool[at] ^= 0x10;
        bad.block[at] ^= 1;
        FAILS(cupool_pool_import(rig->device, export.pool, at, export.file, &out), BAD_DESCRIPTOR,
              "short");
        FAILS(cupool_buffer_import(pool, export.block, at, rig->a, &out), BAD_DESCRIPTOR, "short");
        FAILS(cupool_pool_import(rig->device, bad.pool, SIZE, export.file, &out), BAD_DESCRIPTOR,
              "damaged");
        FAILS(cupool_buffer_import(pool, bad.block, SIZE, rig->a, &out), BAD_DESCRIPTOR, "damaged");
    }
    FAILS(cupool_pool_import(rig->device, export.block, SIZE, export.file, &out), BAD_DESCRIPTOR,
          "not a pool's");
    FAILS(cupool_buffer_import(pool, export.pool, SIZE, rig->a, &out), BAD_DESCRIPTOR, "block's");
    FAILS(cupool_buffer_import(pool, other.block, SIZE, rig->a, &out), BAD_DESCRIPTOR, "not from");
    FAILS(cupool_buffer_import(rig->pool, export.block, SIZE, rig->a, &out), BAD_DESCRIPTOR,
          "not from");
    FAILS(cupool_pool_import(host, export.pool, SIZE, export.file, &out), WRONG_DEVICE,
          "another GPU");
    FAILS(cupool_pool_import(rig->device, other.pool, SIZE, 9999, &out), BAD_DESCRIPTOR,
          "not open");
    FAILS(cupool_pool_import(rig->device, other.pool, SIZE, null, &out), BAD_DESCRIPTOR,
          "not this pool's");
    FAILS(cupool_pool_import(rig->device, other.pool, SIZE, export.file, &out), BAD_DESCRIPTOR,
          "not this pool's");
    FAILS(cupool_pool_export(rig->pool, unshared, SIZE - 1, &out), INVALID_ARGUMENT,
          "at least 128");
    FAILS(cupool_pointer_export(export.ptr + 1, unshared, SIZE), INVALID_POINTER, "inside");
    EQUAL(entries_in("/proc/self/fd"), files);

    OK(cupool_release(pool));
    OK(cupool_release(host));
    close((int)null);
    end_export(rig, &export);
    end_export(rig, &other);
}

GPU_TEST(sharing, markers_past_4_gib_survive_an_export) {
    const uint64_t bytes = 4 * GIB + 4 * KIB;
    const uint64_t places[] = {2 * GIB - 4, 4 * GIB - 4, bytes - 8};
    char descriptor[CUPOOL_DESCRIPTOR_BYTES];
    uint64_t file;
    cupool_pool imported;
    cupool_buffer buffer;
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_SHAREABLE});
    cupool_ptr ptr = raw_on(rig, rig->a, bytes);
    for (uint32_t i = 0; i < 3; i++)
        set_pattern(ptr + places[i], 100 * i, 8, rig->a);
    OK(cupool_pool_export(rig->pool, descriptor, sizeof descriptor, &file));
    OK(cupool_pool_import(rig->device, descriptor, sizeof descriptor, file, &imported));
    OK(cupool_pointer_export(ptr, descriptor, sizeof descriptor));
    OK(cupool_buffer_import(imported, descriptor, sizeof descriptor, rig->b, &buffer));
    EQUAL(block_at(address_of(buffer) + bytes - 1).bytes, bytes);
    for (uint32_t i = 0; i < 3; i++)
        CHECK(has_pattern(address_of(buffer) + places[i], 100 * i, 8, rig->b));
    OK(cupool_release(buffer));
    OK(cupool_release(imported));
    OK(cupool_stream_synchronize(rig->b));
    OK(cupool_free(ptr, rig->a));
    CHECK(close((int)file) == 0);
}

/* ---- Other GPUs ---- */

static uint32_t access_of(cupool_pool pool, int32_t ordinal) {
    uint32_t access;
    OK(cupool_pool_get_access(pool, ordinal, &access));
    return access;
}

GPU_TEST(sharing, access_is_fixed_for_a_pools_own_gpu_and_the_cpu) {
    CHECK(access_of(rig->pool, 0) && !access_of(rig->pool, CUPOOL_HOST));
    OK(cupool_pool_set_access(rig->pool, 0, CUPOOL_ACCESS_READ_WRITE));
    FAILS(cupool_pool_set_access(rig->pool, 0, CUPOOL_ACCESS_NONE), NOT_SUPPORTED, "fixed");
    FAILS(cupool_pool_set_access(rig->pool, CUPOOL_HOST, 1), NOT_SUPPORTED, "fixed");
    FAILS(cupool_pool_set_access(rig->pool, 0, 2), INVALID_ARGUMENT, "CUPOOL_ACCESS_");
    FAILS(cupool_pool_set_access(rig->pool, 99, 1), NO_DEVICE, "no GPU 99");
    use_pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    CHECK(access_of(rig->pool, 0) && access_of(rig->pool, CUPOOL_HOST));
}

static void copy_across(Rig *rig) {
    Rig other = {0};
    OK(cupool_device_open(1, &other.device));
    OK(cupool_device_default_pool(other.device, &other.pool));
    OK(cupool_stream_create(other.device, 0, &other.a));
    cupool_ptr here = raw_on(rig, rig->a, 256);
    cupool_ptr there = raw_on(&other, other.a, 256);
    set_pattern(there, 8, 256, other.a);
    FAILS(cupool_copy(HOST((char[1]){0}), there, 1, rig->a, 0), WRONG_DEVICE, "GPU 1");
    FAILS(cupool_fill(there, 0, 1, 1, rig->a, 0), WRONG_DEVICE, "GPU 1");

    cupool_ptr dsts[] = {here, there};
    cupool_ptr srcs[] = {here + 8, here};
    capture_begin(native_of(rig->a));
    FAILS(cupool_copy_batch(dsts, srcs, (uint64_t[]){8, 8}, 2, rig->a, 0), CAPTURE, "between GPUs");
    CUgraph graph = capture_end(native_of(rig->a), 0);
    NATIVE(cuGraphDestroy(graph));

    /* The source's free follows the copy, which is on the other GPU's stream. */
    hold(native_of(rig->a));
    OK(cupool_copy(here, there, 256, rig->a, 0));
    OK(cupool_free(there, 0));
    there = raw_on(&other, other.a, 256);
    OK(cupool_fill(there, 0, 1, 256, other.a, CUPOOL_COPY_WAIT));
    open_gate();
    CHECK(has_pattern(here, 8, 256, rig->a));
    OK(cupool_copy_2d(there, 4, here, 8, 4, 2, rig->a, CUPOOL_COPY_WAIT));
    CHECK(has_pattern(there + 4, 10, 4, other.a));

    /* A copy comes after what its stream had to do before. */
    hold(native_of(rig->a));
    set_bytes(here, 9, 4, rig->a);
    OK(cupool_copy(there, here, 4, rig->a, 0));
    for (int i = 0; i < 20; i++)
        CHECK(has_pattern(there + 4, 10, 4, other.a));
    open_gate();
    OK(cupool_stream_synchronize(rig->a));
    CHECK(has_bytes(there, 9, 4, other.a));
    OK(cupool_free(here, other.a));
    OK(cupool_free(there, 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    OK(cupool_pool_trim(other.pool, 0));
    rig_release(&other);
}

GPU_TEST(sharing, a_peer_is_granted_access_and_copies_work_with_or_without) {
    need_simulator();
    cupool_pool other = pool_with(rig, (cupool_pool_options){0});
    copy_across(rig);
    OK(cupool_pool_set_access(rig->pool, 1, CUPOOL_ACCESS_READ_WRITE));
    CHECK(access_of(rig->pool, 1) && !access_of(other, 1));
    copy_across(rig);
    OK(cupool_pool_set_access(rig->pool, 1, CUPOOL_ACCESS_NONE));
    CHECK(!access_of(rig->pool, 1));
    OK(cupool_release(other));
}

static const CUmemAccessDesc for_gpu_1 = {{CU_MEM_LOCATION_TYPE_DEVICE, 1},
                                          CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

static CUmemoryPool new_native_pool(void) {
    CUmemoryPool native;
    NATIVE(
        cuMemPoolCreate(&native, &(CUmemPoolProps){.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                   .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}}));
    return native;
}

/* It leaves a grant behind for the next pool. */
static bool a_new_native_pool_has_a_grant(void) {
    CUmemoryPool native = new_native_pool();
    CUmemLocation location = for_gpu_1.location;
    CUmemAccess_flags flags;
    NATIVE(cuMemPoolGetAccess(&flags, native, &location));
    NATIVE(cuMemPoolSetAccess(native, &for_gpu_1, 1));
    NATIVE(cuMemPoolDestroy(native));
    return flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

GPU_TEST(sharing, a_grant_does_not_pass_from_a_released_pool_to_a_new_one) {
    need_simulator();
    CHECK(!a_new_native_pool_has_a_grant() && a_new_native_pool_has_a_grant());
    for (int busy = 0; busy < 2; busy++) {
        cupool_pool pool = pool_with(rig, (cupool_pool_options){0});
        CHECK(!access_of(pool, 1));
        OK(cupool_pool_set_access(pool, 1, CUPOOL_ACCESS_READ_WRITE));
        /* A pool whose free is still to come is destroyed later, as a zombie. */
        if (busy) {
            cupool_ptr ptr;
            hold(native_of(rig->a));
            OK(cupool_alloc(pool, MIB, rig->a, &ptr));
            OK(cupool_free(ptr, rig->a));
        }
        OK(cupool_release(pool));
        open_gate();
        OK(cupool_pool_trim(rig->pool, 0));
        CHECK(!a_new_native_pool_has_a_grant());
    }
    cupool_pool last = pool_with(rig, (cupool_pool_options){0});
    CHECK(!access_of(last, 1));
    OK(cupool_release(last));
}

GPU_TEST(sharing, a_spilled_block_is_copied_to_another_gpu_like_any_other) {
    need_simulator();
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 1, .spill_bytes = MIB});
    copy_across(rig);
}

static void refuse_a_stranger(Rig *rig) {
    FAILS(cupool_pool_set_access(rig->pool, 1, CUPOOL_ACCESS_READ_WRITE), NOT_SUPPORTED, "no peer");
    OK(cupool_pool_set_access(rig->pool, 1, CUPOOL_ACCESS_NONE));
    CHECK(!access_of(rig->pool, 1));
    copy_across(rig);
}

Test(sharing, a_gpu_that_is_no_peer_gets_no_access_but_can_be_copied_to,
     ALONE("sets the environment")) {
    setenv("CUPOOL_SIM_PEERS", "0", 1);
    need_simulator();
    rig_run(refuse_a_stranger, 0);
}
