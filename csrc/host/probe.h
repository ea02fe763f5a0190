/* Estimates which parts of a block have been written, from their contents: the kernel cannot say,
 * for a page that was already resident. A block is cut into equal pieces, each with one spot that
 * starts as zeros. Data that is itself zero passes for unwritten, so a large block may end in a
 * canary too: if that has become zero, the block was cleared from end to end. A verdict may cost
 * speed or memory, and is never trusted with contents. */
#ifndef MP_PROBE_H
#define MP_PROBE_H

#include "os/os.h"

/* Below this, malloc's own headers would touch half the pages, so there are no loans to take back.
 */
#define MP_SMALLEST_PROBED (8 * MP_KIB)
/* A probe's system calls cost more than making a small block does, so there is one for this many
 * bytes. */
#define MP_PROBE_SPACING (256 * MP_KIB)

typedef struct {
    mp_range range; /* of more than 4 KiB, or a whole page */
    unsigned count; /* of pieces */
    bool has_canary;
} mp_probe;

static inline mp_probe mp_probe_of(mp_range range, unsigned most_pieces, bool has_canary) {
    return (mp_probe){range, (unsigned)mp_min(mp_length(range) / (64 * MP_KIB) + 3, most_pieces),
                      has_canary};
}

/* It is the last byte, and 1, which disturbs least a program that reads what it never wrote. */
static inline void mp_set_canary(mp_range range) {
    *(char *)(range.end - 1) = 1;
}

static inline uintptr_t mp_piece_start(mp_probe probe, unsigned piece) {
    return probe.range.start + mp_length(probe.range) * piece / probe.count;
}

static inline unsigned mp_all_pieces(mp_probe probe) {
    return (1u << probe.count) - 1;
}

/* Padding may leave a piece of a filled block zero. */
static inline bool mp_is_nearly_all(mp_probe probe, unsigned pieces) {
    return (unsigned)__builtin_popcount(pieces) >= probe.count - probe.count / 16;
}

/* For a block that is about to be handed out. `zeros` need no clearing, and are not touched. */
void mp_probe_clear(mp_probe probe, mp_range zeros);
/* A bit for each piece that was written. The first costs a system call, and is safe on a block
 * that is in use. The second may give up early, since reading an untouched page is a fault. */
unsigned mp_probe_live(mp_probe probe);
unsigned mp_probe_freed(mp_probe probe, bool thoroughly);
/* About how many huge pages a freed block had, if each was faulted in for only a few writes; or 0.
 */
size_t mp_probe_thin_granules(mp_range range);

#endif
