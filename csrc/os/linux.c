#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "os/bytes.h"
#include "os/sizes.h"

/* Kernel constants that older headers lack. */
enum {
    REMAP_KEEP_SOURCE = 4,
    POPULATE_WRITE = 23,
    MAP_IF_UNMAPPED = 0x100000,
    FENCE_THREADS = 1 << 3,
    FENCE_REGISTER = 1 << 4,
    OVERCOMMIT_STRICT = 2,
    CLOSE_RANGE_CALL = 436,
    CLOSE_OWN_COPIES = 1 << 1,
};
#define PRESENT_AND_UNSHARED (1ull << 63 | 1ull << 56)

static void *map(uintptr_t start, size_t size, int flags) {
    return mmap((void *)start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags,
                -1, 0);
}

static void sleep_microseconds(long count) {
    struct timespec left = {0, count * 1000};
    while (nanosleep(&left, &left) != 0) {
    }
}

/* Reads a short file as a string, which is empty if the file cannot be read. */
static const char *read_text(const char *path, char *text, size_t capacity) {
    ssize_t length = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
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

size_t mp_os_page_size(void) { return (size_t)getpagesize(); }

uintptr_t mp_os_map(size_t size, size_t alignment) {
    size_t slack = alignment - mp_os_page_size();
    void *mapped = map(0, size + slack, MAP_NORESERVE);
    if (mapped == MAP_FAILED) return 0;
    uintptr_t start = mp_round_up((uintptr_t)mapped, alignment);
    size_t head = start - (uintptr_t)mapped;
    if (head) munmap(mapped, head);
    if (head < slack) munmap((void *)(start + size), slack - head);
    return start;
}

bool mp_os_unmap(uintptr_t start, size_t size) { return munmap((void *)start, size) == 0; }

bool mp_os_discard(uintptr_t start, size_t size) {
    if (madvise((void *)start, size, MADV_DONTNEED) == 0) return true;
    /* The last owner may have left pages locked, as it could with malloc's. */
    return syscall(SYS_munlock, start, size) == 0 && madvise((void *)start, size, MADV_DONTNEED) == 0;
}

/* A call that overwrites a mapping can fail after it has removed the old one. Callers avoid the
 * known causes. Should the hole appear all the same, and not be filled, then whatever is mapped
 * there next would share its memory with an array: stopping is the lesser harm. */
static void refill_hole(uintptr_t start, size_t size) {
    bool is_hole = syscall(SYS_msync, start, size, MS_ASYNC) != 0 && errno == ENOMEM;
    if (is_hole && map(start, size, MAP_NORESERVE | MAP_IF_UNMAPPED) != (void *)start) abort();
}

bool mp_os_replace(uintptr_t start, size_t size) {
    if (map(start, size, MAP_NORESERVE | MAP_FIXED) != MAP_FAILED) return true;
    refill_hole(start, size);
    return mp_os_discard(start, size);
}

bool mp_os_move(uintptr_t to, uintptr_t from, size_t size) {
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED | REMAP_KEEP_SOURCE;
    if (mremap((void *)from, size, size, flags, (void *)to) != MAP_FAILED) return true;
    refill_hole(to, size);
    return false;
}

void mp_os_advise_huge(uintptr_t start, size_t size, bool huge) {
    madvise((void *)start, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void mp_os_fault_in(uintptr_t start, size_t size) { madvise((void *)start, size, POPULATE_WRITE); }

bool mp_os_is_resident(uintptr_t page) {
    unsigned char state;
    return mincore((void *)page, 1, &state) != 0 || (state & 1);
}

bool mp_os_survey(uintptr_t start, size_t pages, unsigned char *resident) {
    return mincore((void *)start, pages * mp_os_page_size(), resident) == 0;
}

/* Residency is not enough: reading untouched memory maps a page of zeros that everyone shares. */
bool mp_os_is_all_written(uintptr_t start, size_t size) {
    uint64_t entries[size / mp_os_page_size()], all = PRESENT_AND_UNSHARED;
    int file = mp_os_is_resident(start) ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return false;
    off_t offset = (off_t)(start / mp_os_page_size() * sizeof *entries);
    bool was_read = pread(file, entries, sizeof entries, offset) == (ssize_t)sizeof entries;
    close(file);
    for (size_t page = 0; was_read && page < sizeof entries / sizeof *entries; page++)
        all &= entries[page];
    return was_read && all == PRESENT_AND_UNSHARED;
}

bool mp_os_holds_data(uintptr_t page) {
    unsigned char bytes[4096];
    struct iovec local = {bytes, sizeof bytes}, remote = {(void *)page, sizeof bytes};
    return syscall(SYS_process_vm_readv, getpid(), &local, 1ul, &remote, 1ul, 0ul) == sizeof bytes &&
           !mp_is_filled_with(bytes, sizeof bytes, 0);
}

bool mp_os_would_grant(size_t size) {
    void *mapped = map(0, size, 0);
    return mapped != MAP_FAILED && munmap(mapped, size) == 0;
}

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
    size_t limit = SIZE_MAX;
    if (getrlimit(RLIMIT_AS, &space) == 0) limit = mp_min(limit, space.rlim_cur);
    if (getrlimit(RLIMIT_DATA, &data) == 0) limit = mp_min(limit, data.rlim_cur);
    static atomic_size_t commit_limit; /* 0 until read */
    if (!commit_limit) {
        bool strict = read_number("/proc/sys/vm/overcommit_memory") == OVERCOMMIT_STRICT;
        commit_limit = strict ? mp_os_memory_size() : SIZE_MAX;
    }
    return mp_min(limit, commit_limit);
}

size_t mp_os_resident_bytes(void) {
    char text[128];
    size_t resident, shared;
    read_text("/proc/self/statm", text, sizeof text);
    if (sscanf(text, "%*s %zu %zu", &resident, &shared) != 2) return 0;
    return mp_excess(resident, shared) * mp_os_page_size();
}

bool mp_os_enable_fence(void) { return syscall(SYS_membarrier, FENCE_REGISTER, 0, 0) == 0; }

void mp_os_fence_all_threads(void) {
    if (syscall(SYS_membarrier, FENCE_THREADS, 0, 0) == 0) return;
    if (mp_os_enable_fence() && syscall(SYS_membarrier, FENCE_THREADS, 0, 0) == 0) return;
    /* A sandbox entered since start-up forbids the call: outwait every store buffer instead. */
    sleep_microseconds(10000);
}

/* Memory belongs to the node of the core that first touches it, so there must be only one. */
bool mp_os_has_second_core_nearby(void) {
    static atomic_int nodes; /* 0 until read, and 2 for any more than one */
    char text[32];
    if (!nodes)
        nodes = strpbrk(read_text("/sys/devices/system/node/online", text, sizeof text), ",-") ? 2 : 1;
    cpu_set_t allowed;
    return nodes == 1 && sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) > 1;
}

int64_t mp_os_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* Sanitizers need their output, and take descriptors to be shared. */
void mp_os_leave_shared_files(void) {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    syscall(CLOSE_RANGE_CALL, 0u, ~0u, CLOSE_OWN_COPIES);
#endif
}

int mp_os_thread_id(void) { return (int)syscall(SYS_gettid); }

/* The kernel still counts a thread for a moment after it can be joined. The wait is bounded
 * because ids are reused. */
void mp_os_await_thread_exit(int thread_id) {
    for (int tries = 0; tries < 1000 && syscall(SYS_tgkill, getpid(), thread_id, 0) == 0; tries++)
        sleep_microseconds(50);
}

void mp_os_yield(void) { sched_yield(); }

#ifdef __GLIBC__
static atomic_bool malloc_is_tuned;

/* glibc raises these thresholds, up to the values below, as it sees large blocks freed. With
 * the arrays gone to the pool it would not, and the workspaces of FFTs, LAPACK and hash tables
 * would be mapped afresh on every call. The user's own settings win. */
void mp_os_tune_malloc(void) {
    const char *tunables = getenv("GLIBC_TUNABLES");
    if ((tunables && strstr(tunables, "glibc.malloc.")) || getenv("MALLOC_TRIM_THRESHOLD_") ||
        getenv("MALLOC_MMAP_THRESHOLD_") || getenv("MALLOC_TOP_PAD_") || getenv("MALLOC_MMAP_MAX_"))
        return;
    mallopt(M_MMAP_THRESHOLD, 32 * MP_MIB);
    mallopt(M_TRIM_THRESHOLD, 64 * MP_MIB);
    malloc_is_tuned = true;
}

void mp_os_trim_malloc(void) {
    if (malloc_is_tuned) malloc_trim(0);
}
#else
void mp_os_tune_malloc(void) {}
void mp_os_trim_malloc(void) {}
#endif
