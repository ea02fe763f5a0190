/* Resizing: in place if possible, then by moving pages, and only then by copying. */
#include <string.h>

#include "core/debug.h"
#include "core/steps.h"

/* Blocks from here up are resized by moving their pages, when they cannot grow in place. */
#define SMALLEST_MOVED (4 * MP_GRANULE)

static bool resize_in_place(mp_pool *pool, block *found, size_t size) {
    bool fits = found->tag
                    ? size <= MP_SMALL_MAX && mp_class_of(size) == mp_class_of(found->size)
                    : mp_heap_resize_in_place(&pool->heap, found->extent, padded_size(size));
    if (!fits) return false;
    mp_poison(found->address, found->size);
    set_size(found, size);
    return true;
}

/* Carries contents between blocks that start at the same place in their granules. */
static void move_contents(const mp_backend *backend, char *to, char *from, size_t size) {
    size_t head = mp_round_up((uintptr_t)from, MP_GRANULE) - (uintptr_t)from, done = head;
    while (done + MP_GRANULE <= size &&
           backend->move(backend, (uintptr_t)to + done, (uintptr_t)from + done))
        done += MP_GRANULE;
    memcpy(to, from, head);
    memcpy(to + done, from + done, size - done);
}

mp_status mp_resize(mp_pool *pool, void **address, size_t size) {
    if (pool->debug) return mp_debug_resize(pool, address, size);
    block old;
    mp_tab *tab = enter(pool);
    mp_status status = find(pool, *address, &old);
    if (status != MP_OK) {
        pthread_mutex_unlock(&pool->lock);
        return status;
    }
    if (old.extent) mp_thread_cache_forget(old.extent);
    size_t growth = mp_excess(size, old.size), kept = mp_min(size, old.size);
    mp_stats change = {.allocation_count = 1, .total_allocated = size,
                       .deallocation_count = 1, .total_deallocated = old.size};
    if (size <= MP_MAX_SIZE && admits(pool, tab, growth) && resize_in_place(pool, &old, size)) {
        change.reuse_count = 1;
        mp_ledger_record(&pool->ledger, tab, &change);
        leave(pool);
        report_free(pool, old.address);
        report_allocation(pool, old.address, size);
        return MP_OK;
    }

    bool moves = kept >= SMALLEST_MOVED && mp_heap_book_moves(&pool->heap, kept);
    mp_shape wanted = {.size = size, .alignment = MP_ALIGNMENT};
    if (moves) wanted = (mp_shape){size, MP_GRANULE, (uintptr_t)old.address % MP_GRANULE, 0};
    block made = take(pool, tab, wanted, moves ? MP_FOR_MOVED_PAGES : MP_FOR_ANYTHING, growth, NULL);
    if (!made.address) {
        leave(pool);
        report_allocation(pool, NULL, size);
        return MP_NO_MEMORY;
    }
    change.reuse_count = made.reused;
    change.memcpy_count = 1;
    mp_ledger_record(&pool->ledger, tab, &change);
    /* The old block no longer counts, but stays ours while the lock is dropped for the copy. */
    set_size(&old, 0);
    pthread_mutex_unlock(&pool->lock);
    report_free(pool, old.address);
    report_allocation(pool, made.address, size);

    const mp_backend *backend = pool->heap.space.backend;
    if (moves) move_contents(backend, made.address, old.address, kept);
    else memcpy(made.address, old.address, kept);

    pthread_mutex_lock(&pool->lock);
    if (moves) old.extent->unproven = true;
    old.size = change.total_deallocated;
    give(pool, tab, &old);
    leave(pool);
    *address = made.address;
    return MP_OK;
}
