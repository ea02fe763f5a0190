/* A plan's ranges, cut wherever one starts or ends. Each is then a run of whole pieces, and two
 * overlap exactly when they share a piece. */
#ifndef MP_LAYOUT_H
#define MP_LAYOUT_H

#include <stdatomic.h>
#include <stdbool.h>

#include "core/table.h"

typedef struct {
    uint32_t first, end;
} mp_pieces;

/* For 64 pieces. One is in use if its bit is in `taken` and not in `returned`. Only the arena's
 * leader touches `taken`, so it needs no atomics; other threads post their frees in `returned`.
 * Posting releases and collecting acquires, so a piece's old owner is done before it has a new one.
 */
typedef struct {
    uint64_t taken;
    _Atomic uint64_t returned;
} mp_piece_bits;

typedef struct {
    uint64_t key; /* the offset, plus one */
    uint32_t index;
} mp_cut;

typedef struct {
    size_t *cuts; /* piece i lies between cuts[i] and cuts[i + 1] */
    uint32_t piece_count;
    mp_table cut_index; /* of mp_cut */
    mp_piece_bits *words;
    uint32_t *ends; /* by piece; valid where a live range starts */
} mp_layout;

/* Empty ranges are left out. False if there is no memory. */
bool mp_layout_init(mp_layout *layout, const mp_range *ranges, size_t count);
void mp_layout_destroy(mp_layout *layout);
/* For one of the ranges that the layout was made of. */
mp_pieces mp_layout_pieces(const mp_layout *layout, mp_range range);

/* The bits of `pieces`, which is not empty, in one of the words that it touches. */
static inline uint64_t mp_pieces_in_word(mp_pieces pieces, uint32_t word) {
    uint64_t from_first = word == pieces.first / 64 ? UINT64_MAX << pieces.first % 64 : UINT64_MAX;
    return word == pieces.end / 64 ? from_first & ~(UINT64_MAX << pieces.end % 64) : from_first;
}

#define MP_FOR_EACH_WORD(word, pieces) \
    for (uint32_t word = (pieces).first / 64; word * 64 < (pieces).end; word++)

/* There must be a cut at `offset`. */
static inline uint32_t mp_layout_cut_at(const mp_layout *layout, size_t offset) {
    return ((mp_cut *)mp_table_probe(&layout->cut_index, sizeof(mp_cut), offset + 1))->index;
}

#endif
