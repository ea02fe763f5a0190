/* A matrix's non-zeros at one bit each, and the counts taken from it.
 *
 * A *line* is a row or a column of the matrix, as the caller chooses, and a *position* is a place
 * along a line. Position p of line l is bit p % 64 of words[l * line_words + p / 64]. Bits past a
 * line's last position are zero.
 */
#ifndef MEMPOOL_SPARSITY_BITMAP_H
#define MEMPOOL_SPARSITY_BITMAP_H

#include <stdbool.h>
#include <stdint.h>

/* Baseline x86-64 has no population count, so hot loops get a second build, chosen at load.
 * That is too early for ThreadSanitizer. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define MP_BITMAP_HOT __attribute__((target_clones("avx2", "default")))
#else
#define MP_BITMAP_HOT
#endif

typedef struct {
    const uint64_t *words;
    int64_t lines;
    int64_t line_words;
} mp_bitmap;

typedef struct {
    int64_t length;
    int64_t byte_stride; /* in the mask */
    int64_t bit_stride;  /* in the bitmap */
} mp_mask_axis;

typedef struct {
    int64_t adjacent_pairs; /* set bits that touch, along a line or across lines */
    int64_t occupied_positions;
    int64_t last_position; /* -1 if no bit is set */
    int64_t diagonals;     /* distinct values of position - line */
    int64_t min_diagonal;  /* this and the next are 0 if no bit is set */
    int64_t max_diagonal;
} mp_bitmap_summary;

/* Sets a bit for each 1 in `mask`, whose bytes are 0 or 1. Needs rank >= 2, and a bit stride of 1
 * on the last axis. Fastest when one of the last two axes has a byte stride of 1. */
void mp_bitmap_deposit(uint64_t *words, int64_t first_bit, const uint8_t *mask,
                       const mp_mask_axis *axes, int rank);

/* Adds each line's set bits to line_counts[line]. Returns false if out of memory. */
bool mp_bitmap_summarize(mp_bitmap bitmap, int64_t *line_counts, mp_bitmap_summary *summary);

/* Adds to histogram[k], for 1 <= k <= lines, the positions that are set in exactly k lines. */
void mp_bitmap_position_histogram(mp_bitmap bitmap, int64_t *histogram);

/* Cuts every line into segments of `width` positions, and counts those with a bit set. */
int64_t mp_bitmap_count_segments(mp_bitmap bitmap, int64_t width);

#endif
