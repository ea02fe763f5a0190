/* Notices when huge pages are slow to come by.
 *
 * A virtual machine may have returned its free huge pages to its host, while small ones are at
 * hand. A first touch then costs several times what the small pages would, where it is usually a
 * tenth. So some first touches are timed, and slow ones pause the pool's own use of huge pages. */
#ifndef MP_FAULT_COST_H
#define MP_FAULT_COST_H

#include <stdbool.h>

#include "os/sizes.h"

bool mp_huge_pages_are_slow(void);

/* Faults in the pages, which lie within one granule, and times that. Hold no lock. */
void mp_fault_in_timed(mp_range pages);
/* The same in two steps, for a block that this thread is about to hand out. The first may be
 * called under a lock. */
void mp_plan_timed_fault(uintptr_t page);
void mp_make_planned_fault(void);

#endif
