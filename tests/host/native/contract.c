/* Loaded by a Python under `mempool run`: C's contract for malloc, and a stress test of it. */
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%d: not %s\n", __LINE__, #condition), abort()))

enum { LARGE = 1 << 20, THREADS = 4, MAILBOXES = 32 };

static int is_filled(const unsigned char *block, size_t size, unsigned char byte) {
    return !size || (block[0] == byte && !memcmp(block, block + 1, size - 1));
}

static void *filled(void *block, size_t size, int byte) {
    EXPECT(block && malloc_usable_size(block) >= size);
    return memset(block, byte, malloc_usable_size(block));
}

void edges(void) {
    volatile size_t most = SIZE_MAX, odd = 96;
    void *block = filled(malloc(LARGE), LARGE, 7), *other = NULL;
#define FAILS(call) EXPECT((errno = 0, !(call) && errno == ENOMEM))
    for (size_t size = most; size >= (size_t)1 << 46; size >>= 1) {
        FAILS(malloc(size));
        FAILS(calloc(size, 1));
        FAILS(calloc(size, (size_t)1 << 20));
        FAILS(realloc(block, size));
        FAILS(reallocarray(block, size, (size_t)1 << 20));
        EXPECT(posix_memalign(&other, 64, size) == ENOMEM && !other);
    }
    EXPECT(is_filled(block, LARGE, 7));
    EXPECT(posix_memalign(&other, odd, LARGE) == EINVAL &&
           posix_memalign(&other, 4, LARGE) == EINVAL);
    EXPECT(!realloc(block, 0));
    free(NULL);

    errno = EDOM;
    for (size_t alignment = 8; alignment <= 1 << 23; alignment *= 4) {
        EXPECT(posix_memalign(&other, alignment, LARGE + 1) == 0);
        void *blocks[] = {other, memalign(alignment, 70000), aligned_alloc(alignment, 1 << 23)};
        for (int i = 0; i < 3; i++) {
            EXPECT((uintptr_t)blocks[i] % alignment == 0);
            blocks[i] = realloc(filled(blocks[i], 70000, 9), 3 * LARGE);
            EXPECT(is_filled(blocks[i], 70000, 9));
            free(blocks[i]);
        }
    }
    EXPECT(errno == EDOM);
}

/* `block` has `size` bytes of 5, from before the pool came. */
void cross_the_threshold(void *block, size_t size) {
    const size_t sizes[] = {100, 50000, 70000, 140000, 9 * LARGE, 130000, 20000, 3 * LARGE, 10};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; size = sizes[i++]) {
        block = reallocarray(block, sizes[i], 1);
        EXPECT(is_filled(block, size < sizes[i] ? size : sizes[i], 5));
        filled(block, sizes[i], 5);
    }
    free(block);
}

/* A block starts with its size, and the rest is its size's low byte. */
static _Atomic(size_t *) mailboxes[MAILBOXES];
static pthread_key_t key;
static _Thread_local char large_thread_local[100000]; /* which the loader allocates and frees */
static int turns;

static size_t *labelled(size_t *block, size_t size) {
    *(size_t *)filled(block, size, (int)size) = size;
    return block;
}

static int is_whole(const size_t *block, size_t size) {
    return is_filled((const unsigned char *)(block + 1), size - sizeof size, (unsigned char)*block);
}

static void churn(unsigned seed, int count) {
    while (count--) {
        size_t size = 8 + (size_t)rand_r(&seed) % ((size_t)1 << (rand_r(&seed) % 40 ? 18 : 24));
        size_t *block = atomic_exchange(&mailboxes[rand_r(&seed) % MAILBOXES], NULL);
        EXPECT(!block || is_whole(block, *block));
        if (block && rand_r(&seed) % 2) {
            block = realloc(block, size);
            EXPECT(block && is_whole(block, size < *block ? size : *block));
        } else {
            free(block);
            int zeroed = rand_r(&seed) % 2;
            block = zeroed ? calloc(size, 1) : malloc(size);
            EXPECT(!zeroed || is_filled((unsigned char *)block, size, 0));
        }
        free(atomic_exchange(&mailboxes[rand_r(&seed) % MAILBOXES], labelled(block, size)));
        if (rand_r(&seed) % 500 == 0) malloc_trim(0);
    }
}

static void at_thread_exit(void *seed) {
    churn((unsigned)(uintptr_t)seed, 20);
}
static void around_fork(void) {
    free(filled(malloc(LARGE), LARGE, 1));
}

static void *work(void *seed) {
    pthread_setspecific(key, seed);
    memset(large_thread_local, 1, sizeof large_thread_local);
    churn((unsigned)(uintptr_t)seed, turns);
    return NULL;
}

void stress(int waves, int turns_each) {
    turns = turns_each;
    malloc_trim(
        0); /* Beneath another allocator this starts glibc's, which crashes if two threads do. */
    EXPECT(!pthread_key_create(&key, at_thread_exit) &&
           !pthread_atfork(around_fork, around_fork, around_fork));
    for (uintptr_t wave = 0; wave < (uintptr_t)waves; wave++) {
        pthread_t threads[THREADS];
        for (uintptr_t i = 0; i < THREADS; i++)
            EXPECT(!pthread_create(&threads[i], NULL, work, (void *)(1 + wave * THREADS + i)));
        for (int forks = 0, status; forks < 3; forks++) {
            if (!fork()) {
                churn(7, 100);
                _exit(0);
            }
            EXPECT(wait(&status) > 0 && status == 0);
        }
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
    }
}

/* What a library bound to the C library's own `free` might do. */
void copy_and_free(const char *text) {
    free(strdup(text));
}
