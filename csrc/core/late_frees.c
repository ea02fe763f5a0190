#include "core/late_frees.h"

#include <stdlib.h>

#include "core/steps.h"

typedef struct mp_late_free {
    void *address;
    mp_stream heir;
    struct mp_late_free *next;
} late_free;

static void free_locked(mp_pool *pool, void *address, mp_stream heir) {
    mp_extent *dead = pool->heap.policy->find(&pool->heap, address);
    if (!dead) return;
    count_free(pool, dead->requested);
    pool->heap.policy->give(&pool->heap, dead, heir ? &heir : NULL);
}

/* Oldest first, since a pool may hand out what was freed last. */
void mp_finish_late_frees(mp_heap *heap) {
    late_free *oldest = NULL;
    for (late_free *item = atomic_exchange(&heap->late_frees, NULL), *next; item; item = next) {
        next = item->next;
        item->next = oldest;
        oldest = item;
    }
    for (late_free *next; oldest; oldest = next) {
        next = oldest->next;
        free_locked(mp_pool_of(heap), oldest->address, oldest->heir);
        free(oldest);
    }
}

void mp_free_without_waiting(mp_pool *pool, void *address, mp_stream heir) {
    report_free(pool, address);
    if (mp_try_lock(pool)) {
        mp_take_in_late_frees(&pool->heap);
        free_locked(pool, address, heir);
        mp_unlock(pool);
        return;
    }
    late_free *item = malloc(sizeof *item);
    if (!item) return; /* The block then lasts as long as the pool. */
    *item = (late_free){address, heir, pool->heap.late_frees};
    while (!atomic_compare_exchange_weak(&pool->heap.late_frees, &item->next, item)) {
    }
}
