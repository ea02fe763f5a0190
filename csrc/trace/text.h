/* Text that grows, for writing JSON. stdio would be slower, and any thread may flush its streams.
 */
#ifndef MP_TRACE_TEXT_H
#define MP_TRACE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define MP_NULL UINT64_MAX /* as a number, is written "null" */

/* All zeros is empty. Once memory has run out, `failed` is set and nothing more is added.
 * mp_trace_free takes the bytes. */
typedef struct {
    char *bytes;
    size_t length, capacity;
    bool failed;
} mp_text;

void mp_text_add(mp_text *text, const char *bytes, size_t length);
void mp_text_number(mp_text *text, uint64_t number);
/* Each number is followed by a comma. */
void mp_text_numbers(mp_text *text, const uint64_t *numbers, size_t count);
/* Adds `ending` in place of the comma after a list's last item, if it has one. */
void mp_text_close(mp_text *text, const char *ending);

static inline void mp_text_put(mp_text *text, const char *string) {
    mp_text_add(text, string, strlen(string));
}

#define MP_TEXT_NUMBERS(text, ...)                         \
    mp_text_numbers(text, (const uint64_t[]){__VA_ARGS__}, \
                    sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))
#define MP_TEXT_ROW(text, ...) \
    (mp_text_put(text, "["), MP_TEXT_NUMBERS(text, __VA_ARGS__), mp_text_close(text, "],"))

#endif
