/* Allocating, resizing and freeing: the thread's cache first, then slabs or the heap. */
#include "pool/janitor.h"
#include "pool/sanitizer.h"
#include "pool/thread_cache.h"

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline))

/* Blocks from here up are resized by moving their pages, when they cannot grow in place. */
#define SMALLEST_MOVED (4 * MP_GRANULE)

/* A block that has been found, or made but not yet counted. */
typedef struct {
    char *address; /* NULL if there is none */
    size_t size;
    uint16_t *tag;     /* of a slot */
    mp_extent *extent; /* of a heap block */
    mp_range fresh;    /* of a new block: the part that reads as zero */
    bool reused;
} block;

static _Atomic(const mp_observer *) current_observer;

void mp_observe(const mp_observer *observer) { current_observer = observer; }

static void report_allocation(mp_pool *pool, void *address, size_t size) {
    const mp_observer *observer = current_observer;
    if (!observer) return;
    if (address) observer->allocated(pool->heap.space.backend, address, size);
    else observer->refused(pool->heap.space.backend, size);
}

static NEVER_INLINE void report_free(mp_pool *pool, void *address) {
    const mp_observer *observer = current_observer;
    if (observer) observer->freed(pool->heap.space.backend, address);
}

/* Operands whose addresses agree in their low bits compete for the same cache sets, and make
 * loads wait for unrelated stores. Padding sets neighbours well apart within a page. It depends
 * on the size alone, so that a freed block fits the next of its kind exactly. */
static size_t padded_size(size_t size) {
    enum { PAGE = 4096, STAGGER = 13 * 64 };
    if (size < 16 * PAGE) return mp_round_up(mp_max(size, 1), MP_ALIGNMENT);
    return size + (STAGGER - size) % PAGE;
}

/* Takes the pool's lock, and returns the thread's tab or NULL. */
static ALWAYS_INLINE mp_tab *enter(mp_pool *pool) {
    mp_thread *thread = &mp_this_thread;
    if (!(thread->cache && thread->cache->tab.ledger == &pool->ledger) &&
        ++thread->calls_without_tab >= MP_CALLS_BEFORE_TAB)
        mp_thread_cache_attach(pool);
    pthread_mutex_lock(&pool->lock);
    return thread->cache ? &thread->cache->tab : NULL;
}

static ALWAYS_INLINE void leave(mp_pool *pool) {
    bool was_watched = pool->watched;
    pool->watched = pool->called = true;
    pthread_mutex_unlock(&pool->lock);
    if (LIKELY(was_watched)) return;
    pthread_mutex_lock(&mp_registry_lock);
    mp_janitor_start_locked();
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
                       : mp_slabs_take(&pool->slabs, &pool->heap, size_class, &reused);
    return (block){.address = slot.address, .tag = slot.tag, .reused = reused};
}

static ALWAYS_INLINE block take_extent(mp_pool *pool, mp_shape wanted, mp_purpose purpose) {
    wanted.size = padded_size(wanted.size);
    mp_block taken = mp_heap_take(&pool->heap, wanted, purpose);
    if (!taken.extent) return (block){0};
    return (block){.address = (char *)taken.extent->range.start,
                   .extent = taken.extent,
                   .fresh = taken.fresh,
                   .reused = !mp_length(taken.fresh)};
}

/* Makes a block that adds `growth` to the pool's usage. The lock is dropped if the system
 * refuses at first, so that every pool can give up its cache. */
static ALWAYS_INLINE block take(mp_pool *pool, mp_tab *tab, mp_shape wanted, mp_purpose purpose,
                                size_t growth) {
    bool is_small = wanted.size <= MP_SMALL_MAX && wanted.alignment == MP_ALIGNMENT;
    for (bool trimmed = false; wanted.size <= MP_MAX_SIZE && admits(pool, tab, growth);) {
        block made = is_small ? take_slot(pool, tab, wanted.size) : take_extent(pool, wanted, purpose);
        if (LIKELY(made.address)) {
            set_size(&made, wanted.size);
            return made;
        }
        if (trimmed) break;
        pthread_mutex_unlock(&pool->lock);
        mp_trim_all_pools();
        pthread_mutex_lock(&pool->lock);
        trimmed = true;
    }
    mp_ledger_record(&pool->ledger, tab, &(mp_stats){.failure_count = 1});
    return (block){0};
}

static ALWAYS_INLINE void give(mp_pool *pool, mp_tab *tab, const block *dead) {
    mp_poison(dead->address, dead->size);
    if (dead->extent) {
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
        if (!(found->tag = mp_slab_live_tag(slab, address))) return MP_NOT_LIVE;
        found->size = *found->tag - 1u;
        return MP_OK;
    }
    if (!(found->extent = mp_block_table_find(&pool->heap.blocks, (uintptr_t)address)))
        return mp_space_contains(&pool->heap.space, (uintptr_t)address) ? MP_NOT_LIVE : MP_FOREIGN;
    found->size = found->extent->requested;
    return MP_OK;
}

static void fill_with_zeros(mp_pool *pool, char *start, size_t size) {
    const mp_backend *backend = pool->heap.space.backend;
    if (size) backend->fill(backend, start, 0, size);
}

static NEVER_INLINE void *allocate_locked(mp_pool *pool, size_t size, size_t alignment,
                                          bool zeroed) {
    mp_tab *tab = enter(pool);
    mp_purpose purpose = zeroed ? MP_FOR_ZEROS : MP_FOR_ANYTHING;
    block made = take(pool, tab, (mp_shape){size, alignment, 0}, purpose, size);
    if (!made.address) {
        leave(pool);
        return NULL;
    }
    uintptr_t start = (uintptr_t)made.address, end = start + size;
    mp_range zeros = mp_overlap(made.fresh, (mp_range){start, end});
    bool filled = zeroed && mp_length(zeros) < size, counted = false;
    if (tab && made.reused) {
        counted = mp_tab_enter(tab, &pool->ledger) && tab->credit >= size;
        if (counted) mp_tab_spend(tab, size, filled);
        mp_tab_leave(tab);
    }
    if (!counted)
        mp_ledger_record(&pool->ledger, tab,
                         &(mp_stats){.allocation_count = 1, .total_allocated = size,
                                     .reuse_count = made.reused, .memset_count = filled});
    leave(pool);
    if (filled) {
        if (!mp_length(zeros)) zeros = (mp_range){end, end};
        fill_with_zeros(pool, made.address, zeros.start - start);
        fill_with_zeros(pool, (char *)zeros.end, end - zeros.end);
    }
    return made.address;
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
            if (zeroed) fill_with_zeros(pool, slot.address, size);
            return slot.address;
        }
        mp_tab_leave(tab);
    }
    return allocate_locked(pool, size, MP_ALIGNMENT, zeroed);
}

static NEVER_INLINE void *allocate_and_report(mp_pool *pool, size_t size, bool zeroed) {
    void *address = allocate(pool, size, zeroed);
    report_allocation(pool, address, size);
    return address;
}

void *mp_alloc(mp_pool *pool, size_t size) {
    return LIKELY(!current_observer) ? allocate(pool, size, false)
                                     : allocate_and_report(pool, size, false);
}

void *mp_alloc_zeroed(mp_pool *pool, size_t size) {
    return LIKELY(!current_observer) ? allocate(pool, size, true)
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
    block dead;
    mp_tab *tab = enter(pool);
    mp_status status = find(pool, address, &dead);
    if (status != MP_OK) {
        pthread_mutex_unlock(&pool->lock);
        return status;
    }
    give(pool, tab, &dead);
    bool counted = false;
    if (tab) {
        if ((counted = mp_tab_enter(tab, &pool->ledger))) mp_tab_refund(tab, dead.size);
        mp_tab_leave(tab);
    }
    if (!counted)
        mp_ledger_record(&pool->ledger, tab,
                         &(mp_stats){.deallocation_count = 1, .total_deallocated = dead.size});
    leave(pool);
    return MP_OK;
}

mp_status mp_free(mp_pool *pool, void *address) {
    if (!LIKELY(!current_observer)) report_free(pool, address);
    mp_thread_cache *cache = mp_this_thread.cache;
    mp_slab *slab = mp_slab_of(address);
    if (LIKELY(cache && slab && slab->owner == &pool->slabs)) {
        unsigned size_class = slab->size_class;
        uint16_t *tag = mp_slab_live_tag(slab, address);
        mp_tab *tab = &cache->tab;
        if (LIKELY(mp_tab_enter(tab, &pool->ledger) && tag &&
                   cache->counts[size_class] < MP_CACHED_SLOTS)) {
            mp_poison(address, slab->slot_size);
            mp_tab_refund(tab, *tag - 1u);
            *tag = 0;
            cache->slots[size_class][cache->counts[size_class]++] = (mp_slot){address, tag};
            mp_tab_leave(tab);
            return MP_OK;
        }
        mp_tab_leave(tab);
    }
    return free_locked(pool, address);
}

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
    backend->copy(backend, to, from, head);
    backend->copy(backend, to + done, from + done, size - done);
}

mp_status mp_resize(mp_pool *pool, void **address, size_t size) {
    block old;
    mp_tab *tab = enter(pool);
    mp_status status = find(pool, *address, &old);
    if (status != MP_OK) {
        pthread_mutex_unlock(&pool->lock);
        return status;
    }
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
    mp_shape wanted = {size, MP_ALIGNMENT, 0};
    if (moves) wanted = (mp_shape){size, MP_GRANULE, (uintptr_t)old.address % MP_GRANULE};
    block made = take(pool, tab, wanted, moves ? MP_FOR_MOVED_PAGES : MP_FOR_ANYTHING, growth);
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
    else backend->copy(backend, made.address, old.address, kept);

    pthread_mutex_lock(&pool->lock);
    if (moves) old.extent->unproven = true;
    old.size = change.total_deallocated;
    give(pool, tab, &old);
    leave(pool);
    *address = made.address;
    return MP_OK;
}

bool mp_pool_owns(mp_pool *pool, const void *address) {
    pthread_mutex_lock(&pool->lock);
    bool owned = mp_space_contains(&pool->heap.space, (uintptr_t)address);
    pthread_mutex_unlock(&pool->lock);
    return owned;
}
