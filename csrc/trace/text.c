#include "trace/text.h"

#include "trace/memory.h"

void mp_text_add(mp_text *text, const char *bytes, size_t length) {
    if (text->failed || !length) return;
    if (length > text->capacity - text->length) {
        size_t capacity = 2 * (text->length + length);
        char *larger = mp_trace_grow(text->bytes, capacity);
        text->failed = !larger;
        if (text->failed) return;
        text->bytes = larger;
        text->capacity = capacity;
    }
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
}

void mp_text_number(mp_text *text, uint64_t number) {
    if (number == MP_NULL) {
        mp_text_put(text, "null");
        return;
    }
    char digits[20];
    char *end = digits + sizeof digits;
    char *first = end;
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    mp_text_add(text, first, (size_t)(end - first));
}

void mp_text_numbers(mp_text *text, const uint64_t *numbers, size_t count) {
    for (size_t at = 0; at < count; at++) {
        mp_text_number(text, numbers[at]);
        mp_text_put(text, ",");
    }
}

void mp_text_close(mp_text *text, const char *ending) {
    if (text->length && text->bytes[text->length - 1] == ',') text->length--;
    mp_text_put(text, ending);
}
