/* A thread that gives idle memory back. It exists only while some pool is watched. */
#ifndef MP_JANITOR_H
#define MP_JANITOR_H

#include "core/policy.h"
#include "os/compiler.h"
#include "os/service.h"

extern MP_HIDDEN mp_service mp_janitor;

/* The policy's `tend`: starts our threads, and does whatever else had to wait for the pool's lock.
 */
void mp_host_tend(mp_pool *pool, mp_occasion occasion);

#endif
