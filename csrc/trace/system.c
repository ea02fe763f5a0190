#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "trace/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "os/common.h"
#include "os/os.h"

static uint64_t read_clock(clockid_t clock) {
    struct timespec now;
    if (clock_gettime(clock, &now) != 0) return 0;
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t mp_process_cpu_ns(void) {
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

uint64_t mp_own_cpu_ns(void) {
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

#if MP_OS_LINUX

#include <sys/uio.h>

enum { GLANCES = 8, WINDOWS = 128, WINDOW_PAGES = 16, MOST_PAGES = 512 };
/* In an entry of /proc/self/pagemap. The page of zeros is shared. */
#define PRESENT_AND_UNSHARED (1ull << 63 | 1ull << 56)

bool mp_peek(void *to, const void *from, size_t size) {
    struct iovec local = {to, size};
    struct iovec remote = {(void *)from, size};
    return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == (ssize_t)size;
}

/* The text is empty if the file cannot be read. */
static const char *read_text(const char *path, char *text, size_t capacity) {
    MP_UNCANCELLABLE;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, capacity - 1);
    if (file >= 0) close(file);
    text[length > 0 ? length : 0] = 0;
    return text;
}

size_t mp_read_resident(void) {
    char text[128];
    size_t pages = 0;
    sscanf(read_text("/proc/self/statm", text, sizeof text), "%*s %zu", &pages);
    return pages * mp_os_page_size();
}

static int page_map = -1;

/* Pages that cannot be read count as written. */
static size_t count_written(size_t first, size_t count) {
    uint64_t entries[MOST_PAGES];
    ssize_t length = (ssize_t)(count * sizeof *entries);
    if (pread(page_map, entries, (size_t)length, (off_t)(first * sizeof *entries)) != length)
        return count;
    size_t written = 0;
    for (size_t at = 0; at < count; at++)
        written += (entries[at] & PRESENT_AND_UNSHARED) == PRESENT_AND_UNSHARED;
    return written;
}

/* Of `windows` runs of pages, spread evenly from the first page to the last. */
static double written_share(size_t first, size_t pages, size_t windows, size_t width) {
    size_t written = 0;
    for (size_t at = 0; at < windows; at++)
        written += count_written(first + (pages - width) * at / (windows - 1), width);
    return (double)written / (double)(windows * width);
}

size_t mp_probe_written(uintptr_t address, size_t size) {
    if (page_map < 0) page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    size_t page = mp_os_page_size();
    size_t first = address / page;
    size_t pages = (address + size - 1) / page + 1 - first;
    double share;
    if (pages <= MOST_PAGES) {
        share = (double)count_written(first, pages) / (double)pages;
    } else {
        share = written_share(first, pages, GLANCES, 1);
        size_t windows = mp_min(pages / WINDOW_PAGES, WINDOWS);
        if (share < 1) share = written_share(first, pages, windows, WINDOW_PAGES);
    }
    return (size_t)(share * (double)size);
}

void mp_end_probes(void) {
    if (page_map >= 0) close(page_map);
    page_map = -1;
}

/* This is how the kernel numbers a thread's clock. pthread_getcpuclockid would read the thread's
 * own record, which may have been freed. */
uint64_t mp_thread_cpu_ns(unsigned long thread) {
    return thread ? read_clock((clockid_t)(~thread << 3 | 6)) : 0;
}

mp_thread_status mp_read_thread_status(unsigned long thread) {
    char path[64];
    char text[256];
    char state = 0;
    size_t minor = 0;
    snprintf(path, sizeof path, "/proc/self/task/%lu/stat", thread);
    const char *name_end = strrchr(read_text(path, text, sizeof text), ')');
    if (name_end) sscanf(name_end, ") %c %*s %*s %*s %*s %*s %*s %zu", &state, &minor);
    return (mp_thread_status){minor, state == 'R' || state == 'D'};
}

#else

#ifdef __APPLE__
#include <mach/mach.h>

bool mp_peek(void *to, const void *from, size_t size) {
    vm_size_t copied = 0;
    kern_return_t result =
        vm_read_overwrite(mach_task_self(), (vm_address_t)from, size, (vm_address_t)to, &copied);
    return result == KERN_SUCCESS && copied == size;
}
#else
bool mp_peek(void *to, const void *from, size_t size) {
    return false;
}
#endif

size_t mp_read_resident(void) {
    return mp_os_resident_bytes();
}

size_t mp_probe_written(uintptr_t address, size_t size) {
    return size;
}

void mp_end_probes(void) {}

uint64_t mp_thread_cpu_ns(unsigned long thread) {
    return 0;
}

mp_thread_status mp_read_thread_status(unsigned long thread) {
    return (mp_thread_status){0};
}

#endif
