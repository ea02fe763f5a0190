/* Resizing a block: without copying if the policy can, and otherwise into a new one. */
#include "core/debug.h"
#include "core/steps.h"

static size_t growth_of(const block *found, const mp_demand *demand) {
    return demand->native ? 0 : mp_excess(demand->size, found->size);
}

static bool resize_without_copying(mp_pool *pool, block *found, const mp_demand *demand) {
    size_t size = demand->size;
    size_t growth = growth_of(found, demand);
    mp_extent *extent = found->made.extent;
    if (size > MP_MAX_SIZE || !(demand->native || admits(pool, growth))) return false;
    if (found->tag) {
        if (size > MP_SMALL_MAX || mp_units_for(size) != mp_units_for(found->size)) return false;
        mp_poison(found->address, found->size);
    } else {
        size_t length = mp_length(extent->range);
        pool->admitted_bytes += growth;
        bool resized = pool->heap.policy->resize(&pool->heap, extent, demand);
        pool->admitted_bytes -= growth;
        if (!resized) return false;
        if (demand->native) pool->native_bytes += mp_length(extent->range) - length;
        found->address = extent->address;
    }
    set_size(found, size);
    return true;
}

/* Copies a block into a new one and frees it, dropping the lock meanwhile. */
static void replace(mp_pool *pool, const block *old, const block *taken, bool native) {
    size_t kept = mp_min(old->size, taken->size);
    size_t uncounted = native ? 0 : old->size;
    pool->uncounted_bytes += uncounted;
    mp_unlock(pool);
    if (old->tag || taken->tag) {
        memcpy(taken->address, old->address, kept);
    } else {
        pool->heap.policy->copy(&taken->made, old->made.extent, kept);
    }
    mp_lock(pool);
    pool->uncounted_bytes -= uncounted;
    give(pool, old, NULL);
}

bool mp_resize_block(mp_pool *pool, block *found, const mp_demand *demand) {
    block old = *found;
    block taken = {0};
    if (!resize_without_copying(pool, found, demand)) {
        taken = take(pool, demand, growth_of(found, demand));
        /* A refusal empties every cache, after which there may be room for the difference. */
        if (!taken.address && !resize_without_copying(pool, found, demand)) return false;
    }
    mp_stats change = {.allocation_count = 1,
                       .total_allocated = demand->size,
                       .deallocation_count = 1,
                       .total_deallocated = old.size,
                       .reuse_count = !taken.address || taken.made.reused,
                       .memcpy_count = taken.address != NULL};
    if (!demand->native) mp_ledger_record(&pool->ledger, mp_own_shard(), &change);
    if (!taken.address) return true;
    replace(pool, &old, &taken, demand->native);
    *found = taken;
    return true;
}

/* Always moves the block, so that a stale pointer is caught. */
static mp_status resize_guarded(mp_pool *pool, void **address, size_t size) {
    size_t old_size;
    mp_lock(pool);
    mp_status status = mp_debug_size_of(pool, *address, &old_size);
    mp_unlock(pool);
    if (status != MP_OK) return status;
    void *moved = mp_alloc(pool, size);
    if (!moved) return MP_NO_MEMORY;
    memcpy(moved, *address, mp_min(size, old_size));
    mp_count_transfers(pool->heap.space.backend, pool, 1, 0);
    mp_free(pool, *address);
    *address = moved;
    return MP_OK;
}

mp_status mp_resize(mp_pool *pool, void **address, size_t size) {
    if (pool->debug) return resize_guarded(pool, address, size);
    if (pool->finds_without_lock && !mp_page_map_get(mp_page_map, *address)) return MP_FOREIGN;
    report_free(pool, *address); /* now, since its addresses may go to another at any step */
    block found;
    enter(pool);
    mp_status status = find(pool, *address, &found);
    if (status != MP_OK) {
        leave(pool, 0);
        return status;
    }
    mp_demand demand = {.size = size, .alignment = MP_ALIGNMENT, .grown = size > found.size};
    size_t old_size = found.size;
    bool resized = mp_resize_block(pool, &found, &demand);
    if (!resized) count_failure(pool);
    leave(pool, mp_max(size, old_size));
    *address = found.address;
    report_resize(pool, found.address, found.size, old_size);
    if (!resized) report_allocation(pool, NULL, size);
    return resized ? MP_OK : MP_NO_MEMORY;
}
