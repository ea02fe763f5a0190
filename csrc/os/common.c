/* What is the same on every POSIX system. */
#include "os/common.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "os/bytes.h"
#include "os/sanitizer.h"

enum { WINDOWS = 16, WINDOW_PAGES = 64 }; /* by which a large range is sampled */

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

/* Each spot lies elsewhere in its window, so as not to fall in with a stride of the program's. */
static size_t estimate_from_contents(mp_range bytes) {
    size_t step = mp_length(bytes) / WINDOWS;
    size_t width = mp_min(step, 512);
    size_t written = 0;
    mp_unpoison(bytes.start, mp_length(bytes));
    for (size_t window = 0; window < WINDOWS; window++) {
        uintptr_t spot = bytes.start + window * step + (step - width) / 61 * (window * 37 % 61);
        written += !mp_is_filled_with((void *)spot, width, 0);
    }
    mp_poison(bytes.start, mp_length(bytes));
    return mp_length(bytes) * written / WINDOWS;
}

size_t mp_os_written_bytes(mp_range bytes, bool is_dead) {
    size_t page_size = mp_os_page_size();
    size_t written = 0;
    mp_range pages = mp_outer(bytes, page_size);
    size_t page_count = mp_length(pages) / page_size;
    size_t window = page_count;
    size_t step = 0;
    unsigned windows = 1;
    if (page_count > MP_MOST_WINDOW_PAGES) {
        windows = WINDOWS;
        window = mp_min(page_count / WINDOWS, WINDOW_PAGES);
        step = page_count / WINDOWS;
    }
    /* Each window lies in the middle of the pages that it speaks for. */
    uintptr_t start = pages.start + mp_excess(step, window) / 2 * page_size;
    if (mp_os_count_written(mp_range_at(start, window * page_size), step * page_size, windows,
                            &written))
        return mp_length(bytes) * written / (window * windows);
    return is_dead ? estimate_from_contents(bytes) : 0;
}

size_t mp_os_process_faults(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (size_t)usage.ru_minflt : 0;
}

void mp_os_abort(const char *message) {
    (void)!write(STDERR_FILENO, message, strlen(message));
    abort();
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

void mp_os_yield(void) {
    sched_yield();
}
