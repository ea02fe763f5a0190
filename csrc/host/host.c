#include "host/host.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "os/os.h"
#include "host/prefault.h"

static _Atomic mp_huge_pages huge_pages = MP_HUGE_ALLOWED;

void mp_host_set_huge_pages(mp_huge_pages mode) { huge_pages = mode; }
mp_huge_pages mp_host_huge_pages(void) { return huge_pages; }

/* Vacant memory never has huge pages, whatever the system's default: one touch would cost a
 * whole granule, and the kernel would in time fill the holes that we made. */
static void forbid_huge_pages(mp_range granules) {
    if (huge_pages != MP_HUGE_NEVER) mp_os_advise_huge(granules.start, mp_length(granules), false);
}

static uintptr_t reserve(const mp_backend *host, size_t size) {
    uintptr_t start = mp_os_map(size, MP_GRANULE);
    if (start) forbid_huge_pages((mp_range){start, start + size});
    return start;
}

static bool unreserve(const mp_backend *host, mp_range granules) {
    mp_prefault_cancel(granules);
    return mp_os_unmap(granules.start, mp_length(granules));
}

static size_t address_limit(const mp_backend *host) { return mp_os_address_limit(); }

static bool would_grant(const mp_backend *host, size_t size) { return mp_os_would_grant(size); }

static bool discard(mp_range pages) {
    return !mp_length(pages) || mp_os_discard(pages.start, mp_length(pages));
}

/* Granules that fall wholly vacant are mapped anew. That frees their page tables, which would
 * bar huge pages later, and lets the kernel merge the mappings that moves had split. */
static bool release(const mp_backend *host, mp_range pages, mp_range vacant) {
    mp_prefault_cancel(pages);
    mp_range touched = mp_outer(pages, MP_GRANULE);
    mp_range emptied = mp_overlap(touched, mp_inner(vacant, MP_GRANULE));
    if (!mp_length(emptied)) emptied = (mp_range){pages.end, pages.end};
    if (!discard((mp_range){pages.start, emptied.start}) || !discard((mp_range){emptied.end, pages.end}))
        return false;
    if (mp_length(emptied) && !mp_os_replace(emptied.start, mp_length(emptied))) return false;
    forbid_huge_pages(touched);
    return true;
}

static bool move(const mp_backend *host, uintptr_t to, uintptr_t from) {
    return mp_os_move(to, from, MP_GRANULE);
}

static void *allocate(const mp_backend *host, size_t size) { return malloc(size); }

static void deallocate(const mp_backend *host, void *block) { free(block); }

static mp_backend backend = {
    .demand_paged = true,
    .reserve = reserve,
    .unreserve = unreserve,
    .address_limit = address_limit,
    .would_grant = would_grant,
    .release = release,
    .move = move,
    .allocate = allocate,
    .deallocate = deallocate,
};

static void measure(void) {
    backend.page_size = mp_os_page_size();
    backend.memory_size = mp_os_memory_size();
}

const mp_backend *mp_host_backend(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, measure);
    return &backend;
}
