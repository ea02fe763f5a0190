/* Allocating and freeing device memory, in the order of a stream. */
#include "core/steps.h"
#include "device/device_heap.h"

void *mp_alloc_on(mp_pool *pool, size_t size, size_t alignment, const mp_stream *stream) {
    mp_demand demand = {size, mp_max(alignment, MP_DEVICE_ALIGNMENT), .stream = stream};
    mp_lock(pool);
    block taken = take(pool, &demand, size);
    if (taken.address)
        count_allocation(pool, &taken, false);
    else
        count_failure(pool);
    mp_unlock(pool);
    report_allocation(pool, taken.address, size);
    return taken.address;
}

void *mp_try_alloc_on(mp_pool *pool, size_t size, const mp_stream *stream) {
    mp_demand demand = {size, MP_DEVICE_ALIGNMENT, .must_not_wait = true, .stream = stream};
    if (size > MP_MAX_SIZE || !mp_try_lock(pool)) return NULL;
    block taken = try_take(pool, &demand, size);
    if (taken.address) count_allocation(pool, &taken, false);
    mp_unlock(pool);
    if (taken.address) report_allocation(pool, taken.address, size);
    return taken.address;
}

mp_status mp_free_on(mp_pool *pool, void *address, const mp_stream *stream, bool may_wait) {
    report_free(pool, address);
    if (may_wait)
        mp_lock(pool);
    else if (!mp_try_lock(pool))
        return MP_BUSY;
    block dead;
    mp_status status = find(pool, address, &dead);
    if (status == MP_OK) {
        give(pool, &dead, stream);
        count_free(pool, dead.size);
    }
    mp_unlock(pool);
    return status;
}

void mp_pool_settle(mp_pool *pool) {
    mp_lock(pool);
    mp_device_heap_settle(&pool->heap);
    mp_unlock(pool);
}
