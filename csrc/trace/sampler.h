/* Recording a tiny array costs more than making it. Once there have been many, one is picked about
 * every MP_SAMPLE_BYTES, and stands for all since the last. So totals stay exact, and a stack's
 * bytes are right on average. The gaps are random, so that no loop falls in step with them. */
#ifndef MP_TRACE_SAMPLER_H
#define MP_TRACE_SAMPLER_H

#include <stdatomic.h>

#include "trace/sites.h"

enum { MP_TINY_BLOCK = 1024, MP_EXACT_TINY_BLOCKS = 20000, MP_SAMPLE_BYTES = 32 << 10 };

_Static_assert(2 * MP_SAMPLE_BYTES <= 1 << 16, "a live block has 16 bits for its count");

/* All zeros is a new one. Skipping takes no lock; threads that race in it can lose a count. */
typedef struct {
    /* Relaxed where it is cheaper, since they publish nothing. */
    atomic_size_t gap, count, bytes; /* the last two are of those skipped, which fit in the gap */
    uint64_t taken;
} mp_sampler;

static inline bool mp_sampler_skips(mp_sampler *sampler, size_t size) {
    size_t count = atomic_load_explicit(&sampler->count, memory_order_relaxed) + 1;
    size_t bytes = atomic_load_explicit(&sampler->bytes, memory_order_relaxed) + size;
    if (count + bytes >= atomic_load_explicit(&sampler->gap, memory_order_relaxed)) return false;
    atomic_store_explicit(&sampler->count, count, memory_order_relaxed);
    atomic_store_explicit(&sampler->bytes, bytes, memory_order_relaxed);
    return true;
}

/* Skips nothing until the next is taken. Returns what has been skipped. */
static inline mp_amount mp_sampler_pause(mp_sampler *sampler) {
    sampler->gap = 0;
    return (mp_amount){atomic_exchange(&sampler->count, 0), atomic_exchange(&sampler->bytes, 0)};
}

/* Returns what a block that was not skipped stands for. */
static inline mp_amount mp_sampler_take(mp_sampler *sampler, size_t size) {
    if (++sampler->taken < MP_EXACT_TINY_BLOCKS) return (mp_amount){1, size};
    mp_amount skipped = mp_sampler_pause(sampler);
    uint64_t random = sampler->taken * MP_HASH_FACTOR;
    sampler->gap = ((random ^ random >> 32) * MP_HASH_FACTOR >> 32) % (2 * MP_SAMPLE_BYTES);
    return (mp_amount){skipped.count + 1, skipped.bytes + size};
}

#endif
