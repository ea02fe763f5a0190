/* Deliberately wrong: AddressSanitizer must stop it. misuse (stale | overrun) SIZE */
#include "testing.h"

int main(int argc, char **argv) {
    EXPECT(argc == 3);
    size_t size = strtoull(argv[2], NULL, 10);
    mp_pool *pool = new_pool();
    for (int turn = 0; turn < 300; turn++)
        mp_free(pool, memset(mp_alloc(pool, size), 1, size));
    volatile char *block = mp_alloc(pool, size);
    if (strcmp(argv[1], "stale") == 0)
        mp_free(pool, (void *)block);
    else
        block += size;
    *block = 1;
}
