/* Keeps glibc's heap as it would have been, had it served the blocks that the pool did. With
 * another C library these do nothing. */
#ifndef MP_LIBC_HEAP_H
#define MP_LIBC_HEAP_H

#include <stdbool.h>
#include <stddef.h>

/* glibc raises its thresholds for mapping and trimming as it sees large blocks freed. This shows it
 * one that the pool took from it. */
void mp_os_show_malloc(size_t size);

/* Blocks taken from malloc, whose pages were then discarded. All zeros is none. */
typedef struct {
    void *first;    /* each begins with the next one's address */
    bool is_recent; /* set as one is added */
    size_t count;
    size_t steps;  /* down from the largest size */
    size_t misses; /* how many in a row had no pages to discard */
} mp_placeholders;

/* A new block would have reused malloc's free memory, so about `bytes` of that go back to the
 * system. malloc_trim would stall the program for as long as it takes to return all of it; this
 * stops within a few milliseconds, and returns what is still to do. */
size_t mp_placeholders_add(mp_placeholders *held, size_t bytes);
void mp_placeholders_drop(mp_placeholders *held);

#endif
