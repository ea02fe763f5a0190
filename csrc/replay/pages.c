#include "replay/pages.h"

#include "core/slab.h"
#include "os/os.h"

/* Less is not worth a system call, nor the faults if it is used again. */
#define SMALLEST_SHED (256 * MP_KIB)

/* Pages that were warm already would pass for written. The pool gives those only on credit, but
 * malloc gives them to anyone. */
void mp_prepare_to_count_pages(void *block, size_t size) {
    if (size < MP_SMALLEST_SPARSE) return;
    const mp_extent *extent = (const mp_extent *)mp_page_map_get(mp_page_map, block);
    mp_range pages = mp_inner(mp_range_at((uintptr_t)block, size), mp_os_page_size());
    if (extent && !mp_slab_of(block) && extent->is_loose && mp_length(pages)) mp_os_discard(pages);
}

bool mp_has_unwritten_pages(const void *block, size_t size) {
    return size >= MP_SMALLEST_SPARSE &&
           mp_os_written_bytes(mp_range_at((uintptr_t)block, size), true) < size / 8 * 7;
}

void mp_shed_pages(mp_range unused) {
    if (mp_length(unused) >= SMALLEST_SHED) mp_os_discard(mp_inner(unused, mp_os_page_size()));
}
