#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "os/common.h"

#if MP_OS_LINUX

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <time.h>
#include <unistd.h>

#include "os/compiler.h"
#include "os/sanitizer.h"

/* Kernel constants that older headers lack, and the release that brought each. */
enum {

    FENCE_THREADS = 1 << 3, /* 4.14 */
    FENCE_REGISTER = 1 << 4,
    MAP_IF_UNMAPPED = 0x100000, /* 4.17 */

    REMAP_KEEP_SOURCE = 4,  /* 5.7 */
    CLOSE_RANGE_CALL = 436, /* 5.9 */
    CLOSE_OWN_COPIES = 1 << 1,
    POPULATE_WRITE = 23, /* 5.14 */

    OVERCOMMIT_STRICT = 2,
};
/* In an entry of /proc/self/pagemap. */
#define PRESENT_AND_UNSHARED (1ull << 63 | 1ull << 56)
#define SWAPPED (1ull << 62)

static MP_THREAD_LOCAL bool has_own_files, must_open_nothing;

static void sleep_microseconds(long count) {
    MP_UNCANCELLABLE;
    struct timespec left = {0, count * 1000};
    while (nanosleep(&left, &left) != 0) {
    }
}

static int open_to_read(const char *path) {
    return must_open_nothing ? -1 : open(path, O_RDONLY | O_CLOEXEC);
}

/* Reads a short file as a string, which is empty if the file cannot be read. */
static const char *read_text(const char *path, char *text, size_t capacity) {
    MP_UNCANCELLABLE;
    ssize_t length = 0;
    int file = open_to_read(path);
    if (file >= 0) {
        length = read(file, text, capacity - 1);
        close(file);
    }
    text[length > 0 ? length : 0] = '\0';
    return text;
}

static size_t read_number(const char *path) {
    char text[32];
    size_t number;
    return sscanf(read_text(path, text, sizeof text), "%zu", &number) == 1 ? number : SIZE_MAX;
}

/* ---- What is read once, on the program's own thread ---- */

static size_t huge_page_size, commit_limit;
static bool has_one_node;

static void read_settings(void) {
    char text[64];
    read_text("/sys/kernel/mm/transparent_hugepage/enabled", text, sizeof text);
    huge_page_size = read_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
    if (strstr(text, "[never]") || huge_page_size == SIZE_MAX) huge_page_size = 0;
    bool strict = read_number("/proc/sys/vm/overcommit_memory") == OVERCOMMIT_STRICT;
    commit_limit = strict ? mp_os_memory_size() : SIZE_MAX;
    has_one_node = !strpbrk(read_text("/sys/devices/system/node/online", text, sizeof text), ",-");
}

static void load_settings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
}

size_t mp_os_huge_page_size(void) {
    load_settings();
    return huge_page_size;
}

/* ---- Mappings ----
 *
 * Other libraries hook these calls. Profilers then write to descriptors, which a thread with its
 * own table lacks, so such a thread goes straight to the kernel. MPI libraries must hear of every
 * page that leaves, so each first passes through the C library's madvise. */

static bool advise(mp_range pages, int advice) {
    return madvise((void *)pages.start, mp_length(pages), advice) == 0;
}

uintptr_t mp_os_mmap(uintptr_t start, size_t size, int protection, int flags) {
    flags |= MAP_PRIVATE | MAP_ANONYMOUS;
    void *mapped = has_own_files ? (void *)syscall(SYS_mmap, start, size, (long)protection,
                                                   (long)flags, -1l, 0l)
                                 : mmap((void *)start, size, protection, flags, -1, 0);
    return mapped == MAP_FAILED ? 0 : (uintptr_t)mapped;
}

bool mp_os_unmap(mp_range pages) {
    if (has_own_files) return syscall(SYS_munmap, pages.start, mp_length(pages)) == 0;
    return munmap((void *)pages.start, mp_length(pages)) == 0;
}

/* On anonymous memory msync does nothing but report holes and locks. */
static bool msync_fails_with(mp_range pages, long flags, int error) {
    return syscall(SYS_msync, pages.start, mp_length(pages), flags) != 0 && errno == error;
}

static bool is_locked(mp_range pages) {
    return msync_fails_with(pages, MS_INVALIDATE, EBUSY);
}
static bool has_hole(mp_range pages) {
    return msync_fails_with(pages, MS_ASYNC, ENOMEM);
}

/* Undoes a lock that the last owner left, unless the program has asked for all its memory to be
 * locked. */
static bool unlock(mp_range pages) {
    size_t size = mp_os_page_size();
    mp_range probe = mp_range_at(mp_os_mmap(0, size, PROT_NONE, 0), size);
    bool locks_everything = !probe.start || is_locked(probe);
    if (probe.start) mp_os_unmap(probe);
    return !locks_everything && syscall(SYS_munlock, pages.start, mp_length(pages)) == 0;
}

void mp_os_reset_protection(mp_range pages) {
    mp_os_commit(pages);
    if (is_locked(pages)) unlock(pages);
}

bool mp_os_discard(mp_range pages) {
    if (advise(pages, MADV_DONTNEED)) return true;
    if (!is_locked(pages)) return false;
    if (unlock(pages)) return advise(pages, MADV_DONTNEED);
    mp_os_clear(pages);
    return true;
}

/* A call that overwrites a mapping can fail after it has removed the old one, or part of it.
 * Callers avoid the known causes. Should a hole appear all the same, and not be filled, then
 * whatever is mapped there next would share its memory with an array: stopping is the lesser harm.
 */
static void refill_holes(mp_range pages) {
    size_t size = mp_length(pages);
    size_t page_size = mp_os_page_size();
    if (!has_hole(pages)) return;
    uintptr_t mapped =
        mp_os_mmap(pages.start, size, PROT_READ | PROT_WRITE, MAP_NORESERVE | MAP_IF_UNMAPPED);
    if (mapped == pages.start) return;
    if (mapped) mp_os_unmap(mp_range_at(mapped, size));
    if (size == page_size) abort();
    uintptr_t middle = pages.start + mp_round_down(size / 2, page_size);
    refill_holes((mp_range){pages.start, middle});
    refill_holes((mp_range){middle, pages.end});
}

bool mp_os_decommit(mp_range pages) {
    if (has_own_files) advise(pages, MADV_DONTNEED);
    if (mp_os_mmap(pages.start, mp_length(pages), PROT_NONE, MAP_NORESERVE | MAP_FIXED))
        return true;
    refill_holes(pages);
    return mp_os_discard(pages);
}

void mp_os_advise_huge(mp_range pages, bool huge) {
    if (mp_length(pages)) advise(pages, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

/* Asking to grow in place is refused with one error for several mappings, and another for no room.
 */
static bool is_one_mapping(mp_range pages) {
    size_t size = mp_length(pages);
    size_t page_size = mp_os_page_size();
    if (syscall(SYS_mremap, pages.start, size, size + page_size, 0l) == -1) return errno == ENOMEM;
    return syscall(SYS_munmap, pages.end, page_size) == 0;
}

/* Across mappings, kernels either fail after removing the target or stop half way.
 * Not the C library's mremap: some hooks of it drop the fifth argument. */
bool mp_os_move(uintptr_t to, mp_range from) {
    size_t size = mp_length(from);
    if (!is_one_mapping(from)) return false;
    long flags = MREMAP_MAYMOVE | MREMAP_FIXED | REMAP_KEEP_SOURCE;
    if (syscall(SYS_mremap, from.start, size, size, flags, to) == (long)to) return true;
    refill_holes(mp_range_at(to, size));
    return false;
}

/* Growth is refused unless the range is within one mapping, so it cannot be half done. */
uintptr_t mp_os_remap(mp_range pages, size_t size) {
    if (MP_THREAD_SANITIZER) return 0; /* which does not follow it */
    void *start = mremap((void *)pages.start, mp_length(pages), size, MREMAP_MAYMOVE);
    return start == MAP_FAILED ? 0 : (uintptr_t)start;
}

/* Presence is not enough: reading untouched memory maps a page of zeros that everyone shares. That
 * is why mincore will not do, which systemd's @system-service forbids besides. */
bool mp_os_count_written(mp_range first, size_t step, unsigned count, size_t *written) {
    MP_UNCANCELLABLE;
    uint64_t entries[MP_MOST_WINDOW_PAGES];
    size_t page_size = mp_os_page_size();
    size_t pages = mp_length(first) / page_size;
    int file = open_to_read("/proc/self/pagemap");
    if (file < 0) return false;
    bool was_read = true;
    for (unsigned window = 0; was_read && window < count; window++) {
        off_t offset = (off_t)((first.start + window * step) / page_size * sizeof *entries);
        was_read = pread(file, entries, pages * sizeof *entries, offset) ==
                   (ssize_t)(pages * sizeof *entries);
        for (size_t page = 0; was_read && page < pages; page++)
            *written += (entries[page] & PRESENT_AND_UNSHARED) == PRESENT_AND_UNSHARED ||
                        entries[page] & SWAPPED;
    }
    close(file);
    return was_read;
}

/* ---- Limits ---- */

/* A limit on any ancestor binds too, and a container may see only the topmost of them. */
static size_t limit_along(const char *mount, const char *controller, const char *group,
                          const char *file) {
    size_t limit = SIZE_MAX;
    for (int length = (int)strlen(group); length >= 0; length--) {
        if (group[length] != '/' && group[length] != '\0') continue;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s%.*s/%s", mount, controller, length, group, file);
        limit = mp_min(limit, read_number(path));
    }
    return limit;
}

size_t mp_os_cgroup_limit(const char *membership, const char *mount) {
    char text[4096], *rest;
    size_t limit = SIZE_MAX;
    read_text(membership, text, sizeof text);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *version1 = strstr(line, ":memory:");
        if (version1) {
            const char *group = version1 + strlen(":memory:");
            limit = mp_min(limit, limit_along(mount, "/memory", group, "memory.limit_in_bytes"));
        } else if (strncmp(line, "0::", 3) == 0) {
            limit = mp_min(limit, limit_along(mount, "", line + 3, "memory.max"));
            limit = mp_min(limit, limit_along(mount, "", line + 3, "memory.high"));
        }
    }
    return limit;
}

size_t mp_os_memory_size(void) {
    size_t physical = (size_t)sysconf(_SC_PHYS_PAGES) * mp_os_page_size();
    return mp_min(physical, mp_os_cgroup_limit("/proc/self/cgroup", "/sys/fs/cgroup"));
}

size_t mp_os_address_limit(void) {
    struct rlimit space, data;
    load_settings();
    size_t limit = commit_limit;
    if (getrlimit(RLIMIT_AS, &space) == 0) limit = mp_min(limit, space.rlim_cur);
    if (getrlimit(RLIMIT_DATA, &data) == 0) limit = mp_min(limit, data.rlim_cur);
    return limit;
}

static size_t read_resident_bytes(bool with_files) {
    char text[128];
    size_t resident, shared;
    read_text("/proc/self/statm", text, sizeof text);
    if (sscanf(text, "%*s %zu %zu", &resident, &shared) != 2) return 0;
    return mp_excess(resident, with_files ? 0 : shared) * mp_os_page_size();
}

size_t mp_os_resident_bytes(void) {
    return read_resident_bytes(true);
}

size_t mp_os_anonymous_bytes(void) {
    return read_resident_bytes(false);
}

/* ---- For threads of our own ---- */

/* Sanitizers need their output, and take descriptors to be shared. */
void mp_os_leave_shared_files(void) {
    if (MP_ADDRESS_SANITIZER || MP_THREAD_SANITIZER) return;
    has_own_files = syscall(CLOSE_RANGE_CALL, 0l, (long)~0u, (long)CLOSE_OWN_COPIES) == 0;
    must_open_nothing = !has_own_files;
}

void mp_os_fault_in(mp_range pages) {
    advise(pages, POPULATE_WRITE);
}

/* Memory belongs to the node of the core that first touches it, so there must be only one. */
bool mp_os_has_second_core_nearby(void) {
    cpu_set_t allowed;
    load_settings();
    return has_one_node && sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
           CPU_COUNT(&allowed) > 1;
}

int mp_os_name_thread(const char *name) {
    pthread_setname_np(pthread_self(), name);
    return (int)syscall(SYS_gettid);
}

/* The kernel still counts a thread for a moment after it can be joined. The wait is bounded
 * because ids are reused. */
void mp_os_await_thread_exit(int thread_id) {
    for (int tries = 0;
         tries < 100 && syscall(SYS_tgkill, (long)getpid(), (long)thread_id, 0l) == 0; tries++)
        sleep_microseconds(50);
}

bool mp_os_enable_fence(void) {
    return syscall(SYS_membarrier, FENCE_REGISTER, 0, 0) == 0;
}

void mp_os_fence_all_threads(void) {
    if (syscall(SYS_membarrier, FENCE_THREADS, 0, 0) == 0) return;
    if (mp_os_enable_fence() && syscall(SYS_membarrier, FENCE_THREADS, 0, 0) == 0) return;
    /* A sandbox entered since start-up forbids the call: outwait every store buffer instead. */
    sleep_microseconds(10000);
}

#endif
