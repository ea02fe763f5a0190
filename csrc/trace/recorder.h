/* Folds allocation events into a trace as they come. No event is stored, so memory grows only
 * with live blocks, distinct stacks and spans. Callers take turns. */
#ifndef MP_TRACE_RECORDER_H
#define MP_TRACE_RECORDER_H

#include "trace/history.h"
#include "trace/labels.h"
#include "trace/remainder.h"
#include "trace/sites.h"
#include "trace/spans.h"
#include "trace/timeline.h"

enum { MP_MAX_TRACED_DEVICES = 130 };

/* One that has been seen allocated, and not yet freed. */
typedef struct {
    uint64_t address;
    uint64_t size : 48, count : 16; /* a sampled block stands for several; an estimate, for none */
    uint32_t site, span;
} mp_live_block;

/* What the recorder needs from outside. A device is any pointer that identifies it. */
typedef struct {
    uint64_t (*now_ns)(void);
    size_t (*reserved_bytes)(const void *device);
    const void *host; /* the device whose memory is resident; it is always device 0 */
} mp_recorder_hooks;

typedef struct {
    uint64_t time_ns;
    size_t size, live;
    uint32_t site;
} mp_refusal;

/* Over a device's sites, `live` sums to `now.live`, and the amounts at the peak to `peak.live`. */
typedef struct {
    const void *identity;
    uint32_t root_site;
    mp_sample now, peak;
    uint64_t peak_number; /* how many times the peak has risen */
    size_t native_live;   /* the pools leave this out of their reserved bytes */
    size_t peak_reserved, refusal_count;
    mp_refusal last_refusal;
    mp_timeline timeline;
} mp_traced_device;

typedef struct {
    mp_recorder_hooks hooks;
    uint64_t start_ns, end_ns; /* by the clock; all other times count from the start */
    mp_table blocks;           /* of mp_live_block */
    mp_sites sites;
    mp_spans spans;
    mp_labels places, span_labels;
    mp_traced_device *devices[MP_MAX_TRACED_DEVICES];
    uint32_t device_count;
    size_t shortened_stacks;    /* allocations whose stack was not kept whole */
    size_t lost_allocations;    /* those left out altogether, for want of memory */
    size_t sampled_allocations; /* those that another block stands for */
    /* The process's resident bytes are the `live` of these samples. */
    mp_sample resident_now;
    mp_timeline resident;
    size_t peak_resident, earlier_peak_resident;
    mp_holdings holdings;
    mp_remainder remainder;
    mp_history history;
} mp_recorder;

mp_recorder *mp_recorder_create(mp_recorder_hooks hooks); /* NULL on failure */
void mp_recorder_destroy(mp_recorder *recorder);

/* After a resize, only the growth from `old_size` counts as allocated. */
void mp_recorder_allocated(mp_recorder *recorder, const void *device, uintptr_t address,
                           mp_amount amount, size_t old_size, const mp_call_stack *stack,
                           uint32_t span);
/* For a block from no pool, which stands for `size` resident bytes until it is freed. A size of
 * MP_SMALL_SAMPLE_BYTES marks one of malloc's. */
void mp_recorder_estimated(mp_recorder *recorder, uintptr_t address, size_t size,
                           const mp_call_stack *stack);
/* Adds to the totals blocks of which nothing else is known. */
void mp_recorder_count(mp_recorder *recorder, const void *device, mp_amount amount);
/* False for an unknown address, such as one that is older than the trace. Otherwise it sets
 * `*size`. */
bool mp_recorder_freed(mp_recorder *recorder, uintptr_t address, size_t *size);
void mp_recorder_refused(mp_recorder *recorder, const void *device, size_t size,
                         const mp_call_stack *stack);
/* Takes in the process's figures; a `resident` of 0 is unknown. Returns whether it has just grown,
 * mostly by memory that no block accounts for. */
bool mp_recorder_resident(mp_recorder *recorder, size_t resident, size_t pool_bytes,
                          mp_probe probe);
/* Charges to a stack about `bytes` of such growth, as far as any is waiting. */
void mp_recorder_caught(mp_recorder *recorder, const mp_call_stack *stack, size_t bytes);
/* Adds a moment to the history, if one is due or this is the last. */
void mp_recorder_note_moment(mp_recorder *recorder, uint64_t (*cpu_ns)(void), bool is_last);
/* Ends the timelines, and makes every site's `at_peak` valid. No event may follow. */
void mp_recorder_finish(mp_recorder *recorder);

#endif
