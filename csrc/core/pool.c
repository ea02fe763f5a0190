/* Allocating and freeing host memory: the thread's cache first, then slabs or the heap. */
#include <string.h>

#include "core/debug.h"
#include "core/steps.h"

_Atomic(const mp_observer *) mp_current_observer;

void mp_observe(const mp_observer *observer) { mp_current_observer = observer; }

static NEVER_INLINE void *allocate_locked(mp_pool *pool, size_t size, size_t alignment,
                                          bool zeroed) {
    if (pool->debug) return mp_debug_alloc(pool, size, alignment, zeroed);
    mp_tab *tab = enter(pool);
    mp_shape shape = {.size = size, .alignment = alignment};
    block made = take(pool, tab, shape, zeroed ? MP_FOR_ZEROS : MP_FOR_ANYTHING, size, NULL);
    uintptr_t start = (uintptr_t)made.address, end = start + size;
    mp_range zeros = mp_overlap(made.fresh, (mp_range){start, end});
    bool filled = made.address && zeroed && mp_length(zeros) < size;
    if (made.address) count_allocation(pool, tab, &made, filled);
    if (made.extent && size <= MP_MEDIUM_MAX && tab && tab->ledger == &pool->ledger)
        mp_thread_cache_remember(pool, (mp_thread_cache *)tab, made.extent);
    leave(pool);
    if (filled) {
        if (!mp_length(zeros)) zeros = (mp_range){end, end};
        memset(made.address, 0, zeros.start - start);
        memset((char *)zeros.end, 0, end - zeros.end);
    }
    return made.address;
}

static NEVER_INLINE void *allocate_medium(mp_pool *pool, mp_thread_cache *cache, size_t size,
                                          bool zeroed) {
    mp_recent_blocks *recent = &cache->recent;
    uint32_t wanted = (uint32_t)padded_size(size);
    void *address = NULL;
    if (mp_tab_enter(&cache->tab, &pool->ledger) && cache->tab.credit >= size) {
        for (unsigned entry = 0; entry < MP_RECENT_BLOCKS; entry++) {
            if (recent->parked_sizes[entry] != wanted) continue;
            recent->parked_sizes[entry] = 0;
            recent->extents[entry]->requested = size;
            address = atomic_load_explicit(&recent->addresses[entry], memory_order_relaxed);
            mp_tab_spend(&cache->tab, size, zeroed);
            break;
        }
    }
    mp_tab_leave(&cache->tab);
    if (!address) return allocate_locked(pool, size, MP_ALIGNMENT, zeroed);
    mp_unpoison(address, size);
    return zeroed ? memset(address, 0, size) : address;
}

static ALWAYS_INLINE void *allocate(mp_pool *pool, size_t size, bool zeroed) {
    mp_thread_cache *cache = mp_this_thread.cache;
    if (LIKELY(size <= MP_SMALL_MAX && cache)) {
        unsigned size_class = mp_class_of(size);
        mp_tab *tab = &cache->tab;
        if (LIKELY(mp_tab_enter(tab, &pool->ledger) && cache->counts[size_class] &&
                   tab->credit >= size)) {
            mp_slot slot = cache->slots[size_class][--cache->counts[size_class]];
            mp_tab_spend(tab, size, zeroed && size);
            *slot.tag = (uint16_t)(size + 1);
            mp_tab_leave(tab);
            mp_unpoison(slot.address, size);
            if (zeroed) memset(slot.address, 0, size);
            return slot.address;
        }
        mp_tab_leave(tab);
    } else if (size <= MP_MEDIUM_MAX && cache) {
        return allocate_medium(pool, cache, size, zeroed);
    }
    return allocate_locked(pool, size, MP_ALIGNMENT, zeroed);
}

static NEVER_INLINE void *allocate_and_report(mp_pool *pool, size_t size, bool zeroed) {
    void *address = allocate(pool, size, zeroed);
    report_allocation(pool, address, size);
    return address;
}

void *mp_alloc(mp_pool *pool, size_t size) {
    return LIKELY(!mp_current_observer) ? allocate(pool, size, false)
                                     : allocate_and_report(pool, size, false);
}

void *mp_alloc_zeroed(mp_pool *pool, size_t size) {
    return LIKELY(!mp_current_observer) ? allocate(pool, size, true)
                                     : allocate_and_report(pool, size, true);
}

void *mp_alloc_aligned(mp_pool *pool, size_t size, size_t alignment) {
    if (!alignment || alignment & (alignment - 1) || alignment > MP_MAX_ALIGNMENT) return NULL;
    if (alignment <= MP_ALIGNMENT) return mp_alloc(pool, size);
    void *address = allocate_locked(pool, size, alignment, false);
    report_allocation(pool, address, size);
    return address;
}

static NEVER_INLINE mp_status free_locked(mp_pool *pool, void *address) {
    if (pool->debug) return mp_debug_free(pool, address);
    block dead;
    mp_tab *tab = enter(pool);
    mp_status status = find(pool, address, &dead);
    if (status != MP_OK) {
        pthread_mutex_unlock(&pool->lock);
        return status;
    }
    give(pool, tab, &dead);
    count_free(pool, tab, dead.size);
    leave(pool);
    return MP_OK;
}

static mp_status free_medium(mp_pool *pool, mp_thread_cache *cache, void *address) {
    mp_recent_blocks *recent = &cache->recent;
    bool parked = false;
    if (mp_tab_enter(&cache->tab, &pool->ledger) && address) {
        for (unsigned entry = 0; entry < MP_RECENT_BLOCKS; entry++) {
            if (atomic_load_explicit(&recent->addresses[entry], memory_order_relaxed) != address)
                continue;
            if (recent->parked_sizes[entry]) break;
            mp_extent *extent = recent->extents[entry];
            mp_poison(address, extent->requested);
            mp_tab_refund(&cache->tab, extent->requested);
            extent->requested = MP_PARKED;
            recent->parked_sizes[entry] = (uint32_t)mp_length(extent->range);
            parked = true;
            break;
        }
    }
    mp_tab_leave(&cache->tab);
    return parked ? MP_OK : free_locked(pool, address);
}

/* Frees a slot of a noted slab into the thread's cache, if it can. Needs an entered tab. */
static ALWAYS_INLINE bool free_slot(mp_thread_cache *cache, const mp_slab_note *note, void *address) {
    size_t size_class = note->size_class, count = cache->counts[size_class];
    uint16_t *tag = mp_slab_live_tag(note->tags, note->reciprocal, note->slot_size, address);
    if (!LIKELY(tag && count < MP_CACHED_SLOTS)) return false;
    mp_poison(address, note->slot_size);
    mp_tab_refund(&cache->tab, *tag - 1u);
    *tag = 0;
    cache->slots[size_class][count] = (mp_slot){address, tag};
    cache->counts[size_class] = (uint8_t)(count + 1);
    return true;
}

static NEVER_INLINE mp_status free_by_map(mp_pool *pool, void *address) {
    report_free(pool, address);
    mp_thread_cache *cache = mp_this_thread.cache;
    if (!cache) return free_locked(pool, address);
    mp_slab *slab = mp_slab_of(address);
    if (!slab) return free_medium(pool, cache, address);
    bool freed = false;
    if (mp_tab_enter(&cache->tab, &pool->ledger) && slab->owner == &pool->slabs) {
        mp_slab_note *note = mp_slab_note_for(&cache->notes, address);
        atomic_store_explicit(&note->last_byte, mp_slab_last_byte(address), memory_order_relaxed);
        note->tags = slab->tags;
        note->reciprocal = slab->reciprocal;
        note->slot_size = slab->slot_size;
        note->size_class = slab->size_class;
        freed = free_slot(cache, note, address);
    }
    mp_tab_leave(&cache->tab);
    return freed ? MP_OK : free_locked(pool, address);
}

mp_status mp_free(mp_pool *pool, void *address) {
    mp_thread_cache *cache = mp_this_thread.cache;
    if (LIKELY(cache) && LIKELY(!mp_current_observer)) {
        const mp_slab_note *note = mp_slab_note_for(&cache->notes, address);
        if (LIKELY(mp_tab_enter(&cache->tab, &pool->ledger)) &&
            LIKELY(note->last_byte == mp_slab_last_byte(address)) &&
            LIKELY(free_slot(cache, note, address))) {
            mp_tab_leave(&cache->tab);
            return MP_OK;
        }
        mp_tab_leave(&cache->tab);
    }
    return free_by_map(pool, address);
}

bool mp_pool_owns(mp_pool *pool, const void *address) {
    pthread_mutex_lock(&pool->lock);
    bool owned = mp_space_contains(&pool->heap.space, (uintptr_t)address);
    pthread_mutex_unlock(&pool->lock);
    return owned;
}
