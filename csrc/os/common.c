/* What is the same on every POSIX system. */
#include "os/common.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "os/sanitizer.h"

size_t mp_os_page_size(void) {
    return (size_t)getpagesize();
}

uintptr_t mp_os_reserve(size_t size, size_t alignment) {
    uintptr_t mapped = mp_os_mmap(0, size + alignment, PROT_NONE, MAP_NORESERVE);
    if (!mapped) return 0;
    uintptr_t start = mp_round_up(mapped, alignment);
    if (mapped < start) mp_os_unmap((mp_range){mapped, start});
    mp_os_unmap((mp_range){start + size, mapped + size + alignment});
    return start;
}

bool mp_os_commit(mp_range pages) {
    return mprotect((void *)pages.start, mp_length(pages), PROT_READ | PROT_WRITE) == 0;
}

void *mp_os_map(size_t size, size_t alignment) {
    mp_range pages = mp_range_at(mp_os_reserve(size, alignment), size);
    if (!pages.start) return NULL;
    mp_os_advise_huge(pages, false);
    if (mp_os_commit(pages)) return (void *)pages.start;
    mp_os_unmap(pages);
    return NULL;
}

void mp_os_clear(mp_range pages) {
    mp_unpoison(pages.start, mp_length(pages));
    memset((void *)pages.start, 0, mp_length(pages));
}

bool mp_os_would_grant(size_t size) {
    uintptr_t start = mp_os_mmap(0, size, PROT_READ | PROT_WRITE, 0);
    return start && mp_os_unmap(mp_range_at(start, size));
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

#ifdef __APPLE__
int64_t mp_os_now_ns(void) {
    return read_clock(CLOCK_UPTIME_RAW);
}
#else
int64_t mp_os_now_ns(void) {
    return read_clock(CLOCK_MONOTONIC);
}
#endif

int64_t mp_os_thread_time_ns(void) {
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

void mp_os_yield(void) {
    sched_yield();
}
