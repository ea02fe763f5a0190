#include "host/fault_cost.h"

#include "os/compiler.h"
#include "os/os.h"

#define SMALL_PAGES_NS 2500000L    /* a granule of them takes 1 to 4 ms in a virtual machine */
#define MOST_SAVINGS_NS 200000000L /* so that a few slow faults among quick ones pause nothing */

enum { PAUSE_PER_LOSS = 20 }; /* which bounds the share of time that is lost to finding out */

static _Atomic int64_t slow_until; /* an estimate, so a lost update does no harm */
static MP_THREAD_LOCAL uintptr_t planned_page;

bool mp_huge_pages_are_slow(void) {
    return mp_os_now_ns() < slow_until;
}

void mp_fault_in_timed(mp_range pages) {
    int64_t start = mp_os_now_ns();
    mp_os_fault_in(pages);
    int64_t now = mp_os_now_ns();
    int64_t until = slow_until;
    if (now < until) return; /* These were probably small pages. */
    if (until < now - MOST_SAVINGS_NS) until = now - MOST_SAVINGS_NS;
    slow_until = until + PAUSE_PER_LOSS * (now - start - SMALL_PAGES_NS);
}

void mp_plan_timed_fault(uintptr_t page) {
    planned_page = page;
}

void mp_make_planned_fault(void) {
    if (MP_LIKELY(!planned_page)) return;
    mp_range page = mp_range_at(planned_page, mp_os_page_size());
    planned_page = 0;
    mp_fault_in_timed(page);
}
