/* What the providers share. */
#include "provider/provider.h"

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
