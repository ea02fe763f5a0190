#include "os/libc_heap.h"

#include <sys/mman.h>

#include "os/os.h"

#ifdef __GLIBC__

#define STINT_NS 4000000L

/* Each miss makes the next placeholder a step smaller, so that a gap of any size is mostly filled
 * by one. From 128 KiB, malloc might map it. */
#define LARGEST (120 * MP_KIB)
#define STEP (8 * MP_KIB)

enum {
    SIZES = 14,
    RESTART_AFTER = 256, /* larger gaps may have opened meanwhile */
    MOST_MISSES =
        32, /* and more in a long run, since free memory may be resident only here and there */
    MOST_HELD = 16384, /* which are freed in a few milliseconds */
};

/* Not `malloc`, which may be ours. */
extern void *__libc_malloc(size_t size);
extern void __libc_free(void *block);

void mp_os_show_malloc(size_t size) {
    __libc_free(__libc_malloc(size));
}

/* Returns whether malloc came up with resident memory. */
static bool add_one(mp_placeholders *held, size_t size) {
    char *block = __libc_malloc(size);
    if (!block) return false;
    *(void **)block = held->first;
    held->first = block;
    held->count++;
    held->is_recent = true;
    mp_range pages = mp_inner((mp_range){(uintptr_t)block + sizeof block, (uintptr_t)block + size},
                              mp_os_page_size());
    if (!mp_length(pages)) return false;
    size_t faults = mp_os_thread_faults();
    *(volatile char *)(pages.end - 1) = 0;
    bool was_resident = faults == mp_os_thread_faults();
    return madvise((void *)pages.start, mp_length(pages), MADV_DONTNEED) == 0 && was_resident;
}

size_t mp_placeholders_add(mp_placeholders *held, size_t bytes) {
    for (int64_t end = mp_os_now_ns() + STINT_NS; bytes && mp_os_now_ns() < end;) {
        if (held->count % RESTART_AFTER == RESTART_AFTER - 1) held->steps = 0;
        size_t size = LARGEST - held->steps % SIZES * STEP;
        bool is_hit = add_one(held, size);
        bytes = mp_excess(bytes, is_hit * size);
        held->steps += !is_hit;
        held->misses = is_hit ? 0 : held->misses + 1;
        if (held->misses > MOST_MISSES + held->count / 16 || held->count == MOST_HELD) {
            mp_placeholders_drop(held); /* They are held only so that malloc offers other memory. */
            return 0;
        }
    }
    return bytes;
}

void mp_placeholders_drop(mp_placeholders *held) {
    for (void *block = held->first, *next; block; block = next) {
        next = *(void **)block;
        __libc_free(block);
    }
    held->first = NULL;
    held->count = 0;
}

#else
void mp_os_show_malloc(size_t size) {}
size_t mp_placeholders_add(mp_placeholders *held, size_t bytes) {
    return 0;
}
void mp_placeholders_drop(mp_placeholders *held) {}
#endif
