#include "host/retire.h"

#include "host/host_heap.h"
#include "host/loose.h"
#include "host/notes.h"
#include "os/libc_heap.h"
#include "os/os.h"
#include "os/sanitizer.h"

/* A program may leave a block locked or read-only where malloc would have unmapped it. A block that
 * has been resized might have been remapped. */
static void end_protection(const mp_heap *heap, const mp_extent *block, mp_range range) {
    mp_range pages = mp_inner(range, heap->space.backend->page_size);
    bool may_be_protected =
        mp_notes_of(block)->may_be_protected || mp_libc_might_map(block->requested);
    if (may_be_protected && mp_length(pages)) mp_os_reset_protection(pages);
}

/* Pages that were never written are not worth caching, and did not count toward the peak. */
static void retire(mp_heap *heap, mp_extent *extent, size_t unwritten) {
    extent->is_sparse |= unwritten > 0;
    mp_cache_add(heap, extent);
    if (unwritten) mp_cache_lower_peak(heap, unwritten);
    mp_addresses_tidy(heap);
}

void mp_host_give(mp_heap *heap, mp_extent *block, const mp_stream *stream) {
    if (block->is_loose) {
        mp_loose_give(heap, block);
        return;
    }
    size_t size = block->requested;
    bool would_be_unmapped = mp_libc_might_map(size);
    end_protection(heap, block, block->range);
    mp_cache_forget_block(heap, block);
    size_t unwritten = mp_credit_settle(&mp_host_of(heap)->credit, block);
    mp_page_map_set(block->address, MP_FREED_ENTRY, NULL);
    retire(heap, block, unwritten);
    if (!would_be_unmapped) return;
    if (!unwritten) mp_cache_discount_unwritten_rises(heap);
    mp_libc_note_free(size);
}

void mp_host_give_tail(mp_heap *heap, mp_extent *block, uintptr_t end, bool is_sparse) {
    mp_extent *tail = mp_space_split(&heap->space, block, end);
    tail->is_sparse = false;
    mp_poison(end, mp_length(tail->range));
    end_protection(heap, block, tail->range);
    retire(heap, tail, is_sparse ? mp_length(tail->range) : 0);
}
