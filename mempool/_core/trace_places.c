#include <Python.h>

#include "trace_places.h"

static void write_name(mp_text *text, const mp_name *name) {
    mp_text_put(text, "\"");
    for (size_t at = 0; at < name->length && at < MP_LONGEST_NAME; at++) {
        unsigned point = PyUnicode_READ(name->width, name->points, (Py_ssize_t)at);
        char spelt[24] = {(char)point};
        if (point > 0xFFFF)
            snprintf(spelt, sizeof spelt, "\\u%04x\\u%04x", 0xD7C0 + (point >> 10 & 0x7FF),
                     0xDC00 + (point & 0x3FF));
        else if (point < ' ' || point > '~' || point == '"' || point == '\\')
            snprintf(spelt, sizeof spelt, "\\u%04x", point);
        mp_text_put(text, spelt);
    }
    mp_text_put(text, "\",");
}

#if PY_VERSION_HEX >= 0x030B0000

/* An entry starts with a byte whose top bit is set, which holds its kind and how many instructions
 * it covers. Some kinds go on with the change of line, six bits to a byte, the sign lowest. */
enum { SAME_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14, NO_LINE = 15 };

static int64_t read_change(const uint8_t *at, const uint8_t *end) {
    uint64_t value = 0;
    for (unsigned shift = 0; at < end && shift < 32; shift += 6, at++) {
        value |= (uint64_t)(*at & 63) << shift;
        if (!(*at & 64)) break;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

static int64_t line_of(const mp_place *place) {
    const uint8_t *end = place->line_table + place->table_length;
    int64_t line = place->first_line;
    int64_t covered = 0;
    for (const uint8_t *at = place->line_table; at < end; at++) {
        if (!(*at & 128)) continue;
        int kind = *at >> 3 & 15;
        if (kind == NO_COLUMNS || kind == LONG_FORM) line += read_change(at + 1, end);
        if (kind > SAME_LINE && kind < NO_COLUMNS) line += kind - SAME_LINE;
        covered += (*at & 7) + 1;
        if (covered > place->instruction) return kind == NO_LINE ? 0 : line;
    }
    return 0;
}

#else

/* An entry is two bytes: the bytes of code that it covers, and the change of line. */
enum { NO_LINE = -128 };

static int64_t line_of(const mp_place *place) {
    int64_t line = place->first_line;
    int64_t covered = 0;
    for (size_t at = 0; at + 1 < place->table_length; at += 2) {
        int change = (int8_t)place->line_table[at + 1];
        if (change != NO_LINE) line += change;
        covered += place->line_table[at];
        if (covered > 2 * (int64_t)place->instruction) return change == NO_LINE ? 0 : line;
    }
    return 0;
}

#endif

void mp_write_place(mp_text *text, const void *subject) {
    const mp_place *place = subject;
    int64_t line = place->instruction < 0 ? place->first_line : line_of(place);
    mp_text_put(text, "[");
    write_name(text, &place->file);
    MP_TEXT_NUMBERS(text, line > 0 ? (uint64_t)line : 0);
    write_name(text, &place->function);
    mp_text_close(text, "]");
}
