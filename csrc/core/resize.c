/* Resizing a block: without copying if the policy can, and otherwise into a new one. */
#include "core/debug.h"
#include "core/steps.h"

static bool resize_without_copying(mp_pool *pool, block *found, const mp_demand *demand) {
    size_t size = demand->size;
    mp_extent *extent = found->made.extent;
    if (size > MP_MAX_SIZE || !(demand->native || admits(pool, mp_excess(size, found->size))))
        return false;
    if (found->tag) {
        if (size > MP_SMALL_MAX || mp_units_for(size) != mp_units_for(found->size)) return false;
        mp_poison(found->address, found->size);
    } else {
        size_t length = mp_length(extent->range);
        if (!pool->heap.policy->resize(&pool->heap, extent, size)) return false;
        if (demand->native) pool->native_bytes += mp_length(extent->range) - length;
        found->address = extent->address;
    }
    set_size(found, size);
    return true;
}

/* A refusal empties every cache, after which there may be room for the difference. */
bool mp_resize_or_take(mp_pool *pool, block *old, block *taken, const mp_demand *demand) {
    return resize_without_copying(pool, old, demand) ||
           (*taken = take(pool, demand, mp_excess(demand->size, old->size))).address ||
           resize_without_copying(pool, old, demand);
}

mp_status mp_resize(mp_pool *pool, void **address, size_t size) {
    if (pool->debug) return mp_debug_resize(pool, address, size);
    if (pool->finds_without_lock && !mp_page_map_get(mp_page_map, *address)) return MP_FOREIGN;
    report_free(pool, *address); /* now, since its addresses may go to another at any step */
    block old, taken = {0};
    enter(pool);
    mp_status status = find(pool, *address, &old);
    if (status != MP_OK) {
        leave(pool);
        return status;
    }
    size_t old_size = old.size;
    mp_stats change = {.allocation_count = 1,
                       .total_allocated = size,
                       .reuse_count = 1,
                       .deallocation_count = 1,
                       .total_deallocated = old_size};
    mp_demand demand = {.size = size, .alignment = MP_ALIGNMENT, .grown = size > old_size};
    if (!mp_resize_or_take(pool, &old, &taken, &demand)) {
        count_failure(pool);
        leave(pool);
        report_allocation(pool, *address, old_size);
        report_allocation(pool, NULL, size);
        return MP_NO_MEMORY;
    }
    if (taken.address) {
        change.reuse_count = taken.made.reused;
        change.memcpy_count = 1;
    }
    mp_ledger_record(&pool->ledger, mp_own_shard(), &change);
    if (taken.address) replace(pool, &old, &taken, &demand);
    leave(pool);
    *address = taken.address ? taken.address : old.address;
    report_allocation(pool, *address, size);
    return MP_OK;
}
