#include "trace_observer.h"

#include "trace_sampling.h"

#include <time.h>

#include "trace/system.h"

enum {
    CALM_TICK_NS = 10000000,
    ALERT_TICK_NS = 1000000,
    LONGEST_TICK_NS = 100000000,
    WATCH_NS = 100000,
    ALERT_TICKS = 50, /* for which a line that was caught is expected back */
    REST_PER_WORK = 30,
};

int64_t mp_sample_process(void) {
    static uint64_t last_cpu_ns;
    static unsigned alert_ticks;
    bool is_waiting = mp_trace_read_process(MP_BEGIN_WATCH);
    if (is_waiting) {
        nanosleep(&(struct timespec){0, WATCH_NS}, NULL);
        mp_trace_read_process(MP_END_WATCH);
        alert_ticks = ALERT_TICKS;
    }
    alert_ticks -= alert_ticks > 0;
    /* However many threads and blocks there are, this takes a small share of one core. */
    uint64_t cpu_ns = mp_own_cpu_ns();
    size_t rest_ns = mp_min(REST_PER_WORK * mp_excess(cpu_ns, last_cpu_ns), LONGEST_TICK_NS);
    last_cpu_ns = cpu_ns;
    return (int64_t)mp_max(rest_ns, alert_ticks ? ALERT_TICK_NS : CALM_TICK_NS);
}
