/* What a test can learn from large_pages.c. */
#ifndef MP_LARGE_PAGES_H
#define MP_LARGE_PAGES_H

#include <stdatomic.h>

extern atomic_size_t bytes_advised_huge;

#endif
