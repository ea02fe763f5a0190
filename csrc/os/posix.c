/* For systems other than Linux, or with MP_PORTABLE defined. POSIX can neither move pages nor say
 * which were written. */
#include "os/common.h"

#if !MP_OS_LINUX

#include <sys/mman.h>
#include <sys/resource.h>

#include <unistd.h>

#include "os/compiler.h"

#ifdef __APPLE__
#include <mach/mach.h>
#endif

/* Where NumPy can ask for huge pages, so must we. One is what a page of 8-byte entries maps. */
#ifdef MADV_HUGEPAGE
size_t mp_os_huge_page_size(void) {
    return mp_os_page_size() / 8 * mp_os_page_size();
}

void mp_os_advise_huge(mp_range pages, bool huge) {
    if (mp_length(pages))
        madvise((void *)pages.start, mp_length(pages), huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}
#else
size_t mp_os_huge_page_size(void) {
    return 0;
}
void mp_os_advise_huge(mp_range pages, bool huge) {}
#endif

uintptr_t mp_os_mmap(uintptr_t start, size_t size, int protection, int flags) {
    void *mapped = mmap((void *)start, size, protection, MAP_PRIVATE | MAP_ANON | flags, -1, 0);
    return mapped == MAP_FAILED ? 0 : (uintptr_t)mapped;
}

bool mp_os_unmap(mp_range pages) {
    return munmap((void *)pages.start, mp_length(pages)) == 0;
}

/* Mapping anew is the one way that both zeroes pages and takes them out of the process everywhere:
 * on macOS, MADV_DONTNEED does neither. */
static bool replace(mp_range pages, int protection) {
    return mp_os_mmap(pages.start, mp_length(pages), protection, MAP_NORESERVE | MAP_FIXED);
}

bool mp_os_discard(mp_range pages) {
    if (!replace(pages, PROT_READ | PROT_WRITE)) return false;
    mp_os_advise_huge(pages,
                      false); /* A new mapping has the system's default, which may be huge. */
    return true;
}

bool mp_os_decommit(mp_range pages) {
    return replace(pages, PROT_NONE);
}

/* POSIX cannot tell a lock on these pages from mlockall's, so locks stay until they are released.
 */
void mp_os_reset_protection(mp_range pages) {
    mp_os_commit(pages);
}

bool mp_os_move(uintptr_t to, mp_range from) {
    return false;
}
uintptr_t mp_os_remap(mp_range pages, size_t size) {
    return 0;
}
bool mp_os_count_written(mp_range first, size_t step, unsigned count, size_t *written) {
    return false;
}

size_t mp_os_memory_size(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * mp_os_page_size();
}
size_t mp_os_cgroup_limit(const char *membership, const char *mount) {
    return SIZE_MAX;
}

static size_t limit_on(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur
                                                                               : SIZE_MAX;
}

size_t mp_os_address_limit(void) {
    return mp_min(limit_on(RLIMIT_AS), limit_on(RLIMIT_DATA));
}

#ifdef __APPLE__
size_t mp_os_resident_bytes(void) {
    struct mach_task_basic_info task;
    mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
    bool known = task_info(mach_task_self(), MACH_TASK_BASIC_INFO, (task_info_t)&task, &count) ==
                 KERN_SUCCESS;
    return known ? task.resident_size : 0;
}

size_t mp_os_anonymous_bytes(void) {
    return mp_os_resident_bytes();
}
int mp_os_name_thread(const char *name) {
    return pthread_setname_np(name);
}
#else
size_t mp_os_resident_bytes(void) {
    return 0;
}

/* Only the peak can be had, but while that rises it is the present too. */
size_t mp_os_anonymous_bytes(void) {
    static MP_THREAD_LOCAL long last_peak;
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) != 0 || usage.ru_maxrss == last_peak) return 0;
    last_peak = usage.ru_maxrss;
    return (size_t)last_peak * MP_KIB;
}

int mp_os_name_thread(const char *name) {
    return 0;
}
#endif

void mp_os_leave_shared_files(void) {}
void mp_os_fault_in(mp_range pages) {}
bool mp_os_has_second_core_nearby(void) {
    return false;
}
void mp_os_await_thread_exit(int thread_id) {}
bool mp_os_enable_fence(void) {
    return false;
}
void mp_os_fence_all_threads(void) {}

#endif
