/* Fails each system call and each allocation of a record in turn: first that one alone, then
 * everything from it on. The linker routes the calls here. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/state.h"
#include "host/wakeup.h"
#include "testing.h"

/* Per thread, so that the janitor's calls do not shift the count. */
static _Thread_local long calls, first_failure, last_failure;
static atomic_long half_done_moves;

static bool fails(void) {
    calls++;
    if (!first_failure || calls < first_failure || calls > last_failure) return false;
    errno = ENOMEM;
    return true;
}

#define FAILABLE(type, name, parameters, arguments, failure) \
    type __real_##name parameters;                           \
    type __wrap_##name parameters {                          \
        return fails() ? failure : __real_##name arguments;  \
    }

FAILABLE(void *, malloc, (size_t size), (size), NULL)
FAILABLE(void *, calloc, (size_t count, size_t size), (count, size), NULL)
FAILABLE(void *, realloc, (void *block, size_t size), (block, size), NULL)
FAILABLE(void *, aligned_alloc, (size_t unit, size_t size), (unit, size), NULL)
FAILABLE(int, madvise, (void *at, size_t size, int advice), (at, size, advice), -1)
FAILABLE(int, mprotect, (void *at, size_t size, int protection), (at, size, protection), -1)
FAILABLE(void *, mmap, (void *at, size_t size, int protection, int flags, int file, off_t offset),
         (at, size, protection, flags, file, offset), MAP_FAILED)
FAILABLE(int, munmap, (void *at, size_t size), (at, size), -1)
FAILABLE(void *, mremap, (void *from, size_t old, size_t size, int flags, void *to),
         (from, old, size, flags, to), MAP_FAILED)
FAILABLE(int, pthread_create,
         (pthread_t * thread, const pthread_attr_t *options, void *(*body)(void *), void *argument),
         (thread, options, body, argument), EAGAIN)

long __real_syscall(long number, long a, long b, long c, long d, long e, long f);

/* A move fails half done, as since Linux 6.17 it can, and leaves a hole where the rest should go.
 */
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number != SYS_mremap || !fails()) return __real_syscall(number, a, b, c, d, e, f);
    if (b == c && first_failure == last_failure) {
        __real_syscall(number, a, b / 2, c / 2, d, e, f);
        __real_syscall(SYS_munmap, e + b / 2, b / 4, 0, 0, 0, 0);
        half_done_moves++;
    }
    errno = EFAULT;
    return -1;
}

typedef struct {
    char *address;
    size_t size;
} block;

/* One mark in each granule and a half is enough to see a lost or misplaced move. */
enum { MARK_SPACING = 3 << 19 };

static void mark(block *made) {
    for (size_t at = 0; at < made->size; at += 4096)
        made->address[at] = (char)(1 + at / MARK_SPACING);
}

static void verify(const block *made, size_t size, bool zeros) {
    for (size_t at = 0; at < size; at += MARK_SPACING / 3)
        EXPECT(made->address[at] == (zeros ? 0 : (char)(1 + at / MARK_SPACING)));
}

static void make(mp_pool *pool, block *made, size_t size) {
    *made = (block){mp_alloc_zeroed(pool, size), size};
    if (!made->address) return;
    verify(made, size, true);
    mark(made);
}

static void resize(mp_pool *pool, block *made, size_t size) {
    if (!made->address) return;
    void *address = made->address;
    bool resized = mp_resize(pool, &address, size) == MP_OK;
    made->address = address;
    verify(made, mp_min(size, made->size), false);
    if (resized) made->size = size;
    mark(made);
}

static void drop(mp_pool *pool, block *made) {
    if (!made->address) return;
    verify(made, made->size, false);
    EXPECT(mp_free(pool, made->address) == MP_OK);
}

/* Reaches slabs, the thread's cache, huge pages, both ways to grow, and trimming. */
static void mixed_blocks(mp_pool *pool) {
    block small, large, obstacle, larger;
    for (int i = 0; i < 140; i++) {
        make(pool, &small, 100);
        drop(pool, &small);
    }
    make(pool, &small, 3000);
    make(pool, &large, 7 * MP_MIB);
    resize(pool, &large, 9 * MP_MIB);
    make(pool, &obstacle, 3 * MP_MIB);
    resize(pool, &large, 12 * MP_MIB);
    resize(pool, &small, 30000);
    resize(pool, &obstacle, MP_MIB);
    drop(pool, &large);
    make(pool, &larger, 300 * MP_KIB);
    drop(pool, &larger);
    mp_pool_trim(pool);
    drop(pool, &obstacle);
    drop(pool, &small);
}

/* Reaches audits, moves, and the start of the janitor. */
static void warm_pages(mp_pool *pool) {
    block spacer, larger;
    mp_wakeup_suspend(); /* stops the thread of the last attempt */
    mp_wakeup_resume();
    make(pool, &larger, 9 * MP_MIB);
    make(pool, &spacer, 100);
    drop(pool, &larger);
    make(pool, &larger, 15 * MP_MIB);
    drop(pool, &larger);
    drop(pool, &spacer);
}

/* Reaches the system's allocator, which serves a site that left its first block bare. */
static void loose_blocks(mp_pool *pool) {
    block loose;
    void *bare = mp_alloc(pool, 9 * MP_MIB);
    if (bare) mp_free(pool, bare);
    make(pool, &loose, 9 * MP_MIB);
    resize(pool, &loose, 11 * MP_MIB);
    resize(pool, &loose, 2000);
    drop(pool, &loose);
}

static void (*scenario)(mp_pool *);

static void *attempt(void *window) {
    first_failure = ((long *)window)[0];
    last_failure = ((long *)window)[1];
    mp_pool *pool = mp_pool_create(mp_host_backend());
    if (pool) scenario(pool);
    bool reached = calls >= first_failure;
    first_failure = 0;
    if (!pool) return (void *)reached;
    mp_pool_trim(pool);
    mp_lock(pool);
    EXPECT(pool->heap.space.reserved == 0);
    mp_unlock(pool);
    finish(pool);
    return (void *)reached;
}

static void fail_each_call_of(void (*chosen)(mp_pool *)) {
    scenario = chosen;
    for (int lasting = 0; lasting < 2; lasting++) {
        long call = 0;
        for (void *reached = &call; reached;) {
            pthread_t thread; /* a new one each time, which has no cache yet */
            call++;
            long window[2] = {call, lasting ? 1L << 40 : call};
            EXPECT(!pthread_create(&thread, NULL, attempt, window));
            pthread_join(thread, &reached);
        }
        EXPECT(call > 15);
    }
}

int main(void) {
    fail_each_call_of(mixed_blocks);
    fail_each_call_of(warm_pages);
    fail_each_call_of(loose_blocks);
    EXPECT(half_done_moves || !MP_OS_LINUX);
}
