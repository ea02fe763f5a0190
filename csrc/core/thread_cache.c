#include "core/thread_cache.h"

#include <stdlib.h>
#include <string.h>

#include "host/janitor.h"

MP_FAST_THREAD_LOCAL mp_thread mp_this_thread;

static pthread_key_t exit_key;
static bool has_exit_key;

/* Gives back the `count` oldest slots. */
void mp_thread_cache_spill(mp_pool *pool, mp_thread_cache *cache, unsigned size_class,
                           unsigned count) {
    mp_slot *slots = cache->slots[size_class];
    for (unsigned i = 0; i < count; i++) mp_slabs_give(&pool->slabs, &pool->heap, slots[i]);
    cache->counts[size_class] -= (uint8_t)count;
    memmove(slots, slots + count, cache->counts[size_class] * sizeof *slots);
}

unsigned mp_thread_number(void) {
    static atomic_uint threads;
    if (!mp_this_thread.number) mp_this_thread.number = ++threads;
    return mp_this_thread.number;
}

static void drop_recent(mp_pool *pool, mp_recent_blocks *recent, unsigned entry) {
    if (!recent->addresses[entry]) return;
    mp_thread_cache_forget(recent->extents[entry]);
    if (recent->parked_sizes[entry]) mp_heap_give(&pool->heap, recent->extents[entry]);
    recent->parked_sizes[entry] = 0;
}

void mp_thread_cache_remember(mp_pool *pool, mp_thread_cache *cache, mp_extent *block) {
    mp_recent_blocks *recent = &cache->recent;
    unsigned entry = recent->next++ % MP_RECENT_BLOCKS;
    drop_recent(pool, recent, entry);
    recent->extents[entry] = block;
    block->recent = &recent->addresses[entry];
    atomic_store_explicit(block->recent, (void *)block->range.start, memory_order_relaxed);
}

static void empty(mp_pool *pool, mp_thread_cache *cache) {
    for (unsigned entry = 0; entry < MP_RECENT_BLOCKS; entry++)
        drop_recent(pool, &cache->recent, entry);
    for (unsigned size_class = 0; size_class < MP_CLASSES; size_class++)
        if (cache->counts[size_class])
            mp_thread_cache_spill(pool, cache, size_class, cache->counts[size_class]);
}

void mp_thread_caches_flush(mp_pool *pool) {
    if (LIST_EMPTY(&pool->thread_caches)) return;
    mp_ledgers_close_tabs(mp_own_tab());
    mp_thread_cache *cache;
    LIST_FOREACH(cache, &pool->thread_caches, in_pool) empty(pool, cache);
}

static void link_cache(mp_thread_cache *cache, mp_pool *pool) {
    for (int note = 0; note < MP_SLAB_NOTES; note++) cache->notes.entries[note].last_byte = 0;
    LIST_INSERT_HEAD(&pool->slabs.notes, &cache->notes, in_slabs);
    LIST_INSERT_HEAD(&pool->thread_caches, cache, in_pool);
    cache->pool = pool;
}

static void unlink_cache(mp_thread_cache *cache) {
    LIST_REMOVE(&cache->notes, in_slabs);
    LIST_REMOVE(cache, in_pool);
    cache->pool = NULL;
}

void mp_thread_caches_detach(mp_pool *pool, bool threads_are_gone) {
    mp_thread_caches_flush(pool);
    for (mp_thread_cache *cache; (cache = LIST_FIRST(&pool->thread_caches));) {
        unlink_cache(cache);
        if (threads_are_gone && cache != mp_this_thread.cache) free(cache);
    }
}

/* With the registry's lock held. The pool is still watched if any slot comes back. */
static void detach_own(mp_thread_cache *cache) {
    mp_pool *pool = cache->pool;
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    mp_ledgers_close_own_tab(&cache->tab);
    empty(pool, cache);
    unlink_cache(cache);
    pthread_mutex_unlock(&pool->lock);
}

static void on_thread_exit(void *cache) {
    pthread_mutex_lock(&mp_registry_lock);
    detach_own(cache);
    pthread_mutex_unlock(&mp_registry_lock);
    mp_this_thread = (mp_thread){0};
    free(cache);
}

void mp_thread_caches_initialize(void) {
    has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}

/* Aligned, so that no two threads' caches share a cache line. */
static mp_thread_cache *create(void) {
    size_t size = mp_round_up(sizeof(mp_thread_cache), 128);
    mp_thread_cache *cache = has_exit_key ? aligned_alloc(128, size) : NULL;
    if (!cache) return NULL;
    memset(cache, 0, offsetof(mp_thread_cache, slots));
    if (pthread_setspecific(exit_key, cache) == 0) return cache;
    free(cache);
    return NULL;
}

void mp_thread_cache_attach(mp_pool *pool) {
    mp_thread *thread = &mp_this_thread;
    thread->calls_without_tab = 0;
    if (!thread->cache && !(thread->cache = create())) return;
    mp_thread_cache *cache = thread->cache;
    /* The janitor may hold this for long, and a tab is never needed. */
    if (pthread_mutex_trylock(&mp_registry_lock) != 0) return;
    if (cache->pool != pool) detach_own(cache);
    pthread_mutex_lock(&pool->lock);
    if (!cache->pool) link_cache(cache, pool);
    mp_ledger_open_tab(&pool->ledger, &cache->tab);
    pool->watched = true;
    pthread_mutex_unlock(&pool->lock);
    if (pool->heap.space.backend->demand_paged) mp_service_start(&mp_janitor);
    pthread_mutex_unlock(&mp_registry_lock);
}
