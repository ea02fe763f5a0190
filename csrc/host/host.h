/* Ordinary memory, which the kernel provides page by page as it is touched. docs/architecture.md
 * tells how the files here fit together. */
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

/* An interpreter's calls all come from the same C code, so it supplies a hash of its own stack.
 * That is read inside malloc, on any thread. NULL withdraws it. */
void mp_host_set_stack_reader(uint64_t (*reader)(void));

/* Starting a thread takes the loader's locks, which malloc's caller may be keeping others from. So
 * when malloc wants the janitor it calls `messenger`, which must not wait. The interpreter is then
 * to call mp_host_start_janitor from a place that is safe. NULL withdraws it. */
void mp_host_set_messenger(void (*messenger)(void));
bool mp_host_wants_janitor(void);
/* Does nothing unless the janitor is wanted. */
void mp_host_start_janitor(void);

/* Tells the janitor that the system's allocator has had many blocks back. Safe inside malloc. */
void mp_host_note_frees(void);

#endif
