#include "replay/pages.h"

#include "os/bytes.h"
#include "os/os.h"

/* Below this, a look at one spot spares most blocks the system calls. */
#define SMALLEST_ALWAYS_SAMPLED (128 * MP_KIB)
/* Less is not worth a system call, nor the faults if it is used again. */
#define SMALLEST_SHED (256 * MP_KIB)

enum { SAMPLES = 8, SPOT = 512 };

bool mp_has_unwritten_pages(const void *block, size_t size, bool began_as_zeros) {
    if (size < MP_SMALLEST_SPARSE) return false;
    if (size < SMALLEST_ALWAYS_SAMPLED &&
        !mp_is_filled_with((const char *)block + size / 16 * 9, SPOT, 0))
        return false;
    uintptr_t places[SAMPLES];
    char spots[SAMPLES][SPOT] = {0};
    /* Each lies elsewhere in its eighth, so as not to fall in with a stride of the program's. */
    for (size_t i = 0; i < SAMPLES; i++)
        places[i] =
            (uintptr_t)block + (size - SPOT) / (SAMPLES * 61) * (i * 61 + (i * 37 + 30) % 61);
    /* Zeros that were computed are told from untouched pages by whether reading them faults. */
    size_t faults = mp_os_thread_faults();
    mp_os_peek(spots, places, SAMPLES, SPOT);
    if (!began_as_zeros && faults && mp_os_thread_faults() == faults) return false;
    for (size_t i = 0; i < SAMPLES; i++)
        if (mp_is_filled_with(spots[i], SPOT, 0)) return true;
    return false;
}

void mp_shed_pages(mp_range unused) {
    if (mp_length(unused) >= SMALLEST_SHED) mp_os_discard(mp_inner(unused, mp_os_page_size()));
}
