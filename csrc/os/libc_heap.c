#include "os/libc_heap.h"

#define FIRST_THRESHOLD (128 * MP_KIB)

atomic_size_t mp_libc_threshold = FIRST_THRESHOLD;

#ifdef __GLIBC__

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define MOST_THRESHOLD (32 * MP_MIB)
#define LEAST_TUNED_THRESHOLD (64 * MP_KIB) /* that anybody is known to choose */

/* Not `malloc`, which may be ours. */
extern void *__libc_malloc(size_t size);
extern void __libc_free(void *block);

static atomic_bool is_fixed;
static atomic_size_t size_to_show;

void mp_libc_fix_threshold(void) {
    is_fixed = true;
    mp_libc_threshold = LEAST_TUNED_THRESHOLD;
}

void mp_libc_initialize(void) {
    const char *tunables = getenv("GLIBC_TUNABLES");
    if (getenv("MALLOC_MMAP_THRESHOLD_") || getenv("MALLOC_TRIM_THRESHOLD_") ||
        getenv("MALLOC_TOP_PAD_") || (tunables && strstr(tunables, "glibc.malloc.")))
        mp_libc_fix_threshold();
    /* Beneath another allocator, glibc's has yet to start, and two threads must not start it. */
    __libc_free(__libc_malloc(1));
}

bool mp_libc_follow_free(size_t size) {
    size_t threshold = mp_libc_threshold;
    /* The exchange fails if the threshold has been fixed since. */
    return size >= threshold && size < MOST_THRESHOLD && !is_fixed &&
           atomic_compare_exchange_strong(&mp_libc_threshold, &threshold,
                                          mp_round_up(size + 1, 64));
}

void mp_libc_note_free(size_t size) {
    if (mp_libc_follow_free(size)) size_to_show = size;
}

void mp_libc_catch_up(void) {
    if (!atomic_load_explicit(&size_to_show, memory_order_relaxed)) return;
    __libc_free(__libc_malloc(atomic_exchange(&size_to_show, 0)));
}

void mp_libc_trim(void) {
    malloc_trim(0);
}

#else

void mp_libc_initialize(void) {}
bool mp_libc_follow_free(size_t size) {
    return false;
}

void mp_libc_note_free(size_t size) {}
void mp_libc_catch_up(void) {}
void mp_libc_fix_threshold(void) {}
void mp_libc_trim(void) {}

#endif
