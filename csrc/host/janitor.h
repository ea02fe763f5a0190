/* A thread that gives idle memory back. It exists only while some pool is watched. */
#ifndef MP_JANITOR_H
#define MP_JANITOR_H

#include "os/service.h"

extern mp_service mp_janitor; /* its lock is the registry's */

#endif
