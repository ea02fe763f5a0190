/* Free extents by size, for a good fit in constant time. Each doubling of size has sixteen
 * bins, and each bin offers its newest extent first, which is the likeliest to be in cache. */
#ifndef MP_SIZE_INDEX_H
#define MP_SIZE_INDEX_H

#include "core/extent.h"

enum { MP_BIN_WORDS = 11, MP_BINS = 64 * MP_BIN_WORDS };

typedef struct {
    size_t bytes, count;
    uint64_t filled_words, filled[MP_BIN_WORDS]; /* a bit for each word, and for each bin */
    mp_list bins[MP_BINS];
} mp_size_index;

/* Sizes are multiples of 64, and each of the first 32 has a bin to itself. */
static inline unsigned mp_bin_of(size_t size) {
    unsigned shift = mp_log2(size | 1024) - 4;
    return (shift - 6) * 16 + (unsigned)(size >> shift);
}

static inline void mp_size_index_add(mp_size_index *index, mp_extent *extent) {
    unsigned bin = mp_bin_of(mp_length(extent->range));
    mp_list_prepend(&index->bins[bin], &extent->in_bin);
    index->filled[bin / 64] |= 1ull << bin % 64;
    index->filled_words |= 1ull << bin / 64;
    index->bytes += mp_length(extent->range);
    index->count++;
}

static inline void mp_size_index_remove(mp_size_index *index, mp_extent *extent) {
    unsigned bin = mp_bin_of(mp_length(extent->range));
    mp_list_remove(&index->bins[bin], &extent->in_bin);
    index->bytes -= mp_length(extent->range);
    index->count--;
    if (index->bins[bin].first) return;
    index->filled[bin / 64] &= ~(1ull << bin % 64);
    if (!index->filled[bin / 64]) index->filled_words &= ~(1ull << bin / 64);
}

unsigned mp_size_index_next_filled(const mp_size_index *index, unsigned bin); /* or MP_BINS */
mp_extent *mp_size_index_fit(const mp_size_index *index, mp_shape shape);
mp_extent *mp_size_index_largest(const mp_size_index *index);

#endif
