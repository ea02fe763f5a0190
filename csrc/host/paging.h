/* Decides where host memory gets huge pages, and which freed blocks are worth caching.
 *
 * A huge page is far quicker to fault in and to use than the small pages that it replaces, but
 * one touch makes all of it resident. So by default a block gets just what NumPy would give it:
 * huge pages inside large blocks. Only while the program is seen to fill its new blocks do we
 * "speculate", and grow by whole huge pages whatever the size of the block. */
#ifndef MP_PAGING_H
#define MP_PAGING_H

#include "core/extent.h"

/* From here up, malloc maps every block afresh, so an untouched page has never cost anything. */
#define MP_GIANT (32 * MP_MIB)

enum { MP_REMEMBERED_RELEASES = 4 };

typedef struct {
    int confidence; /* speculate while positive */
    int wrong_guesses;
    const mp_extent *witness; /* the live block that will be examined next */
    bool witness_speculated;
    size_t growth_since_witness;
    bool made_way; /* the cache was given up for other memory, and has not grown since */
    bool giant_zeros_get_filled;
    uintptr_t released[MP_REMEMBERED_RELEASES];
    unsigned release_count;
} mp_paging;

/* Called before the heap takes vacant memory for a block. */
bool mp_paging_speculates(mp_paging *paging, size_t size, bool zeroed, size_t committed);
/* Called after: `fresh` is the memory that was vacant. */
void mp_paging_grew(mp_paging *paging, mp_extent *block, mp_range fresh, bool speculated);

static inline bool mp_paging_wants_vacant_zeros(const mp_paging *paging, size_t size) {
    return size >= MP_GIANT && !paging->giant_zeros_get_filled;
}

/* Whether most of the pages that a block has hold only zeros. */
bool mp_paging_is_thinly_written(const mp_extent *block);

typedef enum {
    MP_WORTH_CACHING,
    MP_SPARSE, /* under half of it is resident */
    MP_HOLLOW, /* no sampled page is */
} mp_verdict;

/* Called as a block is freed, if it is unproven. */
mp_verdict mp_paging_judge(mp_paging *paging, const mp_extent *block);

#endif
