/* Each busy thread keeps a shard of the ledger, a few free slots of each size, a few free blocks of
 * medium size and one large one, for one pool at a time. All threads' slots and medium blocks share
 * one budget. The large block needs none, since it is taken back before the pool grows. */
#ifndef MP_THREAD_CACHE_H
#define MP_THREAD_CACHE_H

#include "core/state.h"

enum {
    MP_CACHED_SLOTS = 16,
    MP_CACHED_BLOCKS = 16,
    MP_MEDIUM_MAX = 128 << 10,
    /* Closing another thread's shard costs about as much as this many calls without one. */
    MP_CALLS_BEFORE_SHARD = 256,
};

/* What it holds is used by the owner inside its open shard, or by any thread that holds the pool's
 * lock and is the owner or has closed the shard. For `large`, the lock is enough. */
typedef struct mp_thread_cache {
    mp_shard shard;
    size_t allowance, room;     /* their difference is the bytes of its slots and medium blocks */
    _Atomic(mp_extent *) large; /* only the owner fills it; storing releases the block's record */
    uint8_t counts[MP_MOST_UNITS + 1];
    mp_pool *pool; /* changed under the locks of the registry and of the pool */
    mp_link in_pool;
    uint32_t keys[MP_CACHED_BLOCKS]; /* 0 where there is no block */
    mp_extent *blocks[MP_CACHED_BLOCKS];
    unsigned next_evicted;
    size_t native_reuses;
    mp_slot slots[MP_MOST_UNITS + 1][MP_CACHED_SLOTS];
} mp_thread_cache;

static inline mp_shard *mp_own_shard(void) {
    mp_thread_cache *cache = mp_this_thread.cache;
    return cache ? &cache->shard : NULL;
}

/* Blocks with equal keys can stand in for each other. */
static inline size_t mp_block_key(size_t size, bool native) {
    return mp_round_up(size, MP_ALIGNMENT) | native;
}

/* ---- These need an entered shard, or the pool's lock. ---- */

static MP_ALWAYS_INLINE bool mp_thread_cache_keep_slot(mp_thread_cache *cache, mp_slot slot,
                                                       unsigned units) {
    unsigned count = cache->counts[units];
    if (!MP_LIKELY(count < MP_CACHED_SLOTS && cache->room >= units * MP_UNIT)) return false;
    cache->room -= units * MP_UNIT;
    *slot.tag = 0;
    cache->slots[units][count] = slot;
    cache->counts[units] = (uint8_t)(count + 1);
    return true;
}

/* There must be one. */
static MP_ALWAYS_INLINE mp_slot mp_thread_cache_take_slot(mp_thread_cache *cache, unsigned units) {
    cache->room += units * MP_UNIT;
    return cache->slots[units][--cache->counts[units]];
}

static MP_ALWAYS_INLINE bool mp_thread_cache_keep_block(mp_thread_cache *cache, mp_extent *block) {
    if (!block->is_plain) return false;
    if (block->requested > MP_MEDIUM_MAX) {
        if (atomic_load_explicit(&cache->large, memory_order_relaxed)) return false;
        block->is_idle = true;
        atomic_store_explicit(&cache->large, block, memory_order_release);
        return true;
    }
    if (cache->room < mp_length(block->range)) return false;
    for (unsigned entry = 0; entry < MP_CACHED_BLOCKS; entry++) {
        if (cache->keys[entry]) continue;
        cache->room -= mp_length(block->range);
        cache->keys[entry] = (uint32_t)mp_block_key(block->requested, block->is_native);
        cache->blocks[entry] = block;
        block->is_idle = true;
        return true;
    }
    return false;
}

static MP_ALWAYS_INLINE mp_extent *mp_thread_cache_remove_large(mp_thread_cache *cache) {
    if (!atomic_load_explicit(&cache->large, memory_order_relaxed)) return NULL;
    return atomic_exchange(&cache->large, NULL);
}

/* `caller` is 0 for an array. */
static MP_ALWAYS_INLINE mp_extent *mp_thread_cache_take_block(mp_thread_cache *cache, size_t size,
                                                              uint64_t caller, bool native) {
    const mp_policy *policy = cache->pool->heap.policy;
    size_t key = mp_block_key(size, native);
    mp_extent *block;
    if (size > MP_MEDIUM_MAX) {
        block = mp_thread_cache_remove_large(cache);
        if (!block) return NULL;
        if (mp_block_key(block->requested, block->is_native) != key ||
            !policy->may_reuse(block, size, caller)) {
            atomic_store_explicit(&cache->large, block, memory_order_release);
            return NULL;
        }
    } else {
        unsigned entry = 0;
        while (entry < MP_CACHED_BLOCKS && cache->keys[entry] != key)
            entry++;
        if (entry == MP_CACHED_BLOCKS) return NULL;
        block = cache->blocks[entry];
        if (!policy->may_reuse(block, size, caller)) return NULL;
        cache->keys[entry] = 0;
        cache->room += mp_length(block->range);
    }
    block->is_idle = false;
    block->requested = size;
    cache->native_reuses += native;
    return block;
}

/* With the pool's lock held too. */
static inline void mp_thread_cache_hand_in_counts(mp_thread_cache *cache) {
    cache->pool->heap.traffic.native_count += cache->native_reuses;
    cache->pool->heap.traffic.native_reuse_count += cache->native_reuses;
    cache->native_reuses = 0;
}

/* ---- With no lock held ---- */

void mp_thread_caches_initialize(void);
/* Gives the calling thread a cache and an open shard for `pool`, if it can. */
void mp_thread_cache_attach(mp_pool *pool);

/* ---- With the pool's lock held ---- */

/* These two free into `cache`, which may be NULL, or past it. */
void mp_give_slot(mp_pool *pool, mp_thread_cache *cache, mp_slot slot, unsigned units);
void mp_give_block(mp_pool *pool, mp_thread_cache *cache, mp_extent *block,
                   const mp_stream *stream);
/* Takes back the large block of one cache, and of all. No thread is disturbed. */
void mp_thread_cache_recall_large(mp_pool *pool, mp_thread_cache *cache);
void mp_thread_caches_recall_large(mp_pool *pool);
void mp_thread_caches_flush(mp_pool *pool);
/* With the registry's lock held too. `threads_are_gone` frees the other threads' caches. */
void mp_thread_caches_detach(mp_pool *pool, bool threads_are_gone);

#endif
