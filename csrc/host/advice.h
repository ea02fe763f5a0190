/* Where huge pages may go.
 *
 * A huge page is far quicker to fault in and to use than the small pages that it replaces, but one
 * touch makes all of it resident. So vacant memory never has them, and a block is given them only
 * on credit, or where NumPy itself would have asked. */
#ifndef MP_ADVICE_H
#define MP_ADVICE_H

#include "core/policy.h"

/* Whether granules should be huge pages now. Those of 32 or 512 MiB, which go with pages of 16 or
 * 64 KiB, are too much to give on credit. */
bool mp_huge_granules_pay(void);
/* Gives the advice, unless the program wants none given. */
void mp_advise(mp_range pages, bool huge);
/* Gives the `fresh` pages of the block at `start` the advice that NumPy would have. Returns whether
 * that is for huge pages. */
bool mp_advise_like_numpy(const mp_demand *demand, uintptr_t start, mp_range fresh);

#endif
