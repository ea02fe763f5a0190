/* Between common.c and the file for each system. */
#ifndef MP_OS_COMMON_H
#define MP_OS_COMMON_H

#include "os/os.h"

/* Anonymous and private. `flags` are added to mmap's. 0 on failure. */
uintptr_t mp_os_mmap(uintptr_t start, size_t size, int protection, int flags);
/* For discarding pages that the system will not take, because they are locked. */
void mp_os_clear(mp_range pages);

#endif
