/* Names a place in Python's code. It calls nothing of Python's, since PyCode_Addr2Line needs an
 * attached thread, and works as well on copies of the code's parts. */
#ifndef MP_TRACE_PLACES_H
#define MP_TRACE_PLACES_H

#include "trace/text.h"

enum { MP_LONGEST_NAME = 1024 };

typedef struct {
    const void *points;
    size_t length;
    unsigned width; /* of a code point, in bytes */
} mp_name;

typedef struct {
    mp_name file, function;
    const uint8_t *line_table;
    size_t table_length;
    int first_line, instruction;
} mp_place;

/* Adds [file, line, function] for an mp_place. The line is 0 if the instruction has none. */
void mp_write_place(mp_text *text, const void *place);

#endif
