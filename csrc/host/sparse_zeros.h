/* Large zeroed blocks that a loop asks for again and again, and barely touches.
 *
 * Clearing such a block, or faulting huge pages into it, is nearly all waste. Given small pages,
 * it shows which were touched: only those are cleared when it is freed, and it is then parked for
 * the next request of its size. A wrong guess is slow, so each size earns its trial by recurring,
 * and keeps the treatment only while that is estimated to pay. */
#ifndef MP_SPARSE_ZEROS_H
#define MP_SPARSE_ZEROS_H

#include "core/extent.h"

#define MP_SMALLEST_SPARSE_ZEROS MP_MIB

enum { MP_ZEROS_SIZES = 8, MP_SPARSE_BLOCKS = 4 };

typedef struct {
    size_t size;
    size_t frees; /* since it was last treated, or found to be dense */
    unsigned postponements;
    bool treated;
    int64_t saved_ns;
} mp_zeros_history;

typedef struct {
    mp_extent *extent; /* NULL if unused; live, or parked and zero in all its whole pages */
    size_t resident_pages;
} mp_sparse_block;

typedef struct {
    mp_zeros_history histories[MP_ZEROS_SIZES];
    unsigned history_count, failed_trials;
    mp_sparse_block blocks[MP_SPARSE_BLOCKS];
} mp_sparse_zeros;

/* A parked block of this size, or failing that an unused entry, which the caller may fill with
 * vacant small pages. NULL if the request is to be served as usual. */
mp_sparse_block *mp_sparse_zeros_find(mp_sparse_zeros *zeros, size_t size);
/* Called as a zeroed block is freed. Returns whether it is now parked. */
bool mp_sparse_zeros_park(mp_sparse_zeros *zeros, mp_extent *block);
/* Every size must earn its trial anew, so that none is treated long after its loop. */
void mp_sparse_zeros_end_treatments(mp_sparse_zeros *zeros);
/* Hands a parked block to the caller to be freed, or returns NULL. */
mp_extent *mp_sparse_zeros_evict(mp_sparse_zeros *zeros);

#endif
