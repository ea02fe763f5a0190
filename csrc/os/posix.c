/* For systems other than Linux, or with MP_PORTABLE defined. POSIX cannot move pages, take them
 * back from a live block or read protected memory, so the pool then gives such pages up at once. */
#include "os/common.h"

#if !MP_OS_LINUX

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach/mach.h>
#include <pthread.h>
#endif

size_t mp_os_huge_page_size(void) { return 0; }

uintptr_t mp_os_mmap(uintptr_t start, size_t size, int protection, int flags) {
    void *mapped = mmap((void *)start, size, protection, MAP_PRIVATE | MAP_ANON | flags, -1, 0);
    return mapped == MAP_FAILED ? 0 : (uintptr_t)mapped;
}

bool mp_os_unmap(mp_range pages) { return munmap((void *)pages.start, mp_length(pages)) == 0; }

/* Mapping anew is the one way that both zeroes pages and takes them out of the process everywhere:
 * on macOS, MADV_DONTNEED does neither. */
static bool replace(mp_range pages, int protection) {
    return mp_os_mmap(pages.start, mp_length(pages), protection, MAP_NORESERVE | MAP_FIXED);
}

bool mp_os_discard(mp_range pages) { return replace(pages, PROT_READ | PROT_WRITE); }
bool mp_os_decommit(mp_range pages) { return replace(pages, PROT_NONE); }

/* POSIX cannot tell a lock on these pages from mlockall's, so locks stay until they are released. */
void mp_os_reset_protection(mp_range pages) { mp_os_commit(pages); }

void mp_os_advise_huge(mp_range pages, bool huge) {}
bool mp_os_move(uintptr_t to, mp_range from) { return false; }
uintptr_t mp_os_remap(mp_range pages, size_t size) { return 0; }
bool mp_os_free_lazily(mp_range pages) { return false; }
void mp_os_reclaim(mp_range pages) {}
bool mp_os_peek(void *to, const uintptr_t *places, unsigned count, size_t size) { return false; }
size_t mp_os_thread_faults(void) { return 0; }

size_t mp_os_memory_size(void) { return (size_t)sysconf(_SC_PHYS_PAGES) * mp_os_page_size(); }
size_t mp_os_cgroup_limit(const char *membership, const char *mount) { return SIZE_MAX; }

size_t mp_os_address_limit(void) {
    struct rlimit space;
    return getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY ? space.rlim_cur : SIZE_MAX;
}

#ifdef __APPLE__
size_t mp_os_resident_bytes(void) {
    struct mach_task_basic_info task;
    mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
    bool known = task_info(mach_task_self(), MACH_TASK_BASIC_INFO, (task_info_t)&task, &count) == KERN_SUCCESS;
    return known ? task.resident_size : 0;
}

int mp_os_name_thread(const char *name) { return pthread_setname_np(name); }
#else
size_t mp_os_resident_bytes(void) { return 0; }
int mp_os_name_thread(const char *name) { return 0; }
#endif

void mp_os_leave_shared_files(void) {}
size_t mp_os_anonymous_bytes(void) { return mp_os_resident_bytes(); }
bool mp_os_is_all_written(mp_range pages) { return false; }
void mp_os_fault_in(mp_range pages) {}
bool mp_os_has_second_core_nearby(void) { return false; }
void mp_os_await_thread_exit(int thread_id) {}
bool mp_os_enable_fence(void) { return false; }
void mp_os_fence_all_threads(void) {}

#endif
