/* Every call that the pools make to the operating system, threads aside. */
#ifndef MP_OS_H
#define MP_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Mappings are private, writable, zero, and take memory only when touched. */
size_t mp_os_page_size(void);
uintptr_t mp_os_map(size_t size, size_t alignment); /* 0 on failure */
bool mp_os_unmap(uintptr_t start, size_t size);
/* Gives pages back; they read as zero afterwards. */
bool mp_os_discard(uintptr_t start, size_t size);
/* As discard, and also frees the page tables and forgets advice and moves. */
bool mp_os_replace(uintptr_t start, size_t size);
/* Moves pages without copying them. The source stays mapped, and reads as zero. */
bool mp_os_move(uintptr_t to, uintptr_t from, size_t size);
void mp_os_advise_huge(uintptr_t start, size_t size, bool huge);
/* Gives pages memory, as a write would, and leaves their contents. Needs Linux 5.14. */
void mp_os_fault_in(uintptr_t start, size_t size);
bool mp_os_is_resident(uintptr_t page);
bool mp_os_survey(uintptr_t start, size_t pages, unsigned char *resident); /* 1 or 0 for each */
bool mp_os_is_all_written(uintptr_t start, size_t size); /* of a few MiB at most */
/* Whether 4 KiB are not all zeros. Their owner may be writing them, or have protected them. */
bool mp_os_holds_data(uintptr_t page);

/* Whether the kernel would let malloc have this much in one piece. */
bool mp_os_would_grant(size_t size);
/* The smaller of physical memory and the cgroup's limit. */
size_t mp_os_memory_size(void);
/* The tightest limit on the cgroups listed in `membership`, found under `mount`, or SIZE_MAX. */
size_t mp_os_cgroup_limit(const char *membership, const char *mount);
/* The most that can be mapped, touched or not, or SIZE_MAX. */
size_t mp_os_address_limit(void);
size_t mp_os_resident_bytes(void); /* of this process, files excluded; 0 if unknown */

/* A full memory barrier on every thread of the process, if enabling it returned true. */
bool mp_os_enable_fence(void);
void mp_os_fence_all_threads(void);
bool mp_os_has_second_core_nearby(void);
int64_t mp_os_now_ns(void); /* the clock of Python's time.monotonic_ns, which times a trace's spans */
/* Gives this thread an empty table of descriptors, so that the files it opens cannot collide with
 * a program that closes or renumbers its own. Needs Linux 5.9. */
void mp_os_leave_shared_files(void);
int mp_os_thread_id(void);
void mp_os_await_thread_exit(int thread_id);
void mp_os_yield(void);

void mp_os_tune_malloc(void);
void mp_os_trim_malloc(void);

#endif
