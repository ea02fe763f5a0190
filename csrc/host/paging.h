/* Decides where host memory gets huge pages.
 *
 * A huge page is far quicker to fault in and to use than the small pages that it replaces, but one
 * touch makes all of it resident. So by default a block gets just what it would without the pool:
 * huge pages inside large arrays. Only while the program is seen to fill its new blocks do we
 * "speculate", and grow by whole huge pages whatever the size of the block.
 *
 * A virtual machine may have returned its free huge pages to its host, while small ones are at
 * hand, and then they are up to eight times as slow. So faults are timed, and slow ones pause
 * speculation. */
#ifndef MP_PAGING_H
#define MP_PAGING_H

#include "core/policy.h"

/* All zeros is the start. */
typedef struct {
    int confidence;         /* speculate while positive */
    unsigned wrong_guesses; /* that are live */
    mp_extent *sample;      /* the live block that will be probed next */
    bool sample_speculated;
    size_t growth_since_sample;
} mp_paging;

bool mp_paging_allows_huge(const mp_demand *demand);
/* Called before the heap takes vacant memory for a block, whose call site perhaps `fills` them. */
bool mp_paging_speculates(mp_paging *paging, const mp_demand *demand, bool fills, size_t committed);
/* Whether the guess is safe enough to fault pages in before they are touched. */
bool mp_paging_is_sure(const mp_paging *paging);
/* Called after: `fresh` is the memory that was vacant. Returns whether it is to have huge pages. */
bool mp_paging_advise(mp_paging *paging, mp_extent *block, const mp_demand *demand, mp_range fresh,
                      bool speculated);
/* Whether a block that is growing to this size should have huge pages throughout. */
bool mp_paging_suits_growth(const mp_paging *paging, size_t size);
/* Gives the advice, unless the program wants none given. */
void mp_paging_set(mp_range pages, bool huge);

/* Faults in any part of an untouched huge page, and learns from the time it takes. Any thread may.
 */
void mp_time_huge_fault(mp_range pages);
bool mp_huge_pages_are_slow(void);

/* Called as a block is resized, and as it is freed. */
void mp_paging_drop_sample(mp_paging *paging, mp_extent *block);
void mp_paging_forget(mp_paging *paging, mp_extent *block);
/* Called for a freed block that turns out to be filled. */
void mp_paging_saw_dense(mp_paging *paging, mp_extent *block);

#endif
