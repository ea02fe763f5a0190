#include "host/pages.h"

#include "core/page_map.h"
#include "host/advice.h"
#include "host/prefault.h"
#include "os/os.h"

/* A hole with its own protection adds two kernel mappings, and a process may have 65,530. Further
 * holes stay open. They must still lose their huge pages, or a neighbour's touch would fill them.
 */
enum { MOST_MAPPED_HOLES = 1024 };

uintptr_t mp_pages_reserve(const mp_backend *host, size_t size) {
    return mp_os_reserve(size, MP_GRANULE);
}

bool mp_pages_unreserve(const mp_backend *host, mp_range pages) {
    mp_prefault_cancel(pages);
    mp_page_map_clear(pages);
    return mp_os_unmap(pages);
}

/* Only granules that are wholly vacant are ever decommitted. They get small pages, whatever the
 * system's default: the kernel would in time fill the holes that we made. */
bool mp_pages_open(const mp_extent *vacant, mp_range fresh) {
    mp_range closed = mp_overlap(mp_outer(fresh, MP_GRANULE), mp_inner(vacant->range, MP_GRANULE));
    if (!mp_length(closed)) return true;
    if (!mp_os_commit(closed)) return false;
    mp_advise(closed, false);
    return true;
}

static bool discard(mp_range pages, mp_range owned) {
    if (!mp_length(pages)) return true;
    mp_advise(mp_overlap(mp_outer(pages, MP_GRANULE), owned), false);
    return mp_os_discard(pages);
}

/* Granules that fall wholly vacant are mapped anew. That frees their page tables, which would bar
 * huge pages later, and lets the kernel merge the mappings that moves had split. It comes last, so
 * that after a failure all the pages can still be used. */
bool mp_pages_release(const mp_backend *host, const mp_hole *hole) {
    mp_range pages = hole->pages;
    mp_range granules = mp_outer(pages, MP_GRANULE);
    mp_prefault_cancel(pages);
    if (hole->others > MOST_MAPPED_HOLES) return discard(pages, hole->owned);
    mp_range emptied = mp_overlap(granules, mp_inner(hole->vacant, MP_GRANULE));
    if (mp_length(emptied))
        return discard((mp_range){pages.start, emptied.start}, hole->owned) &&
               discard((mp_range){emptied.end, pages.end}, hole->owned) && mp_os_decommit(emptied);
    bool has_advice = mp_length(granules) == MP_GRANULE &&
                      mp_length(mp_overlap(hole->vacant, granules)) > mp_length(pages);
    return has_advice ? mp_os_discard(pages) : discard(pages, hole->owned);
}
