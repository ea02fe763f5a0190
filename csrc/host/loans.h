/* Keeps warm pages from being hoarded by blocks that never write them.
 *
 * Where malloc would have given a block untouched pages, which cost nothing until they are written,
 * and the pool gives it resident ones, those are a loan. The loan ends when the block is freed, or
 * is seen to be written. A few MiB may be "exposed". Any more are "secured": freed lazily as they
 * are handed out, so that the kernel can later take back just the pages that are still unwritten.
 * Taking pages back is dearer than never lending them, so loans are declined while unwritten ones
 * pile up.
 *
 * One write keeps a whole huge page, where malloc would have given small ones. So a large native
 * block from a site that is not known to fill them is lent only zeros, and if huge pages outlast
 * its recall they are split, at which the kernel drops the zeros. */
#ifndef MP_LOANS_H
#define MP_LOANS_H

#include "core/extent.h"

#define MP_MOST_EXPOSED (8 * MP_MIB)

typedef struct mp_host_heap mp_host_heap;

/* An extent's `marks`, for all of host/. The high byte is when its loan was made. */
enum {
    MP_ON_LOAN = 1 << 0,
    MP_MALLOC_WOULD_MAP = 1 << 1,
    MP_MAY_BE_SPARSE = 1 << 2, /* to be probed when it is freed */
    MP_GUESSED_WRONG = 1 << 3, /* it looked sparse in huge pages */
    MP_ZEROED = 1 << 4,
    MP_HAS_CANARY = 1 << 5,
    MP_COPIED_TO_GROW = 1 << 6,
    MP_OVERDUE = 1 << 7, /* its loan has been found unwritten */
};

/* All zeros is the start. */
typedef struct {
    /* Oldest first. A loan with any part exposed is in one of the first two, and counts as exposed.
     */
    mp_list exposed, overdue, secured;
    size_t exposed_bytes, secured_bytes;
    size_t crowded_at;       /* exposed bytes that left no room for a small loan, or 0 */
    size_t refused_bytes[2]; /* since an overdue loan, and a secured one, was last closed */
    size_t secured_count;    /* in all three */
    uint8_t now;             /* whoever keeps time advances this */
} mp_loans;

/* Lends `range` of a block, of which `zeros` is not resident, but is lent too if it is to have huge
 * pages. Returns the pages that must be freed lazily, or else discarded, before the block is used.
 */
mp_range mp_loans_lend(mp_host_heap *host, mp_extent *block, mp_range range, mp_range zeros,
                       bool lends_zeros);
void mp_loans_end(mp_host_heap *host, mp_extent *block);
/* Whether a request is to be refused warm pages. */
bool mp_loans_decline(mp_host_heap *host, size_t size);

typedef struct {
    mp_range runs[8];
    unsigned count;
    bool splits;
} mp_recall;

/* Calls in about `bytes` of the oldest secured loan, if it is of `least_age` or more. */
bool mp_loans_recall(mp_host_heap *host, uint8_t least_age, size_t bytes, mp_recall *recall);
/* Takes the pages, and returns their length. It needs no lock, and is safe whatever has become of
 * their block. */
size_t mp_loans_reclaim(const mp_recall *recall);

#endif
