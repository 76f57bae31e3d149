/* A program of version 0.1, which sees only that version's header. It passes each struct and each
 * kind of callback of its time, from memory whose next bytes it has other uses for. */
#include "0.1/cupool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            (void)fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, cupool_last_error()); \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

#define OK(call) CHECK((call) == CUPOOL_OK)

#define NEIGHBOURS "the program's other data, which a newer library must neither read nor write"
#define DECLARE(type, name, ...)                                                                   \
    struct {                                                                                       \
        type it;                                                                                   \
        char next[sizeof NEIGHBOURS];                                                              \
    }(name) = {{.struct_size = sizeof(type), __VA_ARGS__}, NEIGHBOURS}
#define INTACT(name) (strcmp((name).next, NEIGHBOURS) == 0)

static void release_the_cache(void *cache, uint64_t bytes, uint32_t round) {
    CHECK(bytes == 4096 && round == 0);
    OK(cupool_release(*(cupool_buffer *)cache));
}

static void note_release(void *total, cupool_ptr ptr, uint64_t bytes) {
    *(uint64_t *)total += ptr ? bytes : 0;
}

static void use(cupool_pool pool, cupool_stream stream) {
    const uint32_t values[] = {1, 2, 3};
    cupool_buffer cache;
    cupool_hook hook;
    cupool_ptr ptr;
    DECLARE(cupool_pressure_options, pressure, .relieve = release_the_cache, .user_data = &cache);
    DECLARE(cupool_alloc_options, aligned, .alignment = 8192);
    OK(cupool_buffer_alloc_ex(pool, 5000, stream, &aligned.it, &cache));
    OK(cupool_pool_on_pressure(pool, &pressure.it, &hook));
    OK(cupool_alloc_ex(pool, 4096, stream, &aligned.it, &ptr));
    DECLARE(cupool_pointer_info, block, .flags = 0);
    OK(cupool_pointer_get_info(ptr + 1, &block.it));
    CHECK(ptr % 8192 == 0 && block.it.base == ptr && block.it.bytes == 4096 && INTACT(block));

    cupool_scope scope;
    cupool_ptr member;
    char text[32];
    uint64_t shown;
    DECLARE(cupool_scope_options, named, .name = "step");
    OK(cupool_scope_create(pool, stream, &named.it, &scope));
    OK(cupool_scope_upload(scope, (uintptr_t)values, sizeof values, &member));
    OK(cupool_fill(ptr, 9, 4, 4096, stream, 0));
    OK(cupool_copy(ptr, member, sizeof values, stream, 0));
    OK(cupool_release(scope));
    OK(cupool_format(ptr, 4, CUPOOL_TYPE_UINT32, stream, text, sizeof text, &shown));
    CHECK(strcmp(text, "1, 2, 3, 9") == 0);

    cupool_buffer loan;
    uint64_t released = 0;
    DECLARE(cupool_buffer_wrap_options, told, .release = note_release, .user_data = &released);
    OK(cupool_buffer_wrap_ex(ptr, 100, stream, CUPOOL_BORROWED, &told.it, &loan));
    OK(cupool_release(loan));
    OK(cupool_stream_synchronize(stream));
    CHECK(released == 100 && cupool_release(loan) == CUPOOL_ERROR_STALE_HANDLE);
    OK(cupool_free(ptr, 0));
    OK(cupool_release(hook));
}

static void use_device(int32_t ordinal) {
    cupool_device device;
    cupool_pool pool;
    cupool_stream stream;
    DECLARE(cupool_device_info, about, .ordinal = 99);
    DECLARE(cupool_pool_options, options, .name = "old", .limit_bytes = 6000);
    DECLARE(cupool_pool_info, info, .flags = 0);
    DECLARE(cupool_pool_stats, stats, .flags = 0);
    OK(cupool_device_open(ordinal, &device));
    OK(cupool_device_get_info(device, &about.it));
    CHECK(about.it.ordinal == ordinal && about.it.alignment >= 256 && INTACT(about));
    OK(cupool_pool_create(device, &options.it, &pool));
    OK(cupool_pool_get_info(pool, &info.it));
    CHECK(strcmp(info.it.name, "old") == 0 && info.it.limit_bytes == 6000 && INTACT(info));
    OK(cupool_stream_create(device, CUPOOL_STREAM_NON_BLOCKING, &stream));
    use(pool, stream);
    OK(cupool_pool_get_stats(pool, &stats.it));
    CHECK(stats.it.alloc_count == 3 && stats.it.free_count == 3 && INTACT(stats));
    OK(cupool_release(device));
    OK(cupool_release(pool));
    OK(cupool_release(stream));
}

int main(void) {
    int32_t gpus;
    CHECK(cupool_version() >= CUPOOL_VERSION_MINOR * 1000);
    use_device(CUPOOL_HOST);
    if (cupool_device_count(&gpus) == CUPOOL_OK && gpus)
        use_device(0);
    else
        puts("the GPU was skipped, since there is none");
    return 0;
}
