/* Gives back the free memory at the top of glibc's per-thread heaps, which malloc_trim leaves.
 *
 * No call names another thread's arena. But realloc works in the arena of the block that it is
 * given. So each busy thread leaves a few small blocks as handles, through which another thread can
 * borrow the top of the heap, and discard its pages. With other allocators these do nothing. */
#ifndef MP_LIBC_ARENAS_H
#define MP_LIBC_ARENAS_H

/* Both call malloc, which must not be served by a pool meanwhile. */
void mp_libc_leave_handles(void);
/* Call it after malloc_trim, which merges free blocks into the tops. One thread at a time. */
void mp_libc_trim_tops(void);

#endif
