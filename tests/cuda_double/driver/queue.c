/* Deferred work. Nothing runs until something waits for it, and then only what that wait depends
 * on, so two streams that are not ordered by an event really do run out of order. */
#include <pthread.h>
#include <time.h>

#include "model.h"

/* Programs that poll, or never wait at all, must still make progress. */
#define POLLS_BEFORE_PROGRESS 1000
#define MAX_QUEUED 65536

/* The made-up costs behind cuEventElapsedTime. */
#define MILLISECONDS_PER_OPERATION 0.002
#define BYTES_PER_MILLISECOND 1e8

static Stream *busy; /* Streams with queued work, the last to be given any first. */

static void remove_from_busy(Stream *stream) {
    Stream **link = &busy;
    while (*link != stream)
        link = &(*link)->next_busy;
    *link = stream->next_busy;
}

static Mark end_of(Stream *stream) {
    return (Mark){stream, stream->submitted, stream->clock};
}

static void advance_clock(Stream *stream, double time) {
    if (stream->clock < time) stream->clock = time;
}

static void append(Stream *stream, Operation operation) {
    if (operation.kind == WAIT) {
        advance_clock(stream, operation.awaited.time);
        if (operation.awaited.stream == stream || queue_reached(operation.awaited)) return;
    } else {
        stream->clock += MILLISECONDS_PER_OPERATION + operation.size / BYTES_PER_MILLISECOND;
    }

    Operation *queued = zeroed(sizeof *queued);
    *queued = operation;
    queued->next = NULL;
    if (stream->first) {
        stream->last->next = queued;
        remove_from_busy(stream);
    } else {
        stream->first = queued;
    }
    stream->last = queued;
    stream->submitted++;
    stream->next_busy = busy;
    busy = stream;
    transfer_count_pending(queued, +1);
}

static void wait_once(Stream *waiter, Stream *other, uint64_t *seen) {
    if (*seen < other->submitted) {
        *seen = other->submitted;
        append(waiter, (Operation){.kind = WAIT, .awaited = end_of(other)});
    }
}

/* The legacy stream and the blocking streams of its device implicitly wait for each other. */
static void order_with_legacy(Stream *stream) {
    if (stream->legacy) {
        for (Stream *other = busy; other; other = other->next_busy)
            if (other->device == stream->device && other->blocking)
                wait_once(stream, other, &other->seen_by_legacy);
    } else if (stream->blocking) {
        wait_once(stream, legacy_stream(stream->device), &stream->seen_of_legacy);
    }
}

/* The point after all that the stream has been given, and all that it implicitly waits for. */
Mark queue_mark(Stream *stream) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    advance_clock(stream, now.tv_sec * 1e3 + now.tv_nsec / 1e6);
    order_with_legacy(stream);
    return end_of(stream);
}

/* The point after all that every stream of the device has been given. */
Mark queue_mark_device(Device *device) {
    Stream *joiner = zeroed(sizeof *joiner);
    joiner->device = device;
    for (Stream *other = busy; other; other = other->next_busy)
        if (other->device == device)
            append(joiner, (Operation){.kind = WAIT, .awaited = end_of(other)});
    return end_of(joiner);
}

void queue_submit(Stream *stream, Operation operation) {
    queue_mark(stream);
    append(stream, operation);
    if (stream->submitted - stream->completed > MAX_QUEUED)
        queue_run_to((Mark){.stream = stream, .position = stream->submitted - MAX_QUEUED});
}

bool queue_reached(Mark mark) {
    return !mark.stream || mark.stream->completed >= mark.position;
}

/* Whether nothing is left before the mark but waits that are over. */
static bool is_as_good_as_reached(Mark mark) {
    while (!queue_reached(mark) && mark.stream->first->kind == WAIT &&
           is_as_good_as_reached(mark.stream->first->awaited))
        queue_run_to((Mark){mark.stream, mark.stream->completed + 1, 0});
    return queue_reached(mark);
}

bool queue_poll(Mark mark, unsigned *polls) {
    if (!is_as_good_as_reached(mark) && ++*polls < POLLS_BEFORE_PROGRESS) return false;
    *polls = 0;
    queue_run_to(mark);
    return true;
}

static void finish_first(Stream *stream) {
    Operation *operation = stream->first;
    transfer_count_pending(operation, -1);
    stream->completed++;
    stream->first = operation->next;
    if (!stream->first) remove_from_busy(stream);
    free(operation->staged);
    free(operation);
}

static void *run_callback(void *argument) {
    Stream *stream = argument;
    mark_callback_thread();
    stream->first->function(stream->first->argument);
    LOCK;
    finish_first(stream);
    announce_change();
    return NULL;
}

static void wait_for_callback(Stream *stream) {
    pthread_t thread;
    if (!stream->first->is_running &&
        (pthread_create(&thread, NULL, run_callback, stream) || pthread_detach(thread)))
        abort();
    stream->first->is_running = true;
    wait_for_change();
}

/* A wait refers only to earlier work, so the recursion ends. Other threads may have run the
 * stream meanwhile, so its first operation is looked up afresh after each step. */
void queue_run_to(Mark mark) {
    Stream *stream = mark.stream;
    while (!queue_reached(mark)) {
        Operation *operation = stream->first;
        if (operation->kind == CALLBACK) {
            wait_for_callback(stream);
        } else if (operation->kind == WAIT && !queue_reached(operation->awaited)) {
            queue_run_to(operation->awaited);
        } else {
            transfer_run(operation);
            finish_first(stream);
        }
    }
}

/* The newest stream goes first: of the legal orders, the likeliest to expose a missing wait. */
void queue_run_all(const Device *device) {
    for (Stream *stream = busy; stream;) {
        if (device && stream->device != device) {
            stream = stream->next_busy;
        } else {
            queue_run_to(end_of(stream));
            stream = busy;
        }
    }
}

EXPORT size_t double_pending_operations(void) {
    LOCK;
    size_t count = 0;
    for (Stream *stream = busy; stream; stream = stream->next_busy)
        for (Operation *operation = stream->first; operation; operation = operation->next)
            count += operation->kind != WAIT;
    return count;
}

EXPORT void double_finish_all_work(void) {
    LOCK;
    queue_run_all(NULL);
}
