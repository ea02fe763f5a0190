/* Shares the page faults of new memory with a second core.
 *
 * While a program writes a large block from one end to the other, a thread faults in every other
 * granule just ahead of it. The granules between, left to the program, show how far it has come.
 * So a block that is only read, or written here and there, gains no memory, and one that is left
 * half written gains at most two granules. Contents are never changed. */
#ifndef MP_PREFAULT_H
#define MP_PREFAULT_H

#include "os/compiler.h"
#include "os/service.h"
#include "os/sizes.h"

/* Offers vacant memory that has just been handed out. If the thread `may_choose`, what follows the
 * first filled granule has huge pages while they are quick. If this returns true, call for the
 * service. */
bool mp_prefault_offer(mp_range fresh, bool is_huge, bool may_choose);
/* Offers a few granules that are all but sure to be written. The thread starts at the far end. */
bool mp_prefault_eagerly(mp_range granules, bool is_huge);
/* Once this returns, nothing in `range` is faulted in or advised, until it is offered again. */
void mp_prefault_cancel(mp_range range);

void mp_prefault_reset(void); /* at start-up, and in a forked child */

extern MP_HIDDEN mp_service mp_prefault_service;

#endif
