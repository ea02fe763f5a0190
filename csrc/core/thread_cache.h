/* Each busy thread keeps a shard of the ledger, a few free slots of each size, and a few free
 * blocks of medium size, for one pool at a time. All threads' caches share one budget. */
#ifndef MP_THREAD_CACHE_H
#define MP_THREAD_CACHE_H

#include "core/state.h"

enum {
    MP_CACHED_SLOTS = 16,
    MP_CACHED_BLOCKS = 16,
    MP_MEDIUM_MAX = 256 << 10, /* using a larger block takes far longer than taking a lock */
    /* Closing another thread's shard costs about as much as this many calls without one. */
    MP_CALLS_BEFORE_SHARD = 256,
};

/* What it holds is used by the owner inside its open shard, or by any thread that holds the pool's
 * lock and is the owner or has closed the shard. */
typedef struct mp_thread_cache {
    mp_shard shard;
    size_t allowance, room; /* their difference is the bytes that it holds */
    uint8_t counts[MP_MOST_UNITS + 1];
    mp_pool *pool; /* changed under the locks of the registry and of the pool */
    mp_link in_pool;
    uint32_t keys[MP_CACHED_BLOCKS]; /* 0 where there is no block */
    mp_extent *blocks[MP_CACHED_BLOCKS];
    unsigned next_evicted;
    mp_slot slots[MP_MOST_UNITS + 1][MP_CACHED_SLOTS];
} mp_thread_cache;

static inline mp_shard *mp_own_shard(void) {
    mp_thread_cache *cache = mp_this_thread.cache;
    return cache ? &cache->shard : NULL;
}

static inline uint32_t mp_block_key(size_t size, bool native) {
    return (uint32_t)mp_round_up(size, MP_ALIGNMENT) | native;
}

static inline bool mp_is_cacheable(const mp_extent *block) {
    return block->is_plain && block->requested - 1 < MP_MEDIUM_MAX;
}

/* These three need an entered shard, or the pool's lock. */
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

static inline bool mp_thread_cache_keep_block(mp_thread_cache *cache, mp_extent *block) {
    if (cache->room < mp_length(block->range)) return false;
    for (unsigned entry = 0; entry < MP_CACHED_BLOCKS; entry++) {
        if (cache->keys[entry]) continue;
        cache->room -= mp_length(block->range);
        cache->keys[entry] = mp_block_key(block->requested, block->is_native);
        cache->blocks[entry] = block;
        block->requested = MP_SET_ASIDE;
        return true;
    }
    return false;
}

static inline mp_extent *mp_thread_cache_take_block(mp_thread_cache *cache, size_t size,
                                                    bool native) {
    uint32_t key = mp_block_key(size, native);
    for (unsigned entry = 0; entry < MP_CACHED_BLOCKS; entry++) {
        if (cache->keys[entry] != key) continue;
        mp_extent *block = cache->blocks[entry];
        cache->keys[entry] = 0;
        cache->room += mp_length(block->range);
        block->requested = size;
        return block;
    }
    return NULL;
}

/* There must be one. */
static MP_ALWAYS_INLINE mp_slot mp_thread_cache_take_slot(mp_thread_cache *cache, unsigned units) {
    cache->room += units * MP_UNIT;
    return cache->slots[units][--cache->counts[units]];
}

void mp_thread_caches_initialize(void);
/* With no lock held. Gives the calling thread a cache and an open shard for `pool`, if it can. */
void mp_thread_cache_attach(mp_pool *pool);

/* With the pool's lock held. The first two free into `cache`, which may be NULL, or past it. */
void mp_give_slot(mp_pool *pool, mp_thread_cache *cache, mp_slot slot, unsigned units);
void mp_give_block(mp_pool *pool, mp_thread_cache *cache, mp_extent *block,
                   const mp_stream *stream);
void mp_thread_caches_flush(mp_pool *pool);
/* With the registry's lock held too. `threads_are_gone` frees the other threads' caches. */
void mp_thread_caches_detach(mp_pool *pool, bool threads_are_gone);

#endif
