/* The double's state, shared between its files. One lock, taken by ENTER, guards all of it.
 * It is let go only while waiting for a host callback. */
#ifndef CUDA_DOUBLE_MODEL_H
#define CUDA_DOUBLE_MODEL_H

#include <stdint.h>
#include <stdlib.h>

#include "exports.h"

#define OK MP_CUDA_SUCCESS

#define TRY(call)                          \
    do {                                   \
        mp_cuda_result failure = (call);   \
        if (failure != OK) return failure; \
    } while (0)

/* calls.c: what every call goes through. */

typedef struct {
    size_t device_bytes, granule;
    int device_count, version;
    bool mapping, peers, integrated;
} Settings;

extern Settings settings;

typedef enum { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT } Needs;

typedef struct Call Call;

Call *find_call(const char *symbol);
mp_cuda_result enter_call(Call *call, Needs needs);
int lock_model(void);
void unlock_model(int *unused);
void wait_for_change(void); /* Lets go of the lock meanwhile. */
void announce_change(void);
void mark_callback_thread(void);
void mark_initialised(void);
void *zeroed(size_t size);
__attribute__((format(printf, 2, 3))) mp_cuda_result violation(mp_cuda_result error,
                                                               const char *format, ...);

/* Holds the lock until the enclosing function returns. */
#define LOCK __attribute__((cleanup(unlock_model), unused)) int held = lock_model()
#define ENTER(needs)                                 \
    LOCK;                                            \
    static Call *this_call;                          \
    if (!this_call) this_call = find_call(__func__); \
    TRY(enter_call(this_call, needs))

/* A rule that the caller must keep. Breaking it returns the driver's error and fails the run. */
#define REQUIRE(condition, error, ...)                                          \
    do {                                                                        \
        if (!(condition)) return violation(MP_CUDA_ERROR_##error, __VA_ARGS__); \
    } while (0)

/* devices.c: only primary contexts exist, so a device is also its context. */

typedef struct {
    int ordinal, retained;
    size_t used_bytes;
    bool peer_enabled[MAX_DEVICES]; /* Only remembered: copies work without it. */
} Device;

extern Device devices[MAX_DEVICES];

Device *current_device(void);
mp_cuda_result check_ordinal(int ordinal);

/* storage.c: the bytes of device memory. */

typedef struct Storage Storage;

Storage *storage_create(Device *device, size_t size); /* NULL if the device is full */
void storage_retain(Storage *storage);
void storage_release(Storage *storage);
void storage_fill(Storage *storage, size_t offset, unsigned char byte, size_t size);
void storage_write(Storage *storage, size_t offset, const void *source, size_t size);
void storage_read(const Storage *storage, size_t offset, void *target, size_t size);
void storage_copy(Storage *target, size_t target_offset, const Storage *source,
                  size_t source_offset, size_t size);

/* regions.c: the address space. */

typedef enum { ALLOCATED, MAPPED, HOST_ALLOCATED, HOST_REGISTERED, RESERVED } RegionKind;

typedef struct {
    mp_cuda_address start;
    size_t size;
    RegionKind kind;
    Device *device;
    Storage *storage;                  /* NULL for host memory and reservations */
    unsigned char access[MAX_DEVICES]; /* MAPPED only */
    long pending;                      /* Queued operations that touch it. */
} Region;

/* A set of regions that do not overlap. Reservations have their own, as mappings lie in them. */
typedef struct {
    void *root;
} RegionSet;

extern RegionSet memory;

Region *region_find(RegionSet *set, mp_cuda_address start, size_t size); /* any that overlaps */
Region *region_add(RegionSet *set, Region region);
void region_remove(RegionSet *set, Region *region);
void region_retire(Region *region);
mp_cuda_address reserve_addresses(size_t size, size_t alignment, mp_cuda_address hint);

/* queue.c: deferred work. */

typedef struct Stream Stream;
typedef struct Capture Capture;

/* A point in a stream: its first `position` operations, which end at `time` on its clock. */
typedef struct {
    Stream *stream;
    uint64_t position;
    double time;
} Mark;

typedef struct Operation {
    enum { FILL, COPY, WAIT, KERNEL, CALLBACK } kind;
    mp_cuda_address target, source;
    size_t size;
    unsigned char byte;
    void *staged; /* Owned copy of a pageable source; `source` then points at it. */
    Mark awaited;
    void (*function)(void *);
    void *argument;
    bool is_running; /* on the callback's thread */
    struct Operation *next;
} Operation;

/* Never freed, because marks outlive their streams. */
struct Stream {
    Device *device;
    unsigned long long id;
    bool legacy, blocking;
    Operation *first, *last;
    uint64_t submitted, completed;
    uint64_t seen_by_legacy, seen_of_legacy; /* Implicit waits already queued. */
    double clock;                            /* Milliseconds. */
    unsigned polls;
    Stream *next_busy;
    Capture *capture;
    uint64_t captured, joined; /* Operations captured, and how many another stream waits for. */
    Stream *next_captured;
};

void queue_submit(Stream *stream, Operation operation);
Mark queue_mark(Stream *stream);
Mark queue_mark_device(Device *device);
bool queue_reached(Mark mark);
bool queue_poll(Mark mark, unsigned *polls);
void queue_run_to(Mark mark);
void queue_run_all(const Device *device); /* NULL: every device */

/* transfers.c */

mp_cuda_result transfer_check(const Operation *operation, const Device *device);
void transfer_count_pending(const Operation *operation, int change);
void transfer_run(const Operation *operation);

/* streams.c */

Stream *legacy_stream(Device *device);
mp_cuda_result stream_find(mp_cuda_stream handle, Stream **stream);
mp_cuda_result stream_for_work(mp_cuda_stream handle, Stream **stream);
void stream_submit(Stream *stream, Operation operation);

/* capture.c */

void capture_append(Stream *stream, Operation operation);
mp_cuda_result capture_wait(Stream *waiter, Capture *capture, Mark recorded);
mp_cuda_result capture_conflict(Capture *capture, mp_cuda_result error, const char *what);
mp_cuda_result capture_check_work(Stream *stream);
mp_cuda_result capture_check_unsafe_call(void);
mp_cuda_result capture_check_device_idle(const Device *device);

#endif
