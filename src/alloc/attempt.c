#include "alloc/attempt.h"

#include "core/device.h"
#include "core/pool_stats.h"

Provider *attempt_provider(const AllocAttempt *attempt) {
    Pool *pool = attempt->arena->pool;
    return attempt->origin == ORIGIN_SPILLED ? &pool->spill : &pool->provider;
}

static CUresult alloc_unchecked(const AllocAttempt *attempt, uint64_t *bytes, uint64_t *base) {
    Provider *provider = attempt_provider(attempt);
    return attempt->on_side_stream && provider->ops != &pages_ops
               ? provider_alloc_finished(provider, attempt->arena->stream->device->free_stream,
                                         bytes, base)
               : provider->ops->alloc(provider, bytes, attempt->arena->stream->native, base);
}

void attempt_free_range(const AllocAttempt *attempt, uint64_t base, uint64_t bytes) {
    Stream *stream = attempt->arena->stream;
    Provider *provider = attempt_provider(attempt);
    CUstream on = attempt->on_side_stream ? stream->device->free_stream : stream->native;
    /* A pause may have frozen the pages, and an allocation can wait for its end. */
    for (unsigned tries = 0;
         DEVICE_CALL(stream->device, provider->ops->free(provider, base, bytes, on)) ==
             CUDA_ERROR_NOT_READY &&
         provider->ops == &pages_ops;
         tries++)
        os_back_off(tries);
    WITH_LOCK (&stream->lock)
        stream->last_free_epoch = stream->timeline.epoch;
}

CUresult attempt_check_headroom(AllocAttempt *attempt, uint64_t more_bytes) {
    Pool *pool = attempt->arena->pool;
    uint64_t free_bytes = 0;
    CUresult result = pool_free_bytes(pool, &free_bytes);
    if (result || (free_bytes >= more_bytes && free_bytes - more_bytes >= pool->headroom_bytes))
        return result;
    attempt->oom_cause = pool->headroom_bytes ? OOM_HEADROOM : OOM_MEMORY;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* A provider may grow by more than it is asked for, so the headroom is checked both before and
 * after. */
static CUresult alloc_leaving_headroom(AllocAttempt *attempt, uint64_t *bytes, uint64_t *base) {
    Provider *provider = attempt_provider(attempt);
    ProviderUsage before = {0};
    ProviderUsage after = {0};
    CUresult result = provider->ops->measure(provider, &before);
    uint64_t lack = sub_sat(*bytes, sub_sat(before.reserved, before.used));
    if (!result && lack)
        result = attempt_check_headroom(attempt, lack);
    if (!result)
        result = alloc_unchecked(attempt, bytes, base);
    if (result)
        return result;
    result = provider->ops->measure(provider, &after);
    if (!result && after.reserved > before.reserved)
        result = attempt_check_headroom(attempt, 0);
    if (result) {
        attempt_free_range(attempt, *base, *bytes);
        attempt->overshot = attempt->sparing = true;
    }
    return result;
}

bool attempt_alloc_range(AllocAttempt *attempt, uint64_t *bytes, uint64_t *base) {
    Pool *pool = attempt->arena->pool;
    bool wary = pool->headroom_bytes &&
                (attempt->origin == ORIGIN_HEAP || attempt->origin == ORIGIN_DIRECT);

    attempt->oom_cause = OOM_MEMORY;
    attempt->result = DEVICE_CALL(pool->device, wary ? alloc_leaving_headroom(attempt, bytes, base)
                                                     : alloc_unchecked(attempt, bytes, base));
    attempt->refused |= attempt->result == CUDA_ERROR_OUT_OF_MEMORY;
    return !attempt->result;
}
