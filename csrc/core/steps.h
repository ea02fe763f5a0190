/* The steps that allocating, resizing and freeing share. Most need the pool's lock. They are
 * inlined, since each caller fixes most of their branches. */
#ifndef MP_STEPS_H
#define MP_STEPS_H

#include "device/driver_heap.h"
#include "host/janitor.h"
#include "core/sanitizer.h"
#include "core/thread_cache.h"

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline))

/* A block that has been found, or made but not yet counted. */
typedef struct {
    char *address; /* NULL if there is none */
    size_t size;
    uint16_t *tag;     /* of a slot */
    mp_extent *extent; /* of a heap block */
    mp_range fresh;    /* of a new block: the part that reads as zero */
    bool reused;
} block;

extern __attribute__((visibility("hidden"))) _Atomic(const mp_observer *) mp_current_observer;

/* With no lock held. A NULL address is a refusal. */
static inline void report_allocation(mp_pool *pool, void *address, size_t size) {
    const mp_observer *observer = mp_current_observer;
    if (!observer) return;
    if (address) observer->allocated(pool->heap.space.backend, address, size);
    else observer->refused(pool->heap.space.backend, size);
}

static inline void report_free(mp_pool *pool, void *address) {
    const mp_observer *observer = mp_current_observer;
    if (!LIKELY(!observer)) observer->freed(pool->heap.space.backend, address);
}

/* Operands whose addresses agree in their low bits compete for the same cache sets, and make
 * loads wait for unrelated stores. Padding sets neighbours well apart within a page. It depends
 * on the size alone, so that a freed block fits the next of its kind exactly. */
static inline size_t padded_size(size_t size) {
    enum { PAGE = 4096, STAGGER = 13 * 64 };
    if (size < 16 * PAGE) return mp_round_up(mp_max(size, 1), MP_ALIGNMENT);
    return size + (STAGGER - size) % PAGE;
}

/* Takes the pool's lock. Returns the thread's tab, which may be closed or another pool's, or NULL.
 * A device's pool leaves the tab to the host's, whose calls are far more frequent. */
static ALWAYS_INLINE mp_tab *enter(mp_pool *pool) {
    mp_thread *thread = &mp_this_thread;
    if (!(thread->cache && thread->cache->tab.ledger == &pool->ledger) &&
        !pool->heap.space.backend->await && ++thread->calls_without_tab >= MP_CALLS_BEFORE_TAB)
        mp_thread_cache_attach(pool);
    pthread_mutex_lock(&pool->lock);
    return thread->cache ? &thread->cache->tab : NULL;
}

static ALWAYS_INLINE void leave(mp_pool *pool) {
    bool was_watched = pool->watched;
    pool->watched = pool->called = true;
    pthread_mutex_unlock(&pool->lock);
    if (LIKELY(was_watched) || !pool->heap.space.backend->demand_paged) return;
    pthread_mutex_lock(&mp_registry_lock);
    mp_service_start(&mp_janitor);
    pthread_mutex_unlock(&mp_registry_lock);
}

static ALWAYS_INLINE bool admits(mp_pool *pool, mp_tab *tab, size_t more) {
    return LIKELY(pool->ledger.limit == MP_NO_LIMIT) || mp_ledger_admits(&pool->ledger, tab, more);
}

static ALWAYS_INLINE void set_size(block *found, size_t size) {
    if (found->tag) *found->tag = (uint16_t)(size + 1);
    else found->extent->requested = size;
    found->size = size;
    mp_unpoison(found->address, size);
}

static ALWAYS_INLINE block take_slot(mp_pool *pool, mp_tab *tab, size_t size) {
    unsigned size_class = mp_class_of(size);
    mp_thread_cache *cache = (mp_thread_cache *)tab;
    bool reused = true;
    mp_slot slot = tab && tab->ledger == &pool->ledger && cache->counts[size_class]
                       ? cache->slots[size_class][--cache->counts[size_class]]
                       : mp_slabs_take(&pool->slabs, &pool->heap, mp_thread_number() % MP_LANES,
                                       size_class, &reused);
    return (block){.address = slot.address, .tag = slot.tag, .reused = reused};
}

static ALWAYS_INLINE block block_of(mp_block taken) {
    if (!taken.extent) return (block){0};
    return (block){.address = (char *)taken.extent->range.start,
                   .extent = taken.extent,
                   .fresh = taken.fresh,
                   .reused = taken.reused};
}

static ALWAYS_INLINE block take_extent(mp_pool *pool, mp_shape wanted, mp_purpose purpose,
                                       const mp_stream *stream, bool may_wait) {
    if (!stream) {
        wanted.size = padded_size(wanted.size);
        return block_of(mp_heap_take(&pool->heap, wanted, purpose));
    }
    if (!mp_space_prepare(&pool->heap.space)) return (block){0};
    wanted.size = mp_round_up(mp_max(wanted.size, 1), MP_DEVICE_ALIGNMENT);
    return block_of(mp_driver_heap_take(&pool->heap, wanted, stream, may_wait));
}

/* Makes a block that adds `growth` to the pool's usage. The lock is dropped if the system
 * refuses at first, so that every pool can give up its cache. */
static ALWAYS_INLINE block take(mp_pool *pool, mp_tab *tab, mp_shape wanted, mp_purpose purpose,
                                size_t growth, const mp_stream *stream) {
    bool is_small = wanted.size <= MP_SMALL_MAX && wanted.alignment == MP_ALIGNMENT;
    for (bool trimmed = false; wanted.size <= MP_MAX_SIZE && admits(pool, tab, growth);) {
        block made = is_small ? take_slot(pool, tab, wanted.size) : take_extent(pool, wanted, purpose, stream, true);
        if (LIKELY(made.address)) {
            set_size(&made, wanted.size);
            return made;
        }
        if (trimmed) break;
        pthread_mutex_unlock(&pool->lock);
        mp_trim_pools(pool->heap.space.backend);
        pthread_mutex_lock(&pool->lock);
        trimmed = true;
    }
    mp_ledger_record(&pool->ledger, tab, &(mp_stats){.failure_count = 1});
    return (block){0};
}

static ALWAYS_INLINE void give(mp_pool *pool, mp_tab *tab, const block *dead) {
    mp_poison(dead->address, dead->size);
    if (dead->extent) {
        mp_thread_cache_forget(dead->extent);
        mp_heap_give(&pool->heap, dead->extent);
        return;
    }
    mp_slot slot = {dead->address, dead->tag};
    *slot.tag = 0;
    if (!tab || tab->ledger != &pool->ledger) {
        mp_slabs_give(&pool->slabs, &pool->heap, slot);
        return;
    }
    mp_thread_cache *cache = (mp_thread_cache *)tab;
    unsigned size_class = mp_slab_of(slot.address)->size_class;
    if (cache->counts[size_class] == MP_CACHED_SLOTS)
        mp_thread_cache_spill(pool, cache, size_class, MP_CACHED_SLOTS / 2);
    cache->slots[size_class][cache->counts[size_class]++] = slot;
}

static ALWAYS_INLINE mp_status find(mp_pool *pool, void *address, block *found) {
    mp_slab *slab = mp_slab_of(address);
    *found = (block){.address = address};
    if (slab) {
        if (slab->owner != &pool->slabs) return MP_FOREIGN;
        found->tag = mp_slab_live_tag(slab->tags, slab->reciprocal, slab->slot_size, address);
        if (!found->tag) return MP_NOT_LIVE;
        found->size = *found->tag - 1u;
        return MP_OK;
    }
    if (!(found->extent = mp_block_table_find(&pool->heap.blocks, (uintptr_t)address)))
        return mp_space_contains(&pool->heap.space, (uintptr_t)address) ? MP_NOT_LIVE : MP_FOREIGN;
    found->size = found->extent->requested;
    return found->size == MP_PARKED ? MP_NOT_LIVE : MP_OK;
}

static ALWAYS_INLINE void count_allocation(mp_pool *pool, mp_tab *tab, const block *made,
                                           bool filled) {
    if (tab && made->reused) {
        bool counted = mp_tab_enter(tab, &pool->ledger) && tab->credit >= made->size;
        if (counted) mp_tab_spend(tab, made->size, filled);
        mp_tab_leave(tab);
        if (counted) return;
    }
    mp_ledger_record(&pool->ledger, tab,
                     &(mp_stats){.allocation_count = 1, .total_allocated = made->size,
                                 .reuse_count = made->reused, .memset_count = filled});
}

static ALWAYS_INLINE void count_free(mp_pool *pool, mp_tab *tab, size_t size) {
    if (tab) {
        bool counted = mp_tab_enter(tab, &pool->ledger);
        if (counted) mp_tab_refund(tab, size);
        mp_tab_leave(tab);
        if (counted) return;
    }
    mp_ledger_record(&pool->ledger, tab,
                     &(mp_stats){.deallocation_count = 1, .total_deallocated = size});
}

#endif
