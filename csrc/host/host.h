/* Ordinary memory, which the kernel provides page by page as it is touched. */
#ifndef MP_HOST_H
#define MP_HOST_H

#include "core/backend.h"

const mp_backend *mp_host_backend(void);

/* Follows NumPy's own habit, which depends on its switch and its version. */
typedef enum {
    MP_HUGE_NEVER,            /* give the kernel no advice at all */
    MP_HUGE_EXCEPT_FOR_ZEROS, /* large zeroed blocks keep small pages */
    MP_HUGE_ALLOWED,
} mp_huge_pages;

void mp_host_set_huge_pages(mp_huge_pages mode);
mp_huge_pages mp_host_huge_pages(void);

/* An interpreter's calls all come from the same C code, so it supplies a hash of its own place.
 * That is read under a pool's lock, on any thread. */
void mp_host_set_call_site_reader(uint64_t (*reader)(void));
uint64_t mp_host_call_site(void);

#endif
