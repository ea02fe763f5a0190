/* Preloaded beneath the pool, as MPI libraries and profilers are. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic(void *) kept;

/* It uses malloc wherever it is called from, and so under the pool's lock. */
static void allocate(void) {
    free(atomic_exchange(&kept, malloc(300000)));
}

/* Drops the fifth argument, as UCX up to 1.14.1 does. */
void *mremap(void *from, size_t old_size, size_t size, int flags, ...) {
    return (void *)syscall(SYS_mremap, from, old_size, size, (long)flags, 0x10000000l);
}

int madvise(void *start, size_t size, int advice) {
    if (advice == MADV_DONTNEED && gettid() == getpid()) allocate();
    return (int)syscall(SYS_madvise, start, size, (long)advice);
}

/* Registered before the pool's own handlers, these run with its locks held. */
__attribute__((constructor)) static void start(void) {
    pthread_atfork(allocate, allocate, allocate);
}
