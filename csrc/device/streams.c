/* Allocating and freeing device memory, in the order of a stream. */
#include "core/steps.h"

void *mp_alloc_on(mp_pool *pool, size_t size, size_t alignment, const mp_stream *stream) {
    mp_shape shape = {size, mp_max(alignment, MP_DEVICE_ALIGNMENT), 0, stream->id};
    mp_tab *tab = enter(pool);
    block made = take(pool, tab, shape, MP_FOR_ANYTHING, size, stream);
    if (made.address) count_allocation(pool, tab, &made, false);
    leave(pool);
    report_allocation(pool, made.address, size);
    return made.address;
}

void *mp_try_alloc_on(mp_pool *pool, size_t size, const mp_stream *stream) {
    mp_shape shape = {size, MP_DEVICE_ALIGNMENT, 0, stream->id};
    mp_tab *tab = mp_own_tab();
    if (size > MP_MAX_SIZE || pthread_mutex_trylock(&pool->lock) != 0) return NULL;
    block made = {0};
    if (admits(pool, tab, size)) made = take_extent(pool, shape, MP_FOR_ANYTHING, stream, false);
    if (made.address) {
        set_size(&made, size);
        count_allocation(pool, tab, &made, false);
    }
    leave(pool);
    if (made.address) report_allocation(pool, made.address, size);
    return made.address;
}

mp_status mp_free_on(mp_pool *pool, void *address, const mp_stream *stream, bool may_wait) {
    report_free(pool, address);
    mp_tab *tab = mp_own_tab();
    if (may_wait) pthread_mutex_lock(&pool->lock);
    else if (pthread_mutex_trylock(&pool->lock) != 0) return MP_BUSY;
    block dead;
    mp_status status = find(pool, address, &dead);
    if (status == MP_OK) {
        mp_driver_heap_give(&pool->heap, dead.extent, stream);
        count_free(pool, tab, dead.size);
    }
    leave(pool);
    return status;
}
