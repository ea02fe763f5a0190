#include "core/size_index.h"

/* Bounds the search where extents are a little too small. */
enum { TRIES_PER_BIN = 8 };

unsigned mp_size_index_next_filled(const mp_size_index *index, unsigned bin) {
    if (bin >= MP_BINS) return MP_BINS;
    unsigned word = bin / 64;
    uint64_t bits = index->filled[word] & (~0ull << bin % 64);
    if (!bits) {
        uint64_t words = index->filled_words & (~1ull << word);
        if (!words) return MP_BINS;
        word = (unsigned)__builtin_ctzll(words);
        bits = index->filled[word];
    }
    return word * 64 + (unsigned)__builtin_ctzll(bits);
}

mp_extent *mp_size_index_fit(const mp_size_index *index, mp_shape shape) {
    for (unsigned bin = mp_size_index_next_filled(index, mp_bin_of(shape.size)); bin < MP_BINS;
         bin = mp_size_index_next_filled(index, bin + 1)) {
        int tries = 0;
        MP_FOR_EACH(mp_extent, extent, &index->bins[bin], in_bin) {
            if (mp_place(shape, extent->range.start).end <= extent->range.end) return extent;
            if (++tries == TRIES_PER_BIN) break;
        }
    }
    return NULL;
}

mp_extent *mp_size_index_largest(const mp_size_index *index) {
    if (!index->filled_words) return NULL;
    unsigned word = mp_log2(index->filled_words);
    return MP_ITEM(index->bins[word * 64 + mp_log2(index->filled[word])].first, mp_extent, in_bin);
}
