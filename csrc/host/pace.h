/* Decides how soon idle memory goes back. Only the janitor uses it, and it outlasts each of the
 * janitor's threads. Times are those of mp_os_now_ns. */
#ifndef MP_PACE_H
#define MP_PACE_H

#include <stdbool.h>
#include <stdint.h>

/* As the janitor starts work. Returns the time between sweeps. Memory goes back at the second sweep
 * after its last use, which is later in a program that keeps wanting it again. */
int64_t mp_pace_begin(int64_t now);
/* Once everything has been given back. */
void mp_pace_rest(int64_t now);

/* Trimming malloc's heaps holds their locks, and what it gives back may be wanted again. So the
 * longer one trim takes, the later the next is. */
bool mp_pace_allows_growth_trim(int64_t now);
bool mp_pace_allows_busy_trim(int64_t now);
void mp_pace_note_trim(int64_t start, int64_t end);

#endif
