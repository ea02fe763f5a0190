/* An allocator with a way to free a block that does not go through `free`, as jemalloc has. */
#include <stddef.h>

extern void *__libc_malloc(size_t size);
extern void __libc_free(void *block);

void *malloc(size_t size) {
    return __libc_malloc(size);
}

void SIDE_DOOR(void *block) {
    __libc_free(block);
}
