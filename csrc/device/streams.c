/* Allocating a driver's memory for a stream. */
#include "core/steps.h"
#include "device/cuda.h"

static MP_THREAD_LOCAL bool has_bound_context;

static void bind_context(const mp_pool *pool) {
    mp_cuda_bind_context((const mp_cuda *)mp_pool_backend(pool));
    has_bound_context = true;
}

void *mp_alloc_on(mp_pool *pool, size_t size, size_t alignment, mp_stream stream) {
    mp_demand demand = {size, alignment, .stream = &stream};
    bind_context(pool);
    mp_cuda_clear_error();
    mp_lock(pool);
    block taken = try_take(pool, &demand, size);
    /* Other pools can help only if it was the driver that refused, and not the limit. */
    if (!taken.address && mp_cuda_error() == MP_CUDA_ERROR_OUT_OF_MEMORY)
        taken = take(pool, &demand, size);
    if (taken.address) {
        count_allocation(pool, &taken, false);
    } else {
        count_failure(pool);
    }
    mp_unlock(pool);
    report_allocation(pool, taken.address, size);
    return taken.address;
}

void *mp_try_alloc_on(mp_pool *pool, size_t size, mp_stream stream) {
    mp_demand demand = {size, MP_DEVICE_ALIGNMENT, .must_not_wait = true, .stream = &stream};
    if (!has_bound_context) bind_context(pool);
    if (!mp_try_lock(pool)) return NULL;
    block taken = try_take(pool, &demand, size);
    if (taken.address) count_allocation(pool, &taken, false);
    mp_unlock(pool);
    if (taken.address) report_allocation(pool, taken.address, size);
    return taken.address;
}
