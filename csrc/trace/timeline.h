/* One device's live and reserved bytes over time, in a fixed amount of memory. */
#ifndef MP_TRACE_TIMELINE_H
#define MP_TRACE_TIMELINE_H

#include <stddef.h>
#include <stdint.h>

enum { MP_TIMELINE_BUCKETS = 4096 };

/* Samples are ordered by `sequence`, so events that share a time never cancel out. */
typedef struct {
    uint64_t sequence, time_ns;
    size_t live, reserved;
} mp_sample;

/* The first samples with the fewest and the most live bytes, and the last sample. */
typedef struct {
    mp_sample lowest, highest, last;
} mp_bucket;

/* Each sample has its own bucket until they run out. From then on a bucket covers an interval of
 * 2^`shift` ns, which doubles whenever they run out again. All zeros is an empty timeline. */
typedef struct {
    unsigned count, shift; /* `shift` is 0 until the timeline is thinned */
    mp_bucket buckets[MP_TIMELINE_BUCKETS];
} mp_timeline;

/* Times never decrease. */
void mp_timeline_add(mp_timeline *timeline, const mp_sample *sample);

/* Adds to a thinned timeline a sample with the same time and reserved bytes as the last. */
static inline void mp_timeline_add_untimed(mp_timeline *timeline, uint64_t sequence, size_t live) {
    mp_bucket *bucket = &timeline->buckets[timeline->count - 1];
    mp_sample sample = {sequence, bucket->last.time_ns, live, bucket->last.reserved};
    if (live < bucket->lowest.live) bucket->lowest = sample;
    if (live > bucket->highest.live) bucket->highest = sample;
    bucket->last.sequence = sequence;
    bucket->last.live = live;
}

#endif
