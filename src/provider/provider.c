/* What the providers share. */
#include "provider/provider.h"

#include "driver/driver.h"

CUresult provider_destroy(void *provider) {
    const ProviderOps *ops = ((Provider *)provider)->ops;
    return ops->destroy ? ops->destroy(provider) : CUDA_SUCCESS;
}

void provider_count_growth(Provider *provider, uint64_t bytes) {
    uint64_t reserved = atomic_fetch_add(&provider->reserved, bytes) + bytes;
    uint64_t peak = provider->peak;
    while (peak < reserved && !atomic_compare_exchange_weak(&provider->peak, &peak, reserved))
        continue;
}

CUresult provider_measure(Provider *provider, ProviderUsage *usage) {
    usage->reserved = provider->reserved;
    usage->used = sub_sat(usage->reserved, provider->cached_bytes);
    usage->peak = provider->peak;
    return CUDA_SUCCESS;
}

CUresult provider_reset_peak(Provider *provider) {
    provider->peak = provider->reserved;
    return CUDA_SUCCESS;
}

/* While a pause has the pages frozen, their free gives CUDA_ERROR_NOT_READY. The caller is an
 * allocation, which may wait, so this keeps trying until the pause has thawed them. */
CUresult provider_undo_alloc(Provider *provider, uint64_t address, uint64_t bytes,
                             CUstream stream) {
    CUresult result;
    for (unsigned tries = 0;
         driver_free_may_be_retried(result =
                                        provider->ops->free(provider, address, bytes, stream)) &&
         (!tries || (result == CUDA_ERROR_NOT_READY && provider->ops->can_pause));
         tries++)
        os_back_off(tries);
    return result;
}

/* cuMemAllocFromPoolAsync may make its stream wait for other streams' frees. The device's free
 * stream must never be held up like that, so this allocates on a temporary stream. */
CUresult provider_alloc_finished(Provider *provider, CUstream free_stream, uint64_t *bytes,
                                 uint64_t *address) {
    CUstream stream;
    CUresult result = driver.cuStreamSynchronize(free_stream);
    if (!result)
        result = driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (result)
        return result;
    result = provider->ops->alloc(provider, bytes, stream, address);
    if (!result) {
        result = driver.cuStreamSynchronize(stream);
        if (result)
            provider_undo_alloc(provider, *address, *bytes, stream);
    }
    driver.cuStreamDestroy(stream);
    return result;
}
