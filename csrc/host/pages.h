/* Gets addresses and pages from the kernel, and gives them back. */
#ifndef MP_PAGES_H
#define MP_PAGES_H

#include "core/heap.h"

/* For the back end's table. */
uintptr_t mp_pages_reserve(const mp_backend *host, size_t size);
bool mp_pages_unreserve(const mp_backend *host, mp_range pages);

bool mp_pages_release(const mp_backend *host, const mp_hole *hole);

/* Commits the part `fresh` of a vacant extent. */
bool mp_pages_open(const mp_extent *vacant, mp_range fresh);

#endif
