/* Shares the page faults of new memory with a second core.
 *
 * While a program writes a large block from one end to the other, the janitor faults in every other
 * granule just ahead of it. The granules between, left to the program, show how far it has come.
 * So a block that is only read, or written here and there, gains no memory, and one that is left
 * half written gains at most two granules. Contents are never changed. */
#ifndef MP_PREFAULT_H
#define MP_PREFAULT_H

#include <stdbool.h>

#include "os/sizes.h"

/* If one of these two returns true, wake the janitor. */

/* Offers vacant memory that has just been handed out. If it `may_turn_huge`, then for as far again
 * as the program has filled it, it is given huge pages. */
bool mp_prefault_offer(mp_range fresh, bool may_turn_huge);
/* Offers a few granules that are all but sure to be written. The work starts at the far end. */
bool mp_prefault_eagerly(mp_range granules);

/* Once this returns, nothing in `range` is faulted in or advised, until it is offered again. */
void mp_prefault_cancel(mp_range range);

/* For the janitor. Returns the nanoseconds until it should be called again, or INT64_MAX. */
int64_t mp_prefault_step(void);
void mp_prefault_reset(void); /* at start-up, and in a forked child */

#endif
