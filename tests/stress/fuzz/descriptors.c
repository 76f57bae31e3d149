/* Imports altered descriptors on the simulated driver. An input is a short program of imports and
 * releases, and a model says what each must give.
 *
 * A descriptor is either damaged, or altered and then sealed with a right checksum. A sealed one
 * keeps a true pair of serial number and driver's data: only the driver can judge those. */
#include "cupool.h"
#include "fuzz.h"
#include "native.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define OK(call)  REQUIRE((call) == CUPOOL_OK)
#define MAX_STEPS 12

enum { POOLS = 2, BLOCKS = 4, OF_POOL = 1, OF_BLOCK = 2 };

/* Written out again, since processes with different versions of cupool must agree on it. */
typedef struct Layout {
    char magic[6];
    uint8_t version, subject;
    uint64_t token, serial, offset, bytes;
    uint8_t gpu[16], data[64];
    uint64_t checksum;
} Layout;

/* ---- The exporter, which is made once ---- */

static cupool_device device;
static cupool_stream stream;
static Layout genuine[POOLS + BLOCKS];
static cupool_pool exporters[POOLS];
static struct {
    cupool_ptr ptr;
    size_t room; /* in the driver's allocation */
} blocks[BLOCKS];

/* Each pool's, then a file that is no pool, and one that is not open. */
enum { STRANGER = POOLS, CLOSED, FILES };
static uint64_t files[FILES] = {[CLOSED] = 9999};

static uint8_t pattern(unsigned block, uint64_t at) {
    return (uint8_t)((at + block * UINT64_C(61)) % 251);
}

static void export_block(unsigned index, uint64_t bytes, uint64_t alignment) {
    cupool_alloc_options options = {.struct_size = sizeof options, .alignment = alignment};
    Layout *layout = &genuine[POOLS + index];
    OK(cupool_alloc_ex(exporters[index % POOLS], bytes, stream, &options, &blocks[index].ptr));
    OK(cupool_stream_synchronize(stream));
    OK(cupool_pointer_export(blocks[index].ptr, layout, sizeof *layout));
    CUdeviceptr base = blocks[index].ptr - layout->offset;
    CUpointer_attribute wanted = CU_POINTER_ATTRIBUTE_RANGE_SIZE;
    OK(cu.cuPointerGetAttributes(1, &wanted, (void *[]){&blocks[index].room}, base));
    uint8_t *contents = malloc(blocks[index].room);
    for (uint64_t at = 0; at < blocks[index].room; at++)
        contents[at] = pattern(index, at);
    OK(cu.cuMemcpyAsync(base, (uintptr_t)contents, blocks[index].room, CU_STREAM_LEGACY));
    OK(cu.cuStreamSynchronize(CU_STREAM_LEGACY));
    free(contents);
}

static int first_free_file(void) {
    int file = dup(STDERR_FILENO);
    close(file);
    return file;
}

static void start(void) {
    void *context;
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_SHAREABLE};
    REQUIRE(native_start() && cu.sim);
    OK(cupool_device_open(0, &device));
    OK(cupool_device_get_native(device, &context));
    OK(cu.cuCtxSetCurrent(context));
    OK(cupool_stream_create(device, 0, &stream));
    for (unsigned i = 0; i < POOLS; i++) {
        OK(cupool_pool_create(device, &options, &exporters[i]));
        OK(cupool_pool_export(exporters[i], &genuine[i], sizeof *genuine, &files[i]));
    }
    for (unsigned i = 0; i < BLOCKS; i++)
        export_block(i, 1 + 3000 * i, i < 2 ? 0 : 65536);
    files[STRANGER] = (uint64_t)open("/dev/null", O_RDONLY);
}

/* ---- Making a descriptor ---- */

static uint64_t checksum_of(const Layout *layout) {
    uint64_t hash = UINT64_C(14695981039346656037);
    for (size_t i = 0; i < offsetof(Layout, checksum); i++)
        hash = (hash ^ ((const uint8_t *)layout)[i]) * UINT64_C(1099511628211);
    return hash;
}

typedef struct Sent {
    Layout layout;
    unsigned block; /* whose serial number and data it has */
    size_t length;
    uint8_t *memory; /* an odd byte and then exactly length more, so that ASan sees an overrun */
} Sent;

static Sent make(Input *input, unsigned usual) {
    uint64_t how = take(input, 1);
    unsigned source = how & 1 ? (unsigned)(take(input, 1) % (POOLS + BLOCKS)) : usual;
    Sent sent = {genuine[source], source < POOLS ? 0 : source - POOLS, sizeof(Layout), NULL};
    if (how & 2)
        sent.length = take(input, 1);
    if (how & 4)
        sent.layout.offset = take(input, 2) << 8;
    if (how & 8)
        sent.layout.bytes = take(input, 2);
    for (uint64_t flips = how >> 5; flips; flips--) {
        uint64_t at = take(input, 1) % sizeof(Layout);
        ((uint8_t *)&sent.layout)[at] ^= (uint8_t)take(input, 1);
    }
    if (how & 16) {
        sent.layout.serial = genuine[POOLS + sent.block].serial;
        memcpy(sent.layout.data, genuine[POOLS + sent.block].data, sizeof sent.layout.data);
        sent.layout.checksum = checksum_of(&sent.layout);
    }
    sent.memory = calloc(1, sent.length + 1);
    memcpy(sent.memory + 1, &sent.layout,
           sent.length < sizeof(Layout) ? sent.length : sizeof(Layout));
    return sent;
}

/* ---- The model, and the importer ---- */

static bool is_well_formed(const Sent *sent, int subject) {
    const Layout *it = &sent->layout;
    return sent->length >= sizeof *it && it->checksum == checksum_of(it) &&
           memcmp(it->magic, "cupool", 6) == 0 && it->version == 1 && it->subject == subject &&
           it->offset < 4 << 20 && it->offset % 512 == 0 && it->bytes <= UINT64_C(1) << 39 &&
           (it->bytes || subject == OF_POOL);
}

typedef struct Importer {
    struct {
        cupool_pool handle;
        uint64_t token;
    } pools[POOLS]; /* by the file that each came from */
    struct {
        cupool_buffer handles[MAX_STEPS];
        unsigned count;
        uint64_t offset, bytes;
    } buffers[BLOCKS];
} Importer;

static void check_outcome(cupool_status status, cupool_status expected, cupool_handle out) {
    if (status != expected)
        (void)fprintf(stderr, "%s, not %s: %s\n", cupool_status_name(status),
                      cupool_status_name(expected), cupool_last_error());
    REQUIRE(status == expected && (out != 0) == (status == CUPOOL_OK));
    REQUIRE(status == CUPOOL_OK || strstr(cupool_last_error(), "; "));
}

static uint64_t id_of(cupool_pool pool) {
    cupool_pool_info info = {.struct_size = sizeof info};
    OK(cupool_pool_get_info(pool, &info));
    return info.id;
}

static void import_pool(Importer *importer, Input *input, unsigned file) {
    Sent sent = make(input, file % POOLS);
    cupool_pool again = 0;
    for (unsigned i = 0; i < POOLS; i++)
        if (importer->pools[i].handle && importer->pools[i].token == sent.layout.token)
            again = importer->pools[i].handle;
    bool well_formed = is_well_formed(&sent, OF_POOL);
    bool fits = again ? file != CLOSED : file < POOLS && !importer->pools[file].handle;
    cupool_status expected = well_formed && fits ? CUPOOL_OK : CUPOOL_ERROR_BAD_DESCRIPTOR;
    if (well_formed && memcmp(sent.layout.gpu, genuine->gpu, sizeof genuine->gpu) != 0)
        expected = CUPOOL_ERROR_WRONG_DEVICE;

    cupool_pool pool = 1;
    uint64_t calls = cu.sim->calls(NULL);
    cupool_status status =
        cupool_pool_import(device, sent.memory + 1, sent.length, files[file], &pool);
    free(sent.memory);
    check_outcome(status, expected, pool);
    REQUIRE(well_formed || cu.sim->calls(NULL) == calls);
    if (pool && again) {
        REQUIRE(id_of(pool) == id_of(again));
        OK(cupool_release(pool));
    } else if (pool) {
        importer->pools[file].handle = pool;
        importer->pools[file].token = sent.layout.token;
    }
}

static void check_contents(cupool_buffer buffer, const Sent *sent) {
    cupool_ptr ptr;
    uint64_t bytes;
    uint8_t ends[2];
    OK(cupool_buffer_get_range(buffer, &ptr, &bytes));
    REQUIRE(bytes == sent->layout.bytes);
    OK(cupool_copy((uintptr_t)&ends[0], ptr, 1, stream, 0));
    OK(cupool_copy((uintptr_t)&ends[1], ptr + bytes - 1, 1, stream, 0));
    REQUIRE(ends[0] == pattern(sent->block, sent->layout.offset) &&
            ends[1] == pattern(sent->block, sent->layout.offset + bytes - 1));
    REQUIRE(cupool_copy((uintptr_t)ends, ptr + bytes - 1, 2, stream, 0) ==
            CUPOOL_ERROR_OUT_OF_BOUNDS);
}

static void import_buffer(Importer *importer, Input *input, unsigned usual) {
    Sent sent = make(input, POOLS + usual);
    const Layout *it = &sent.layout;
    unsigned file = usual % POOLS;
    unsigned *count = &importer->buffers[sent.block].count;
    uint64_t *offset = &importer->buffers[sent.block].offset;
    uint64_t *bytes = &importer->buffers[sent.block].bytes;
    cupool_pool pool = importer->pools[file].handle;
    bool well_formed = is_well_formed(&sent, OF_BLOCK);
    bool right = well_formed && pool && importer->pools[file].token == it->token &&
                 sent.block % POOLS == file && it->offset + it->bytes <= blocks[sent.block].room &&
                 (!*count || (*offset == it->offset && *bytes == it->bytes));

    cupool_buffer buffer = 1;
    uint64_t calls = cu.sim->calls(NULL);
    cupool_status status = cupool_buffer_import(pool ? pool : exporters[file], sent.memory + 1,
                                                sent.length, stream, &buffer);
    free(sent.memory);
    check_outcome(status, right ? CUPOOL_OK : CUPOOL_ERROR_BAD_DESCRIPTOR, buffer);
    REQUIRE(well_formed || cu.sim->calls(NULL) == calls);
    if (buffer) {
        check_contents(buffer, &sent);
        importer->buffers[sent.block].handles[(*count)++] = buffer;
        *offset = it->offset;
        *bytes = it->bytes;
    }
}

static void release_buffers(Importer *importer, unsigned block) {
    while (importer->buffers[block].count)
        OK(cupool_release(importer->buffers[block].handles[--importer->buffers[block].count]));
    OK(cupool_stream_synchronize(stream));
}

static unsigned count_alive(const char *kind) {
    unsigned count = 0;
    for (const char *at = cu.sim->leaks(); (at = strstr(at, kind)); at++)
        count++;
    return count;
}

/* Nothing is left, and the exporter's blocks are still its own. */
static void finish(Importer *importer) {
    for (unsigned i = 0; i < BLOCKS; i++) {
        cupool_pointer_info info = {.struct_size = sizeof info};
        OK(cupool_pointer_get_info(blocks[i].ptr, &info));
        REQUIRE(info.base == blocks[i].ptr && info.bytes == genuine[POOLS + i].bytes);
        release_buffers(importer, i);
    }
    for (unsigned i = 0; i < POOLS; i++) {
        cupool_pool_stats stats = {.struct_size = sizeof stats};
        if (importer->pools[i].handle)
            OK(cupool_pool_get_stats(importer->pools[i].handle, &stats));
        REQUIRE(!stats.live_bytes && !stats.queued_bytes && !stats.reserved_bytes);
        OK(cupool_release(importer->pools[i].handle));
    }
    OK(cupool_stream_synchronize(stream));
    REQUIRE(count_alive("pool") == POOLS && count_alive("allocation") == BLOCKS);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    Input input = {bytes, count};
    Importer importer = {0};
    if (!device)
        start();
    int free_file = first_free_file();
    for (int step = 0; step < MAX_STEPS && input.left; step++) {
        unsigned choice = (unsigned)take(&input, 1);
        if (choice % 4 == 0)
            import_pool(&importer, &input, choice / 4 % FILES);
        else if (choice % 4 == 3)
            release_buffers(&importer, choice / 4 % BLOCKS);
        else
            import_buffer(&importer, &input, choice / 4 % BLOCKS);
    }
    finish(&importer);
    REQUIRE(first_free_file() == free_file);
    return 0;
}
