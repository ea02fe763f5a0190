#include "host/pace.h"

#define SWEEP_NS 1500000000L
#define PATIENT_SWEEP_NS 5000000000L
#define LEAST_BUSY_WAIT_NS 6000000000L

enum {
    REGRETS_FOR_PATIENCE = 2,
    /* The wait after a trim, for each unit of time that it took. */
    GROWTH_WAIT = 50,
    BUSY_WAIT = 400,
};

static int64_t rested_at, next_growth_trim, next_busy_trim;
static unsigned regrets; /* in a row: rests that were soon over */

int64_t mp_pace_begin(int64_t now) {
    if (rested_at) regrets = now - rested_at < PATIENT_SWEEP_NS ? regrets + 1 : 0;
    if (rested_at || !next_busy_trim) next_busy_trim = now + LEAST_BUSY_WAIT_NS;
    rested_at = 0;
    return regrets >= REGRETS_FOR_PATIENCE ? PATIENT_SWEEP_NS : SWEEP_NS;
}

void mp_pace_rest(int64_t now) {
    rested_at = now;
}

bool mp_pace_allows_growth_trim(int64_t now) {
    return now >= next_growth_trim;
}

bool mp_pace_allows_busy_trim(int64_t now) {
    return now >= next_busy_trim;
}

void mp_pace_note_trim(int64_t start, int64_t end) {
    next_growth_trim = end + GROWTH_WAIT * (end - start);
    next_busy_trim = end + BUSY_WAIT * (end - start) + LEAST_BUSY_WAIT_NS;
}
