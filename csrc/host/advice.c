#include "host/advice.h"

#include "host/fault_cost.h"
#include "host/host.h"
#include "os/os.h"

#define NUMPY_HUGE_SIZE (4 * MP_MIB) /* NumPy asks for huge pages from here up */

/* Guards nothing else, so any order will do. */
static _Atomic mp_huge_pages mode = MP_HUGE_ALLOWED;

void mp_host_set_huge_pages(mp_huge_pages chosen) {
    mode = chosen;
}

static bool may_advise(void) {
    return mode != MP_HUGE_NEVER && mp_os_huge_page_size();
}

bool mp_huge_granules_pay(void) {
    return mode != MP_HUGE_NEVER && mp_os_huge_page_size() == MP_GRANULE &&
           !mp_huge_pages_are_slow();
}

void mp_advise(mp_range pages, bool huge) {
    if (may_advise()) mp_os_advise_huge(pages, huge);
}

bool mp_advise_like_numpy(const mp_demand *demand, uintptr_t start, mp_range fresh) {
    if (demand->native || demand->size < NUMPY_HUGE_SIZE || !may_advise()) return false;
    if (demand->zeroed && mode == MP_HUGE_EXCEPT_FOR_ZEROS) return false;
    fresh.start = mp_max(fresh.start, start + 1); /* A block's first page is always small. */
    mp_range huge_pages = mp_inner(fresh, mp_os_huge_page_size());
    mp_os_advise_huge(huge_pages, true);
    return mp_length(huge_pages);
}
