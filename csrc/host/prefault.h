/* Shares the page faults of a large new block with a second core.
 *
 * While a program writes such a block from one end to the other, a thread faults in every other
 * granule just ahead of it. The granules between, left to the program, show how far it has come.
 * So a block that is only read, or written here and there, gains no memory, and one that is left
 * half written gains at most two granules. Contents are never changed. */
#ifndef MP_PREFAULT_H
#define MP_PREFAULT_H

#include <stdbool.h>

#include "os/sizes.h"

/* Offers vacant memory that has just been handed out. */
void mp_prefault_follow(mp_range fresh);
/* Once this returns, nothing in `range` is faulted in, until it is offered again. */
void mp_prefault_cancel(mp_range range);

void mp_prefault_initialize(void);
void mp_prefault_before_fork(void); /* its lock comes after those of the pools */
void mp_prefault_after_fork(bool in_child);

#endif
