/* Every call that the pools make to the operating system, threads aside. common.c holds what all
 * systems share, and linux.c or posix.c the rest. Only calls that systemd's @system-service and
 * Docker's default profile allow are made. Ranges are whole pages. */
#ifndef MP_OS_H
#define MP_OS_H

#include <stdbool.h>

#include "os/sizes.h"

#if defined(__linux__) && !defined(MP_PORTABLE)
#define MP_OS_LINUX 1
#else
#define MP_OS_LINUX 0
#endif

size_t mp_os_page_size(void);
size_t mp_os_huge_page_size(void); /* 0 if there are none to be had */

/* ---- Mappings. They are private and zero, and take memory only when touched. ---- */

/* Addresses that cannot be used until they are committed, so that mlockall leaves them alone.
 * 0 on failure. */
uintptr_t mp_os_reserve(size_t size, size_t alignment);
bool mp_os_commit(mp_range pages);
/* Gives pages back. They read as zero afterwards. */
bool mp_os_discard(mp_range pages);
/* Also forgets page tables, advice, locks and moves. The pages must be committed again. */
bool mp_os_decommit(mp_range pages);
bool mp_os_unmap(mp_range pages);
/* Reserved and committed, with small pages: for records. NULL on failure. */
void *mp_os_map(size_t size, size_t alignment);

/* Undoes a program's mprotect and mlock, as unmapping would have. */
void mp_os_reset_protection(mp_range pages);
void mp_os_advise_huge(mp_range pages, bool huge);

/* Puts the memory of `from` under the committed addresses at `to`. Both stay mapped. After a
 * failure either may hold any of the old contents, so this is not for live data. */
bool mp_os_move(uintptr_t to, mp_range from);
/* Grows a range without copying it, and returns its new start. If that differs, the old addresses
 * are unmapped. 0 means that nothing has changed. */
uintptr_t mp_os_remap(mp_range pages, size_t size);

/* About how many of these bytes lie on pages that have been written. It asks the kernel, and leaves
 * the pages as they are. Where the kernel will not say, the answer is 0, unless the range
 * `is_dead`: then some of its pages are read, and those that hold only zeros pass for unwritten. */
size_t mp_os_written_bytes(mp_range bytes, bool is_dead);

/* ---- Limits ---- */

/* Whether the kernel would let malloc have this much in one piece. */
bool mp_os_would_grant(size_t size);
/* The smaller of physical memory and the cgroup's limit. */
size_t mp_os_memory_size(void);
/* The tightest limit on the cgroups listed in `membership`, found under `mount`, or SIZE_MAX. */
size_t mp_os_cgroup_limit(const char *membership, const char *mount);
/* The most that can be mapped, touched or not, or SIZE_MAX. */
size_t mp_os_address_limit(void);
/* Of this process; 0 if unknown. */
size_t mp_os_resident_bytes(void);
size_t mp_os_anonymous_bytes(void); /* the same, without files */
size_t mp_os_process_faults(void);

/* ---- For threads of our own ---- */

/* Gives this thread an empty table of descriptors, so that the files it opens cannot collide with
 * a program that closes or renumbers its own. Failing that, it opens none. */
void mp_os_leave_shared_files(void);
/* Gives pages memory, as a write would, and leaves their contents. */
void mp_os_fault_in(mp_range pages);
bool mp_os_has_second_core_nearby(void);
int mp_os_name_thread(const char *name); /* returns an id for the next */
void mp_os_await_thread_exit(int thread_id);

/* ---- The rest ---- */

/* A full memory barrier on every thread of the process, if enabling it returned true. */
bool mp_os_enable_fence(void);
void mp_os_fence_all_threads(void);
int64_t
mp_os_now_ns(void); /* the clock of Python's time.monotonic_ns, which times a trace's spans */

void mp_os_yield(void);
_Noreturn void mp_os_abort(const char *message);

#endif
