/* What each site held over time, as the changes seen at a bounded number of moments. */
#ifndef MP_TRACE_HISTORY_H
#define MP_TRACE_HISTORY_H

#include "trace/sites.h"

enum { MP_MOST_MOMENTS = 256 };

typedef struct {
    uint64_t time_ns, cpu_ns;
    uint32_t end; /* of its changes, which follow the previous moment's */
} mp_moment;

typedef struct {
    uint32_t site;
    size_t bytes; /* live blocks, written or not, and estimates */
} mp_change;

/* When the moments run out, every other one is dropped, and they come half as often. All zeros is
 * an empty history. */
typedef struct {
    mp_moment moments[MP_MOST_MOMENTS];
    unsigned moment_count, halvings;
    mp_change *changes;
    uint32_t count, capacity;
} mp_history;

bool mp_history_is_due(const mp_history *history, uint64_t time_ns);
void mp_history_add(mp_history *history, mp_sites *sites, uint64_t time_ns, uint64_t cpu_ns);

#endif
