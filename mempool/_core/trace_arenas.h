/* Shows traces the arenas in which Python keeps its small objects. Each is charged to the line that
 * needed it, which costs nothing for each object. */
#ifndef MP_TRACE_ARENAS_H
#define MP_TRACE_ARENAS_H

void mp_watch_arenas(void); /* with the GIL; it lasts as long as the process */

#endif
