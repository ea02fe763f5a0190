/* Counts over the bitmap, 64 elements at a time. */
#include <stdlib.h>
#include <string.h>

#include "bitmap.h"

/* Per-position state covers one strip of every line at a time, so it stays in the first-level
 * cache and does not grow with the length of a line. */
enum { STRIP_WORDS = 128 };

static inline int popcount(uint64_t word) {
    return __builtin_popcountll(word);
}
static inline int lowest_bit(uint64_t word) {
    return __builtin_ctzll(word);
}
static inline int highest_bit(uint64_t word) {
    return 63 - __builtin_clzll(word);
}

static inline int64_t strip_length(mp_bitmap bitmap, int64_t start) {
    return bitmap.line_words - start < STRIP_WORDS ? bitmap.line_words - start : STRIP_WORDS;
}

static inline void note_diagonals(mp_bitmap_summary *summary, const uint64_t *words, int64_t length,
                                  int64_t first_diagonal) {
    for (int64_t i = 0; i < length; i++) {
        if (!words[i]) continue;
        if (!summary->diagonals)
            summary->min_diagonal = first_diagonal + i * 64 + lowest_bit(words[i]);
        summary->max_diagonal = first_diagonal + i * 64 + highest_bit(words[i]);
        summary->diagonals += popcount(words[i]);
    }
}

MP_BITMAP_HOT
static void summarize(mp_bitmap bitmap, int64_t *line_counts, mp_bitmap_summary *summary,
                      uint64_t *restrict window, int64_t window_words) {
    /* The window holds the diagonals that cross the strip. Its bit k is diagonal
     * start * 64 + k - (lines - 1), so no later strip touches its first `length` words. */
    int64_t last_line = bitmap.lines - 1;
    int64_t pairs = 0;
    for (int64_t start = 0; start < bitmap.line_words; start += STRIP_WORDS) {
        int64_t length = strip_length(bitmap, start);
        uint64_t occupied[STRIP_WORDS] = {0};
        for (int64_t line = 0; line <= last_line; line++) {
            const uint64_t *words = bitmap.words + line * bitmap.line_words + start;
            uint64_t any = 0;
            for (int64_t i = 0; i < length; i++)
                any |= words[i];
            if (!any) continue;

            uint64_t before = start ? words[-1] : 0;
            int64_t count = 0;
            for (int64_t i = 0; i < length; before = words[i++]) {
                count += popcount(words[i]);
                pairs += popcount(words[i] & (words[i] << 1 | before >> 63));
            }
            line_counts[line] += count;
            for (int64_t i = 0; line && i < length; i++)
                pairs += popcount(words[i] & words[i - bitmap.line_words]);

            uint64_t *diagonals = window + (last_line - line) / 64;
            int shift = (last_line - line) % 64;
            for (int64_t i = 0; i < length; i++)
                occupied[i] |= words[i];
            for (int64_t i = 0; i < length; i++)
                diagonals[i] |= words[i] << shift;
            for (int64_t i = 0; i < length; i++)
                diagonals[i + 1] |= words[i] >> 1 >> (63 - shift);
        }
        for (int64_t i = 0; i < length; i++) {
            summary->occupied_positions += popcount(occupied[i]);
            if (occupied[i]) summary->last_position = (start + i) * 64 + highest_bit(occupied[i]);
        }
        note_diagonals(summary, window, length, start * 64 - last_line);
        memmove(window, window + length, (window_words - length) * sizeof *window);
        memset(window + window_words - length, 0, length * sizeof *window);
    }
    note_diagonals(summary, window, window_words, bitmap.line_words * 64 - last_line);
    summary->adjacent_pairs = pairs;
}

bool mp_bitmap_summarize(mp_bitmap bitmap, int64_t *line_counts, mp_bitmap_summary *summary) {
    int64_t window_words = bitmap.lines / 64 + STRIP_WORDS + 1;
    uint64_t *window = calloc(window_words, sizeof *window);
    if (!window) return false;
    *summary = (mp_bitmap_summary){.last_position = -1};
    summarize(bitmap, line_counts, summary, window, window_words);
    free(window);
    return true;
}

/* Sorts the positions in `group` by their counters' remaining binary digits. */
MP_BITMAP_HOT
static void tally(const uint64_t *digit_words, int digits, uint64_t group, int64_t count,
                  int64_t *histogram) {
    while (digits--) {
        uint64_t ones = group & digit_words[digits * STRIP_WORDS];
        if (ones == group) {
            count += INT64_C(1) << digits;
        } else if (ones) {
            tally(digit_words, digits, ones, count + (INT64_C(1) << digits), histogram);
            group ^= ones;
        }
    }
    if (count) histogram[count] += popcount(group);
}

MP_BITMAP_HOT
static void position_histogram(mp_bitmap bitmap, int64_t *histogram) {
    /* Row d holds binary digit d of every position's count. */
    uint64_t counters[64 * STRIP_WORDS];
    int digits = highest_bit(bitmap.lines | 1) + 1;
    for (int64_t start = 0; start < bitmap.line_words; start += STRIP_WORDS) {
        int64_t length = strip_length(bitmap, start);
        memset(counters, 0, digits * STRIP_WORDS * sizeof *counters);
        for (int64_t line = 0; line < bitmap.lines; line++) {
            uint64_t carries[STRIP_WORDS];
            uint64_t any_carry = 1;
            memcpy(carries, bitmap.words + line * bitmap.line_words + start,
                   length * sizeof *carries);
            for (uint64_t *digit = counters; any_carry; digit += STRIP_WORDS) {
                any_carry = 0;
                for (int64_t i = 0; i < length; i++) {
                    uint64_t carry = digit[i] & carries[i];
                    digit[i] ^= carries[i];
                    any_carry |= carries[i] = carry;
                }
            }
        }
        for (int64_t i = 0; i < length; i++)
            tally(counters + i, digits, UINT64_MAX, 0, histogram);
    }
}

void mp_bitmap_position_histogram(mp_bitmap bitmap, int64_t *histogram) {
    position_histogram(bitmap, histogram);
}

/* Adding ones to all of a segment's lower bits carries into its top bit if any of them is set. */
MP_BITMAP_HOT
static int64_t count_narrow_segments(mp_bitmap bitmap, int width) {
    uint64_t top_bits[64] = {0}; /* they repeat every `width` words */
    for (int bit = width - 1; bit < 64 * width; bit += width)
        top_bits[bit / 64] |= UINT64_C(1) << bit % 64;

    int64_t count = 0;
    for (int64_t line = 0; line < bitmap.lines; line++) {
        const uint64_t *words = bitmap.words + line * bitmap.line_words;
        uint64_t carry = 0;
        uint64_t sum;
        int phase = 0;
        for (int64_t i = 0; i < bitmap.line_words; i++) {
            uint64_t tops = top_bits[phase];
            /* Every word has a top bit, which stops the carry that came in from going out. */
            bool carry_out = __builtin_add_overflow(words[i] & ~tops, ~tops, &sum);
            count += popcount(((sum + carry) | words[i]) & tops);
            carry = carry_out;
            phase = phase + 1 == width ? 0 : phase + 1;
        }
        count += carry;
    }
    return count;
}

static int64_t count_wide_segments(mp_bitmap bitmap, int64_t width) {
    int64_t count = 0;
    for (int64_t line = 0; line < bitmap.lines; line++) {
        const uint64_t *words = bitmap.words + line * bitmap.line_words;
        /* Find the next set bit, then jump to the end of its segment. */
        for (int64_t position = 0; position < bitmap.line_words * 64;) {
            int64_t i = position >> 6;
            uint64_t word = words[i] & UINT64_MAX << (position & 63);
            while (!word && ++i < bitmap.line_words)
                word = words[i];
            if (!word) break;
            int64_t found = i * 64 + lowest_bit(word);
            position = found < position + width ? position + width : (found / width + 1) * width;
            count++;
        }
    }
    return count;
}

int64_t mp_bitmap_count_segments(mp_bitmap bitmap, int64_t width) {
    return width <= 64 ? count_narrow_segments(bitmap, (int)width)
                       : count_wide_segments(bitmap, width);
}
