#include "trace_frames.h"

#include "trace_stack.h"

typedef struct {
    PyCodeObject *code;
    int instruction;
} own_place;

static mp_name name_of(PyObject *string) {
    return (mp_name){PyUnicode_DATA(string), (size_t)PyUnicode_GET_LENGTH(string),
                     PyUnicode_KIND(string)};
}

static void write_place(mp_text *text, const void *subject) {
    const own_place *own = subject;
    PyObject *lines = own->code->co_linetable;
    mp_write_place(text, &(mp_place){name_of(own->code->co_filename), name_of(own->code->co_name),
                                     (const uint8_t *)PyBytes_AS_STRING(lines),
                                     (size_t)PyBytes_GET_SIZE(lines), own->code->co_firstlineno,
                                     own->instruction});
}

/* Of the length and the last 16 bytes, where the names of modules and of a notebook's cells differ.
 */
static inline uint64_t hash_of_ending(const void *bytes, size_t length) {
    uint64_t words[2] = {0};
    if (length >= sizeof words)
        memcpy(words, (const char *)bytes + length - sizeof words, sizeof words);
    else
        memcpy(words, bytes, length);
    return mp_mix(words[0] + length, words[1] * MP_HASH_FACTOR);
}

/* Code cannot be kept alive without the GIL, and other code may take its address. So the key also
 * draws on its names and its table of lines. */
static inline uint64_t key_of(const own_place *place) {
    PyCodeObject *code = place->code;
    PyObject *file = code->co_filename;
    PyObject *lines = code->co_linetable;
    uint64_t key = mp_mix((uintptr_t)code, (uint64_t)place->instruction << 47);
    key = mp_mix(key + (uint64_t)code->co_firstlineno, (uintptr_t)code->co_name);
    key = mp_mix(key, hash_of_ending(PyBytes_AS_STRING(lines), (size_t)PyBytes_GET_SIZE(lines)));
    size_t length = (size_t)PyUnicode_GET_LENGTH(file) * PyUnicode_KIND(file);
    return mp_mix(key + (uintptr_t)file, hash_of_ending(PyUnicode_DATA(file), length));
}

void mp_read_python_stack(PyThreadState *thread, mp_labels *places, mp_call_stack *stack) {
    unsigned first = stack->depth;
    for (python_frame *frame = INNERMOST(thread); frame; frame = CALLER(frame)) {
        if (mp_is_entry_frame(frame)) continue;
        own_place place = {CODE(frame), mp_instruction_of(frame, CODE(frame))};
        if (place.instruction < 0) continue;
        uint32_t number = mp_labels_number(places, key_of(&place), write_place, &place);
        if (!mp_push_place(stack, first, number)) return;
    }
}
