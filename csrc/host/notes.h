/* What the host keeps in the record of each live block. */
#ifndef MP_NOTES_H
#define MP_NOTES_H

#include "core/extent.h"

typedef struct __attribute__((may_alias)) {
    /* credit.c writes these. */
    struct mp_site *site; /* NULL if it is neither on credit nor under audit */
    size_t charged;       /* to the site */
    bool is_audited;      /* its pages were fresh, and are not yet known to be written */
    /* place.c writes these. */
    bool has_own_pages;
    bool is_copy_for_growth;
    bool may_be_protected; /* or locked, since malloc might have mapped it */
} mp_notes;

_Static_assert(sizeof(mp_notes) <= sizeof((mp_extent){0}.notes), "the notes fit in an extent");

static inline mp_notes *mp_notes_of(const mp_extent *block) {
    return (mp_notes *)block->notes;
}

#endif
