/* What a trace asks of the system about its own process. Any thread may ask, inside malloc too. */
#ifndef MP_TRACE_SYSTEM_H
#define MP_TRACE_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Copies memory that another thread may be freeing. False if it is not all there. */
bool mp_peek(void *to, const void *from, size_t size);

size_t mp_read_resident(void); /* 0 if unknown */

/* An mp_probe. It samples a large block, and calls one full if the system will not say. Callers
 * take turns, and each ends its own with the second call. */
size_t mp_probe_written(uintptr_t address, size_t size);
void mp_end_probes(void);

typedef struct {
    size_t faults;
    bool is_runnable;
} mp_thread_status;

/* Of a thread, by the kernel's number for it; zeros if unknown. */
uint64_t mp_thread_cpu_ns(unsigned long thread);
mp_thread_status mp_read_thread_status(unsigned long thread);
uint64_t mp_process_cpu_ns(void);
uint64_t mp_own_cpu_ns(void);

#endif
