#include "core/size_index.h"

/* Bounds the search where extents are a little too small, or belong to other streams. */
enum { TRIES_PER_BIN = 8 };

static unsigned first_filled_from(const mp_size_index *index, unsigned bin) {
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
    unsigned bin = mp_bin_of(shape.size);
    for (; (bin = first_filled_from(index, bin)) < MP_BINS; bin++) {
        mp_extent *extent = LIST_FIRST(&index->bins[bin]);
        for (int tries = 0; extent && tries < TRIES_PER_BIN; tries++) {
            if (mp_place(shape, extent->range.start).end <= extent->range.end &&
                extent->stream == shape.stream)
                return extent;
            extent = LIST_NEXT(extent, in_bin);
        }
    }
    return NULL;
}

mp_extent *mp_size_index_largest(const mp_size_index *index) {
    if (!index->filled_words) return NULL;
    unsigned word = mp_log2(index->filled_words);
    return LIST_FIRST(&index->bins[word * 64 + mp_log2(index->filled[word])]);
}
