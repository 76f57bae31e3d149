/* The header of version 0.1, without its comments. It is never edited. */
/* clang-format off */
#ifndef CUPOOL_H
#define CUPOOL_H
#include <stdint.h>
#ifndef CUPOOL_API
#define CUPOOL_API
#endif
#ifdef __cplusplus
extern "C" {
#endif
typedef int32_t cupool_status;
typedef uint64_t cupool_ptr;
typedef uint64_t cupool_handle;
typedef cupool_handle cupool_device;
typedef cupool_handle cupool_pool;
typedef cupool_handle cupool_stream;
typedef cupool_handle cupool_buffer;
typedef cupool_handle cupool_event;
typedef cupool_handle cupool_scope;
typedef cupool_handle cupool_hook;
#define CUPOOL_OWNED    1u
#define CUPOOL_BORROWED 2u
#define CUPOOL_MEMORY_DEVICE  1u
#define CUPOOL_MEMORY_HOST    2u
#define CUPOOL_MEMORY_PINNED  3u
#define CUPOOL_MEMORY_MANAGED 4u
#define CUPOOL_VERSION_MAJOR 0
#define CUPOOL_VERSION_MINOR 1
#define CUPOOL_VERSION_PATCH 0
#define CUPOOL_OK                      0
#define CUPOOL_ERROR_INVALID_ARGUMENT  1
#define CUPOOL_ERROR_NULL_ARGUMENT     2
#define CUPOOL_ERROR_UNKNOWN_FLAG      3
#define CUPOOL_ERROR_INVALID_HANDLE    4
#define CUPOOL_ERROR_STALE_HANDLE      5
#define CUPOOL_ERROR_WRONG_HANDLE_KIND 6
#define CUPOOL_ERROR_INVALID_POINTER   7
#define CUPOOL_ERROR_OWNERSHIP         8
#define CUPOOL_ERROR_OVERFLOW          9
#define CUPOOL_ERROR_OUT_OF_BOUNDS     10
#define CUPOOL_ERROR_WRONG_DEVICE      11
#define CUPOOL_ERROR_OUT_OF_MEMORY     12
#define CUPOOL_ERROR_OUT_OF_RESOURCES  13
#define CUPOOL_ERROR_CAPTURE           14
#define CUPOOL_ERROR_NO_DRIVER         15
#define CUPOOL_ERROR_DRIVER_TOO_OLD    16
#define CUPOOL_ERROR_NO_DEVICE         17
#define CUPOOL_ERROR_NOT_SUPPORTED     18
#define CUPOOL_ERROR_DEVICE_LOST       19
#define CUPOOL_ERROR_FORKED            20
#define CUPOOL_ERROR_EXITING           21
#define CUPOOL_ERROR_DRIVER            22
#define CUPOOL_ERROR_BAD_DESCRIPTOR    23
CUPOOL_API uint32_t cupool_version(void);
CUPOOL_API const char *cupool_status_name(cupool_status status);
CUPOOL_API const char *cupool_last_error(void);
CUPOOL_API int32_t cupool_last_driver_error(void);
CUPOOL_API cupool_status cupool_release(cupool_handle handle);
CUPOOL_API cupool_status cupool_share(cupool_handle handle, cupool_handle *out);
CUPOOL_API cupool_status cupool_get_device(cupool_handle handle, cupool_device *out);
#define CUPOOL_HOST (-1)
#define CUPOOL_FEATURE_POOLS 1u
typedef struct cupool_device_info {
    uint32_t struct_size;
    int32_t ordinal;
    uint64_t total_bytes;
    uint32_t features;
    int32_t driver_version;
    int32_t compute_major;
    int32_t compute_minor;
    int32_t multiprocessors;
    uint32_t alignment;
    char name[256];
} cupool_device_info;
CUPOOL_API cupool_status cupool_device_count(int32_t *count);
CUPOOL_API cupool_status cupool_device_open(int32_t ordinal, cupool_device *out);
CUPOOL_API cupool_status cupool_device_wrap(void *context, uint32_t ownership, cupool_device *out);
CUPOOL_API cupool_status cupool_device_get_native(cupool_device device, void **context);
CUPOOL_API cupool_status cupool_device_get_info(cupool_device device, cupool_device_info *info);
CUPOOL_API cupool_status cupool_device_get_memory(cupool_device device, uint64_t *free_bytes,
                                                  uint64_t *total_bytes);
CUPOOL_API cupool_status cupool_device_default_pool(cupool_device device, cupool_pool *out);
CUPOOL_API cupool_status cupool_device_pinned_pool(cupool_device device, cupool_pool *out);
CUPOOL_API cupool_status cupool_device_default_stream(cupool_device device, cupool_stream *out);
#define CUPOOL_STREAM_NON_BLOCKING 1u
#define CUPOOL_STREAM_OUTLIVES_POOL 2u
CUPOOL_API cupool_status cupool_stream_create(cupool_device device, uint32_t flags,
                                              cupool_stream *out);
CUPOOL_API cupool_status cupool_stream_wrap(cupool_device device, void *native, uint32_t ownership,
                                            uint32_t flags, cupool_stream *out);
CUPOOL_API cupool_status cupool_stream_get_native(cupool_stream stream, void **native);
CUPOOL_API cupool_status cupool_stream_synchronize(cupool_stream stream);
CUPOOL_API cupool_status cupool_stream_flush(cupool_stream stream);
CUPOOL_API cupool_status cupool_stream_query(cupool_stream stream, uint32_t *done);
CUPOOL_API cupool_status cupool_stream_wait_event(cupool_stream stream, cupool_event event);
CUPOOL_API cupool_status cupool_event_create(cupool_device device, uint32_t flags,
                                             cupool_event *out);
CUPOOL_API cupool_status cupool_event_wrap(cupool_device device, void *native, uint32_t ownership,
                                           cupool_event *out);
CUPOOL_API cupool_status cupool_event_get_native(cupool_event event, void **native);
CUPOOL_API cupool_status cupool_event_record(cupool_event event, cupool_stream stream);
CUPOOL_API cupool_status cupool_event_query(cupool_event event, uint32_t *done);
CUPOOL_API cupool_status cupool_event_synchronize(cupool_event event);
#define CUPOOL_POOL_DIRECT 1u
#define CUPOOL_POOL_ORDINARY_IN_CAPTURE 2u
#define CUPOOL_POOL_NO_EVENT_REUSE         4u
#define CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE 8u
#define CUPOOL_POOL_NO_INTERNAL_REUSE      16u
#define CUPOOL_POOL_SHAREABLE 32u
#define CUPOOL_POOL_PLAIN 64u
#define CUPOOL_POOL_LOCKED 128u
#define CUPOOL_POOL_IMPORTED 256u
#define CUPOOL_KEEP_NONE 1u
typedef struct cupool_pool_options {
    uint32_t struct_size;
    uint32_t flags;
    const char *name;
    uint64_t release_threshold;
    uint64_t max_idle_bytes;
    uint64_t max_queued_bytes;
    uint64_t limit_bytes;
    uint64_t spill_bytes;
    uint64_t headroom_bytes;
    uint32_t headroom_ppm;
    uint32_t memory;
} cupool_pool_options;
typedef struct cupool_pool_info {
    uint32_t struct_size;
    uint32_t flags;
    uint64_t id;
    uint64_t release_threshold;
    uint64_t max_idle_bytes;
    uint64_t max_queued_bytes;
    int32_t ordinal;
    uint32_t memory;
    char name[128];
    uint64_t limit_bytes;
    uint64_t spill_bytes;
    uint64_t headroom_bytes;
    uint64_t headroom_ppm;
} cupool_pool_info;
typedef struct cupool_pool_stats {
    uint32_t struct_size;
    uint32_t flags;
    uint64_t live_bytes;
    uint64_t peak_live_bytes;
    uint64_t queued_bytes;
    uint64_t idle_bytes;
    uint64_t reserved_bytes;
    uint64_t peak_reserved_bytes;
    uint64_t live_blocks;
    uint64_t alloc_count;
    uint64_t free_count;
    uint64_t spilled_bytes;
    uint64_t spilled_blocks;
    uint64_t spill_count;
} cupool_pool_stats;
CUPOOL_API cupool_status cupool_pool_create(cupool_device device,
                                            const cupool_pool_options *options, cupool_pool *out);
CUPOOL_API cupool_status cupool_pool_wrap(cupool_device device, void *native, uint32_t ownership,
                                          const cupool_pool_options *options, cupool_pool *out);
CUPOOL_API cupool_status cupool_pool_configure(cupool_pool pool,
                                               const cupool_pool_options *options);
CUPOOL_API cupool_status cupool_pool_get_native(cupool_pool pool, void **native);
CUPOOL_API cupool_status cupool_pool_get_info(cupool_pool pool, cupool_pool_info *info);
CUPOOL_API cupool_status cupool_pool_get_stats(cupool_pool pool, cupool_pool_stats *stats);
CUPOOL_API cupool_status cupool_pool_reset_peaks(cupool_pool pool);
CUPOOL_API cupool_status cupool_pool_trim(cupool_pool pool, uint64_t keep_bytes);
#define CUPOOL_ACCESS_NONE       0u
#define CUPOOL_ACCESS_READ_WRITE 1u
CUPOOL_API cupool_status cupool_pool_set_access(cupool_pool pool, int32_t ordinal, uint32_t access);
CUPOOL_API cupool_status cupool_pool_get_access(cupool_pool pool, int32_t ordinal,
                                                uint32_t *access);
#define CUPOOL_POINTER_IN_BUFFER 1u
#define CUPOOL_POINTER_IN_GRAPH  2u
#define CUPOOL_POINTER_IN_SCOPE  4u
#define CUPOOL_POINTER_SPILLED   8u
typedef struct cupool_alloc_options {
    uint32_t struct_size;
    uint32_t flags;
    uint64_t alignment;
} cupool_alloc_options;
typedef struct cupool_pointer_info {
    uint32_t struct_size;
    uint32_t flags;
    cupool_ptr base;
    uint64_t bytes;
    uint64_t given_bytes;
    uint64_t pool_id;
    int32_t ordinal;
    uint32_t memory;
} cupool_pointer_info;
CUPOOL_API cupool_status cupool_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                      cupool_ptr *out);
CUPOOL_API cupool_status cupool_alloc_ex(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                         const cupool_alloc_options *options, cupool_ptr *out);
CUPOOL_API cupool_status cupool_free(cupool_ptr ptr, cupool_stream stream);
CUPOOL_API cupool_status cupool_pointer_mark_used(cupool_ptr ptr, cupool_stream stream);
CUPOOL_API cupool_status cupool_pointer_get_info(cupool_ptr ptr, cupool_pointer_info *info);
CUPOOL_API cupool_status cupool_pointer_get_pool(cupool_ptr ptr, cupool_pool *out);
CUPOOL_API cupool_status cupool_managed_prefetch(cupool_ptr ptr, uint64_t bytes, int32_t ordinal,
                                                 cupool_stream stream);
#define CUPOOL_ADVICE_READ_MOSTLY              1u
#define CUPOOL_ADVICE_UNSET_READ_MOSTLY        2u
#define CUPOOL_ADVICE_PREFERRED_LOCATION       3u
#define CUPOOL_ADVICE_UNSET_PREFERRED_LOCATION 4u
#define CUPOOL_ADVICE_ACCESSED_BY              5u
#define CUPOOL_ADVICE_UNSET_ACCESSED_BY        6u
CUPOOL_API cupool_status cupool_managed_advise(cupool_ptr ptr, uint64_t bytes, uint32_t advice,
                                               int32_t ordinal);
typedef void (*cupool_release_callback)(void *user_data, cupool_ptr ptr, uint64_t bytes);
typedef struct cupool_buffer_wrap_options {
    uint32_t struct_size;
    uint32_t flags;
    cupool_release_callback release;
    void *user_data;
} cupool_buffer_wrap_options;
CUPOOL_API cupool_status cupool_buffer_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                             cupool_buffer *out);
CUPOOL_API cupool_status cupool_buffer_alloc_ex(cupool_pool pool, uint64_t bytes,
                                                cupool_stream stream,
                                                const cupool_alloc_options *options,
                                                cupool_buffer *out);
CUPOOL_API cupool_status cupool_buffer_wrap(cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                                            uint32_t ownership, cupool_buffer *out);
CUPOOL_API cupool_status cupool_buffer_wrap_ex(cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                                               uint32_t ownership,
                                               const cupool_buffer_wrap_options *options,
                                               cupool_buffer *out);
CUPOOL_API cupool_status cupool_buffer_register(cupool_ptr ptr, uint64_t bytes,
                                                cupool_stream stream,
                                                const cupool_buffer_wrap_options *options,
                                                cupool_buffer *out);
CUPOOL_API cupool_status cupool_buffer_detach(cupool_buffer buffer, cupool_ptr *out);
CUPOOL_API cupool_status cupool_buffer_view(cupool_buffer buffer, uint64_t offset, uint64_t bytes,
                                            cupool_buffer *out);
CUPOOL_API cupool_status cupool_buffer_get_range(cupool_buffer buffer, cupool_ptr *ptr,
                                                 uint64_t *bytes);
CUPOOL_API cupool_status cupool_buffer_get_stream(cupool_buffer buffer, cupool_stream *out);
CUPOOL_API cupool_status cupool_buffer_mark_used(cupool_buffer buffer, cupool_stream stream);
CUPOOL_API cupool_status cupool_buffer_release_on(cupool_buffer buffer, cupool_stream stream);
CUPOOL_API cupool_status cupool_callbacks_disable(void);
typedef void (*cupool_pressure_callback)(void *user_data, uint64_t bytes, uint32_t round);
typedef struct cupool_pressure_options {
    uint32_t struct_size;
    uint32_t flags;
    cupool_pressure_callback relieve;
    cupool_release_callback release;
    void *user_data;
} cupool_pressure_options;
CUPOOL_API cupool_status cupool_pool_on_pressure(cupool_pool pool,
                                                 const cupool_pressure_options *options,
                                                 cupool_hook *out);
#define CUPOOL_DESCRIPTOR_BYTES 128u
CUPOOL_API cupool_status cupool_pool_export(cupool_pool pool, void *descriptor, uint64_t capacity,
                                            uint64_t *os_handle);
CUPOOL_API cupool_status cupool_pool_import(cupool_device device, const void *descriptor,
                                            uint64_t bytes, uint64_t os_handle, cupool_pool *out);
CUPOOL_API cupool_status cupool_pointer_export(cupool_ptr ptr, void *descriptor, uint64_t capacity);
CUPOOL_API cupool_status cupool_buffer_import(cupool_pool pool, const void *descriptor,
                                              uint64_t bytes, cupool_stream stream,
                                              cupool_buffer *out);
#define CUPOOL_SCOPE_OVERFLOW_TO_POOL 1u
typedef struct cupool_scope_options {
    uint32_t struct_size;
    uint32_t flags;
    const char *name;
    cupool_buffer workspace;
} cupool_scope_options;
CUPOOL_API cupool_status cupool_scope_create(cupool_pool pool, cupool_stream stream,
                                             const cupool_scope_options *options,
                                             cupool_scope *out);
CUPOOL_API cupool_status cupool_scope_alloc(cupool_scope scope, uint64_t bytes, cupool_ptr *out);
CUPOOL_API cupool_status cupool_scope_upload(cupool_scope scope, cupool_ptr src, uint64_t bytes,
                                             cupool_ptr *out);
CUPOOL_API cupool_status cupool_scope_upload_batch(cupool_scope scope, const cupool_ptr *srcs,
                                                   const uint64_t *sizes, uint64_t count,
                                                   cupool_ptr *out);
CUPOOL_API cupool_status cupool_scope_synchronize(cupool_scope scope);
CUPOOL_API cupool_status cupool_scope_free(cupool_scope scope, cupool_ptr ptr);
CUPOOL_API cupool_status cupool_scope_detach(cupool_scope scope, cupool_ptr ptr);
#define CUPOOL_COPY_WAIT 1u
#define CUPOOL_COPY_ASYNC_HOST 2u
#define CUPOOL_COPY_NO_WAIT 4u
CUPOOL_API cupool_status cupool_copy(cupool_ptr dst, cupool_ptr src, uint64_t bytes,
                                     cupool_stream stream, uint32_t flags);
CUPOOL_API cupool_status cupool_copy_2d(cupool_ptr dst, uint64_t dst_pitch, cupool_ptr src,
                                        uint64_t src_pitch, uint64_t width, uint64_t rows,
                                        cupool_stream stream, uint32_t flags);
CUPOOL_API cupool_status cupool_copy_batch(const cupool_ptr *dsts, const cupool_ptr *srcs,
                                           const uint64_t *sizes, uint64_t count,
                                           cupool_stream stream, uint32_t flags);
CUPOOL_API cupool_status cupool_fill(cupool_ptr dst, uint32_t value, uint32_t width, uint64_t bytes,
                                     cupool_stream stream, uint32_t flags);
CUPOOL_API cupool_status cupool_workers_set_limit(uint32_t count);
CUPOOL_API cupool_status cupool_workers_get_limit(uint32_t *count);
#define CUPOOL_TYPE_INT8     1u
#define CUPOOL_TYPE_UINT8    2u
#define CUPOOL_TYPE_INT16    3u
#define CUPOOL_TYPE_UINT16   4u
#define CUPOOL_TYPE_INT32    5u
#define CUPOOL_TYPE_UINT32   6u
#define CUPOOL_TYPE_INT64    7u
#define CUPOOL_TYPE_UINT64   8u
#define CUPOOL_TYPE_FLOAT16  9u
#define CUPOOL_TYPE_BFLOAT16 10u
#define CUPOOL_TYPE_FLOAT32  11u
#define CUPOOL_TYPE_FLOAT64  12u
CUPOOL_API cupool_status cupool_format(cupool_ptr src, uint64_t count, uint32_t type,
                                       cupool_stream stream, char *text, uint64_t capacity,
                                       uint64_t *shown);
#ifdef __cplusplus
}
#endif
#endif
