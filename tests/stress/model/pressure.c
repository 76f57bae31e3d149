/* Pressure callbacks, which free blocks from inside an allocation. */
#include "model.h"

static void relieve(void *argument, uint64_t bytes, uint32_t round) {
    const Hook *hook = argument;
    Pool *pool = hook->pool;
    model_lock();
    CHECK(!hook->promise.kept && !pool->relieving && bytes && round < 16);
    pool->relieving = true;
    unsigned kept = holds();
    Block *block = one_in(4) ? NULL : block_claim(block_is_raw, pool);
    if (block)
        block_free(block, NULL);
    if (one_in(4))
        act_release_buffer();
    let_go(kept);
    pool->relieving = false;
    model_unlock();
}

void act_add_hook(void) {
    const Handle *pool = has_room(HOOK) ? pool_pick(NULL) : NULL;
    cupool_hook value;
    if (!pool)
        return;
    Hook *hook = record_new(sizeof *hook);
    hook->pool = pool->pool;
    cupool_pressure_options options = {.struct_size = sizeof options,
                                       .relieve = relieve,
                                       .release = promise_keep,
                                       .user_data = promise_new(&hook->promise, 0, 0)};
    OK(cupool_pool_on_pressure, pool->value, &options, &value);
    handle_add(HOOK, value, hook);
}
