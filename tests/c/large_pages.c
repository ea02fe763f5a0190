/* Stands in for an ARM kernel with pages of PAGE_KIB, 16 or 64, and so huge pages of 32 or 512 MiB.
 * The linker routes the calls here. Such a kernel would refuse or round a range that is not whole
 * pages, so any stops the test. */
#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "large_pages.h"
#include "testing.h"

atomic_size_t bytes_advised_huge;

int __wrap_getpagesize(void) {
    EXPECT(getenv("PAGE_KIB"));
    return atoi(getenv("PAGE_KIB")) * 1024;
}

/* What one page of 8-byte entries maps. */
size_t __wrap_mp_os_huge_page_size(void) {
    return mp_os_page_size() / 8 * mp_os_page_size();
}

/* The real kernel's table is of its own, smaller pages. */
bool __wrap_mp_os_count_written(mp_range first, size_t step, unsigned count, size_t *written) {
    return false;
}

static void expect_whole(const void *start, size_t size, size_t unit) {
    EXPECT((uintptr_t)start % unit == 0 && size % unit == 0);
}

void *__real_mmap(void *start, size_t size, int protection, int flags, int file, off_t offset);
int __real_munmap(void *start, size_t size);
int __real_mprotect(void *start, size_t size, int protection);
int __real_madvise(void *start, size_t size, int advice);
bool __real_mp_os_move(uintptr_t to, mp_range from);

void *__wrap_mmap(void *start, size_t size, int protection, int flags, int file, off_t offset) {
    size_t page_size = mp_os_page_size();
    size = mp_round_up(size, page_size);
    expect_whole(start, size, page_size);
    if (start) return __real_mmap(start, size, protection, flags, file, offset);
    char *mapped = __real_mmap(NULL, size + page_size, protection, flags, file, offset);
    if (mapped == MAP_FAILED) return mapped;
    size_t skipped = -(uintptr_t)mapped % page_size;
    if (skipped) __real_munmap(mapped, skipped);
    __real_munmap(mapped + skipped + size, page_size - skipped);
    return mapped + skipped;
}

int __wrap_munmap(void *start, size_t size) {
    expect_whole(start, size, mp_os_page_size());
    return __real_munmap(start, size);
}

int __wrap_mprotect(void *start, size_t size, int protection) {
    expect_whole(start, size, mp_os_page_size());
    return __real_mprotect(start, size, protection);
}

int __wrap_madvise(void *start, size_t size, int advice) {
    expect_whole(start, size, advice == MADV_HUGEPAGE ? mp_os_huge_page_size() : mp_os_page_size());
    if (advice == MADV_HUGEPAGE) bytes_advised_huge += size;
    return __real_madvise(start, size, advice);
}

bool __wrap_mp_os_move(uintptr_t to, mp_range from) {
    expect_whole((void *)(to | from.start), mp_length(from), mp_os_page_size());
    return __real_mp_os_move(to, from);
}

/* The real kernel would choose an address that is no multiple of our pages. */
void *__wrap_mremap(void *start, size_t old_size, size_t size, int flags) {
    expect_whole(start, old_size | size, mp_os_page_size());
    errno = ENOMEM;
    return MAP_FAILED;
}
