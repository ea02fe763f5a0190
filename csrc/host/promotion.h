/* Keeps slow huge pages out of the program's way.
 *
 * A huge page mostly faults in several times as fast as the small pages that it replaces. But a virtual
 * machine may have returned its free huge pages to its host, while small ones are at hand, and then
 * it is two to eight times as slow. So faults are timed. While huge pages are the slower, memory that
 * should have them starts in small ones, and the janitor promotes it later, in a tenth of its time.
 * Each promotion times a huge page afresh. Contents are never changed. */
#ifndef MP_PROMOTION_H
#define MP_PROMOTION_H

#include <stdbool.h>

#include "os/sizes.h"

typedef enum { MP_SMALL_PAGES, MP_HUGE_PAGES_LATER, MP_HUGE_PAGES } mp_pages;

/* Faults in an untouched granule, or any part of a huge one, and learns from the time it takes. */
void mp_fault_in_timed(mp_range pages, bool is_huge);
bool mp_huge_pages_are_slow(void);

/* Asks for huge pages on untouched granules, and returns what they get. */
mp_pages mp_promotion_request(mp_range granules);
/* Once this returns, nothing in `range` is promoted until it is requested again. */
void mp_promotion_cancel(mp_range range);
bool mp_promotions_are_waiting(void);
/* For the janitor's ticks, with no lock held. A granule waits for as long as it `must_wait`. */
void mp_promote_some(bool (*must_wait)(mp_range granule));

void mp_promotion_reset(void); /* at start-up, and in a forked child */

#endif
