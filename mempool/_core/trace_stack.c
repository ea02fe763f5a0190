#include "python_frames.h"

#include "trace_stack.h"

#define OFFSET(frame) (INSTRUCTION(frame) * (int)sizeof(_Py_CODEUNIT))

enum { LONGEST_NAME = 1024 };

static void write_string(mp_text *text, PyObject *string) {
    mp_text_put(text, "\"");
    for (Py_ssize_t at = 0; at < PyUnicode_GET_LENGTH(string) && at < LONGEST_NAME; at++) {
        unsigned point = PyUnicode_READ_CHAR(string, at);
        char spelt[24] = {(char)point};
        if (point > 0xFFFF)
            snprintf(spelt, sizeof spelt, "\\u%04x\\u%04x", 0xD7C0 + (point >> 10),
                     0xDC00 + (point & 0x3FF));
        else if (point < ' ' || point > '~' || point == '"' || point == '\\')
            snprintf(spelt, sizeof spelt, "\\u%04x", point);
        mp_text_put(text, spelt);
    }
    mp_text_put(text, "\",");
}

static void write_place(mp_text *text, const void *subject) {
    python_frame *frame = (python_frame *)subject;
    PyCodeObject *code = CODE(frame);
    int line = PyCode_Addr2Line(code, OFFSET(frame));
    mp_text_put(text, "[");
    write_string(text, code->co_filename);
    MP_TEXT_NUMBERS(text, line > 0 ? (uint64_t)line : 0);
    write_string(text, code->co_name);
    mp_text_close(text, "]");
}

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * MP_HASH_FACTOR;
    return hash ^ hash >> 32;
}

/* Of the length and the last 16 bytes, where the names of modules and of a notebook's cells differ.
 */
static inline uint64_t hash_of_ending(const void *bytes, size_t length) {
    uint64_t words[2] = {0};
    if (length >= sizeof words)
        memcpy(words, (const char *)bytes + length - sizeof words, sizeof words);
    else
        memcpy(words, bytes, length);
    return mix(words[0] + length, words[1] * MP_HASH_FACTOR);
}

/* Code cannot be kept alive without the GIL, and other code may take its address. So the key also
 * draws on its names and its table of lines. */
static inline uint64_t key_of(python_frame *frame) {
    PyCodeObject *code = CODE(frame);
    PyObject *file = code->co_filename, *lines = code->co_linetable;
    uint64_t key = mix((uintptr_t)code, (uint64_t)OFFSET(frame) << 47);
    key = mix(key + (uint64_t)code->co_firstlineno, (uintptr_t)code->co_name);
    key = mix(key, hash_of_ending(PyBytes_AS_STRING(lines), (size_t)PyBytes_GET_SIZE(lines)));
    size_t length = (size_t)PyUnicode_GET_LENGTH(file) * PyUnicode_KIND(file);
    return mix(key + (uintptr_t)file, hash_of_ending(PyUnicode_DATA(file), length));
}

void mp_read_python_stack(PyThreadState *thread, mp_labels *places, mp_call_stack *stack) {
    unsigned first = stack->depth;
    for (python_frame *frame = INNERMOST(thread); frame; frame = CALLER(frame)) {
        if (IS_HIDDEN(frame)) continue;
        if (stack->depth == MP_MAX_STACK_DEPTH) {
            stack->shortened = true;
            return;
        }
        uint32_t place = mp_labels_number(places, key_of(frame), write_place, frame);
        if (place != MP_NO_INDEX) {
            stack->places[stack->depth++] = place;
        } else { /* Its callers take the charge. */
            stack->depth = first;
            stack->shortened = true;
        }
    }
}
