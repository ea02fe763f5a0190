/* Huge pages of 32 or 512 MiB go only where NumPy would put them. Linked with large_pages.c. */
#include <unistd.h>

#include "large_pages.h"
#include "testing.h"

int main(void) {
    mp_pool *pool = new_pool();
    size_t huge = mp_os_huge_page_size();
    void *dense[24];
    for (int i = 0; i < 24; i++)
        dense[i] = memset(mp_alloc(pool, MP_MIB), 1, MP_MIB);
    EXPECT(bytes_advised_huge == 0);

    void *native = mp_native_alloc(pool, 2 * huge + MP_MIB, 1, false, NULL);
    memset(native, 1, 8 * MP_MIB);
    usleep(50000); /* for the thread that follows writers */
    EXPECT(bytes_advised_huge == 0);
    void *array = mp_alloc(pool, 2 * huge + MP_MIB);
    EXPECT(array && bytes_advised_huge >= huge && bytes_advised_huge <= 2 * huge);

    mp_free(pool, array);
    mp_native_free(pool, native);
    for (int i = 0; i < 24; i++)
        mp_free(pool, dense[i]);
    finish(pool);
}
