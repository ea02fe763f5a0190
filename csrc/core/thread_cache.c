#include "core/thread_cache.h"

#include <stdlib.h>
#include <string.h>

#define BUDGET (2 * MP_MIB) /* and a 64th of the bytes in use */
#define ALLOWANCE_STEP (16 * MP_KIB)

/* After this many, the budget is taken back from threads that may be idle. */
enum { MOST_DENIALS = 4096 };

static pthread_key_t exit_key;
static bool has_exit_key;

/* Gives back the `count` oldest slots. */
static void spill(mp_pool *pool, mp_thread_cache *cache, unsigned units, unsigned count) {
    mp_slot *slots = cache->slots[units];
    for (unsigned i = 0; i < count; i++)
        mp_slabs_give(&pool->slabs, &pool->heap, slots[i].address, units);
    cache->room += count * units * MP_UNIT;
    cache->counts[units] -= (uint8_t)count;
    memmove(slots, slots + count, cache->counts[units] * sizeof *slots);
}

static void give_to_heap(mp_pool *pool, mp_extent *block, const mp_stream *stream) {
    if (block->is_native) pool->native_bytes -= mp_length(block->range);
    pool->heap.policy->give(&pool->heap, block, stream);
}

void mp_thread_cache_recall_large(mp_pool *pool, mp_thread_cache *cache) {
    mp_extent *block = mp_thread_cache_remove_large(cache);
    if (block) give_to_heap(pool, block, NULL);
}

void mp_thread_caches_recall_large(mp_pool *pool) {
    MP_FOR_EACH(mp_thread_cache, cache, &pool->thread_caches, in_pool)
        mp_thread_cache_recall_large(pool, cache);
}

static void evict(mp_pool *pool, mp_thread_cache *cache, unsigned entry) {
    if (!cache->keys[entry]) return;
    mp_extent *block = cache->blocks[entry];

    cache->keys[entry] = 0;
    cache->room += mp_length(block->range);
    give_to_heap(pool, block, NULL);
}

static void empty(mp_pool *pool, mp_thread_cache *cache) {
    mp_thread_cache_recall_large(pool, cache);
    for (unsigned entry = 0; entry < MP_CACHED_BLOCKS; entry++)
        evict(pool, cache, entry);
    for (unsigned units = 1; units <= MP_MOST_UNITS; units++)
        if (cache->counts[units]) spill(pool, cache, units, cache->counts[units]);
    pool->thread_cache_bytes -= cache->allowance;
    cache->allowance = 0;
    cache->room = 0;
}

void mp_thread_caches_flush(mp_pool *pool) {
    if (!pool->thread_caches.first) return;
    mp_ledgers_close_shards(mp_own_shard());
    MP_FOR_EACH(mp_thread_cache, cache, &pool->thread_caches, in_pool)
        empty(pool, cache);
    pool->allowances_denied = 0;
}

static bool make_room(mp_pool *pool, mp_thread_cache *cache, size_t bytes) {
    size_t more = mp_round_up(mp_excess(bytes, cache->room), ALLOWANCE_STEP);
    if (more && pool->thread_cache_bytes + more > BUDGET + pool->heap.used / 64) {
        bool holds_little = cache->allowance < pool->thread_cache_bytes / 2;
        if (holds_little && ++pool->allowances_denied == MOST_DENIALS) mp_thread_caches_flush(pool);
        return false;
    }
    pool->thread_cache_bytes += more;
    cache->allowance += more;
    cache->room += more;
    return true;
}

void mp_give_slot(mp_pool *pool, mp_thread_cache *cache, mp_slot slot, unsigned units) {
    if (cache && cache->counts[units] == MP_CACHED_SLOTS)
        spill(pool, cache, units, MP_CACHED_SLOTS / 2);
    if (cache && make_room(pool, cache, units * MP_UNIT) &&
        mp_thread_cache_keep_slot(cache, slot, units))
        return;
    *slot.tag = 0;
    mp_slabs_give(&pool->slabs, &pool->heap, slot.address, units);
}

void mp_give_block(mp_pool *pool, mp_thread_cache *cache, mp_extent *block,
                   const mp_stream *stream) {
    if (cache && block->is_plain && block->requested <= MP_MEDIUM_MAX) {
        if (make_room(pool, cache, mp_length(block->range)) &&
            mp_thread_cache_keep_block(cache, block))
            return;
        /* So that sizes no longer wanted leave in time. */
        evict(pool, cache, cache->next_evicted++ % MP_CACHED_BLOCKS);
    }
    give_to_heap(pool, block, stream);
}

static void unlink_cache(mp_thread_cache *cache) {
    mp_thread_cache_hand_in_counts(cache);
    mp_list_remove(&cache->pool->thread_caches, &cache->in_pool);
    cache->pool = NULL;
}

void mp_thread_caches_detach(mp_pool *pool, bool threads_are_gone) {
    mp_thread_caches_flush(pool);
    MP_FOR_EACH(mp_thread_cache, cache, &pool->thread_caches, in_pool) {
        unlink_cache(cache);
        if (threads_are_gone && cache != mp_this_thread.cache) free(cache);
    }
}

/* With the registry's lock held. */
static void detach_own(mp_thread_cache *cache) {
    mp_pool *pool = cache->pool;
    if (!pool) return;
    mp_lock(pool);
    mp_ledgers_close_own_shard(&cache->shard);
    empty(pool, cache);
    unlink_cache(cache);
    mp_unlock(pool);
}

/* Later destructors may still allocate, and then go without a cache. */
static void on_thread_exit(void *cache) {
    pthread_mutex_lock(&mp_registry_lock);
    detach_own(cache);
    pthread_mutex_unlock(&mp_registry_lock);
    mp_this_thread.cache = NULL;
    mp_this_thread.is_exiting = true;
    free(cache);
}

void mp_thread_caches_initialize(void) {
    has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}

/* Aligned, so that no two threads' caches share a cache line. */
static mp_thread_cache *create(void) {
    size_t size = mp_round_up(sizeof(mp_thread_cache), 128);
    mp_thread_cache *cache =
        has_exit_key && !mp_this_thread.is_exiting ? aligned_alloc(128, size) : NULL;
    if (!cache) return NULL;
    memset(cache, 0, offsetof(mp_thread_cache, slots));
    if (pthread_setspecific(exit_key, cache) == 0) return cache;
    free(cache);
    return NULL;
}

void mp_thread_cache_attach(mp_pool *pool) {
    mp_thread *thread = &mp_this_thread;
    thread->calls_without_shard = 0;
    if (!thread->cache) thread->cache = create();
    mp_thread_cache *cache = thread->cache;
    if (!cache) return;
    /* A cache is never needed, so never waited for. */
    if (pthread_mutex_trylock(&mp_registry_lock) != 0) return;
    if (cache->pool != pool) detach_own(cache);
    mp_lock(pool);
    if (!cache->pool) mp_list_prepend(&pool->thread_caches, &cache->in_pool);
    cache->pool = pool;
    mp_ledger_open_shard(&pool->ledger, &cache->shard);
    mp_unlock(pool);
    pthread_mutex_unlock(&mp_registry_lock);
    /* From now on the policy hears nothing of what passes through this cache. */
    pool->heap.policy->tend(MP_MAX_SIZE, thread->depth > 0);
}
