/* Memory for a pool's records of one size. It is not malloc's, since the pool may be serving
 * malloc, and since records left in malloc's heap would keep that from shrinking. */
#ifndef MP_RECORDS_H
#define MP_RECORDS_H

#include "os/list.h"

/* All zeros is an empty store. */
typedef struct {
    mp_list with_room, full;
} mp_records;

/* `size` is the same on every call. The contents are undefined. NULL on failure. */
void *mp_record_new(mp_records *records, size_t size);
void mp_record_free(mp_records *records, void *record);
void mp_records_destroy(mp_records *records); /* with any that are left */

#endif
