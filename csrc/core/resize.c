/* Resizing an array: without copying if the policy can, and otherwise into a new block. */
#include "core/debug.h"
#include "core/steps.h"

static bool resize_without_copying(mp_pool *pool, block *found, size_t size) {
    if (size > MP_MAX_SIZE || !admits(pool, mp_excess(size, found->size))) return false;
    if (found->tag ? size > MP_SMALL_MAX || mp_units_for(size) != mp_units_for(found->size)
                   : !pool->heap.policy->resize(&pool->heap, found->made.extent, size))
        return false;
    if (found->tag) mp_poison(found->address, found->size);
    else found->address = found->made.extent->address;
    set_size(found, size);
    return true;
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
    mp_stats change = {.allocation_count = 1, .total_allocated = size, .reuse_count = 1,
                       .deallocation_count = 1, .total_deallocated = old_size};
    mp_demand demand = {.size = size, .alignment = MP_ALIGNMENT, .grown = size > old_size};
    /* A refusal empties every cache, after which there may be room for the difference. */
    if (!resize_without_copying(pool, &old, size) &&
        !(taken = take(pool, &demand, mp_excess(size, old_size))).address &&
        !resize_without_copying(pool, &old, size)) {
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
