/* Getting memory from the driver, and giving it back. A piece is what the driver made in one call
 * and takes back only whole: a mapping, or in an unmapped space a segment. */
#ifndef MP_PIECES_H
#define MP_PIECES_H

#include "core/table.h"
#include "device/owners.h"

/* All zeros is none. */
typedef struct {
    mp_table mappings;      /* by start */
    mp_range small_segment; /* the addresses of small blocks, which would keep large ones apart */
} mp_pieces_held;

/* Returns a cached extent that holds the shape and is open to it, or NULL. It takes as little new
 * memory as adjoining cache allows, and gives up if that is more than `allowed`. Either way
 * `*needed` is how much. */
mp_extent *mp_pieces_grow(mp_pieces_held *held, mp_space *space, mp_shape shape, size_t allowed,
                          size_t *needed);
/* Gives back about `bytes` of the pieces that are wholly anyone's. */
size_t mp_pieces_release(mp_pieces_held *held, mp_space *space, size_t bytes);
/* Gives back everything, addresses and records too. Nothing may be using it. */
void mp_pieces_destroy(mp_pieces_held *held, mp_space *space);

#endif
