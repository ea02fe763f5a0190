#include "trace/timeline.h"

#include <stdbool.h>

static bool covers(const mp_timeline *timeline, const mp_bucket *bucket, uint64_t time_ns) {
    return timeline->shift && bucket->last.time_ns >> timeline->shift == time_ns >> timeline->shift;
}

static void extend(mp_bucket *bucket, const mp_sample *lowest, const mp_sample *highest,
                   const mp_sample *last) {
    if (lowest->live < bucket->lowest.live) bucket->lowest = *lowest;
    if (highest->live > bucket->highest.live) bucket->highest = *highest;
    bucket->last = *last;
}

static void thin(mp_timeline *timeline) {
    while (timeline->count > MP_TIMELINE_BUCKETS * 3 / 4) {
        timeline->shift++;
        mp_bucket *kept = timeline->buckets;
        mp_bucket *end = kept + timeline->count;
        for (mp_bucket *next = kept + 1; next < end; next++) {
            if (covers(timeline, kept, next->last.time_ns))
                extend(kept, &next->lowest, &next->highest, &next->last);
            else
                *++kept = *next;
        }
        timeline->count = (unsigned)(kept - timeline->buckets) + 1;
    }
}

void mp_timeline_add(mp_timeline *timeline, const mp_sample *sample) {
    mp_bucket *end = timeline->buckets + timeline->count;
    if (timeline->count && covers(timeline, end - 1, sample->time_ns)) {
        extend(end - 1, sample, sample, sample);
        return;
    }
    *end = (mp_bucket){*sample, *sample, *sample};
    if (++timeline->count == MP_TIMELINE_BUCKETS) thin(timeline);
}
