/* Places buffers with known lifetimes in as little memory as possible. */
#ifndef MP_PLAN_H
#define MP_PLAN_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MP_PLAN_MAX_BUFFERS 5000000
#define MP_PLAN_MAX_USES 10000000
#define MP_PLAN_MAX_THREADS 64
/* Most that sizes, alignments and the highest fixed offset may add up to. */
#define MP_PLAN_MAX_BYTES (INT64_MAX - 1)
#define MP_PLAN_NONE (-1)

typedef struct {
    int64_t size;
    int64_t alignment; /* at least 1; need not be a power of two */
    int64_t offset;    /* a fixed place, or MP_PLAN_NONE */
    int64_t hint;      /* a suggested place, or MP_PLAN_NONE */
} mp_plan_buffer;

/* From time `lower` up to but excluding `upper`, a buffer needs its bytes [begin, end).
 * Neither range is empty. A buffer with no gaps has one use, and one never live has none. */
typedef struct {
    int64_t buffer, lower, upper, begin, end;
} mp_plan_use;

/* Called now and then on the calling thread; `size` is MP_PLAN_NONE before the first plan.
 * Returning true abandons the search. */
typedef bool (*mp_plan_poll)(void *context, int64_t size, int64_t lower_bound);

typedef struct {
    const mp_plan_buffer *buffers;
    int64_t buffer_count;
    const mp_plan_use *uses; /* sorted by buffer, then time; disjoint within a buffer */
    int64_t use_count;
    int64_t capacity;  /* stop at the first plan this small; MP_PLAN_NONE minimises */
    double time_limit; /* seconds; the first plan is finished regardless */
    int threads;
    uint64_t seed;
    mp_plan_poll poll; /* may be NULL */
    void *context;
} mp_plan_request;

/* lower_bound <= proved_bound <= size. The plan is optimal if the last two are equal, and
 * the capacity cannot be met if proved_bound exceeds it. The caller supplies the arrays,
 * each with one entry per buffer. */
typedef struct {
    int64_t *offsets;
    int64_t *blobs, *blob_sizes; /* blob plans only */
    int64_t blob_count;
    int64_t size;
    int64_t lower_bound; /* the peak of live bytes */
    int64_t proved_bound;
    int64_t culprits[2]; /* the buffers that a failure is about, or MP_PLAN_NONE */
} mp_plan_result;

typedef enum {
    MP_PLAN_OK, /* a valid plan, though it may exceed the capacity */
    MP_PLAN_NO_MEMORY,
    MP_PLAN_INTERRUPTED,
    MP_PLAN_MALFORMED, /* the request breaks a rule stated above */
    MP_PLAN_OVERFLOW,  /* culprits[0] takes the total past MP_PLAN_MAX_BYTES */
    MP_PLAN_CLASH,     /* the two culprits are fixed on top of each other */
    MP_PLAN_INVALID,   /* a bug: the plan failed validation */
} mp_plan_status;

/* Gives each buffer an offset in one allocation. */
mp_plan_status mp_plan_offsets(const mp_plan_request *request, mp_plan_result *result);

/* Gives each buffer a blob to itself while it is live. Blobs are numbered by falling size and
 * padded to a multiple of every alignment; offsets lay them end to end. None may be fixed. */
mp_plan_status mp_plan_blobs(const mp_plan_request *request, mp_plan_result *result);

#ifdef __cplusplus
}
#endif

#endif
