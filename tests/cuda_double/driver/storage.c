/* The bytes of device memory, which have no address of their own and so can be mapped anywhere.
 *
 * A page that holds one repeated byte is kept as that byte alone. Creating, filling and copying
 * gigabytes therefore touches almost no host memory. */
#include <string.h>

#include "model.h"

#define PAGE ((size_t)64 << 10)
#define POISON 0xCD /* The driver does not promise zeros, so fresh memory must not look zeroed. */

typedef struct {
    unsigned char *bytes; /* NULL while every byte is `uniform`. */
    unsigned char uniform;
} Page;

struct Storage {
    Device *device;
    size_t size;
    long references;
    Page pages[];
};

static size_t page_count(size_t size) {
    return (size + PAGE - 1) / PAGE;
}

/* How many of the `size` bytes at `offset` lie in the first page. */
static size_t within_page(size_t offset, size_t size) {
    size_t room = PAGE - offset % PAGE;
    return size < room ? size : room;
}

static unsigned char *writable(Storage *storage, size_t offset) {
    Page *page = &storage->pages[offset / PAGE];
    if (!page->bytes) {
        size_t size = storage->size < PAGE ? storage->size : PAGE;
        page->bytes = memset(zeroed(size), page->uniform, size);
    }
    return page->bytes + offset % PAGE;
}

Storage *storage_create(Device *device, size_t size) {
    if (size > settings.device_bytes - device->used_bytes) return NULL;
    Storage *storage = zeroed(sizeof *storage + page_count(size) * sizeof(Page));
    *storage = (Storage){.device = device, .size = size, .references = 1};
    for (size_t i = 0; i < page_count(size); i++)
        storage->pages[i].uniform = POISON;
    device->used_bytes += size;
    return storage;
}

void storage_retain(Storage *storage) {
    storage->references++;
}

void storage_release(Storage *storage) {
    if (--storage->references) return;
    storage->device->used_bytes -= storage->size;
    for (size_t i = 0; i < page_count(storage->size); i++)
        free(storage->pages[i].bytes);
    free(storage);
}

void storage_fill(Storage *storage, size_t offset, unsigned char byte, size_t size) {
    for (size_t done = 0, step; done < size; done += step) {
        step = within_page(offset + done, size - done);
        Page *page = &storage->pages[(offset + done) / PAGE];
        if (step == PAGE) {
            free(page->bytes);
            *page = (Page){.uniform = byte};
        } else if (page->bytes || page->uniform != byte) {
            memset(writable(storage, offset + done), byte, step);
        }
    }
}

void storage_write(Storage *storage, size_t offset, const void *source, size_t size) {
    for (size_t done = 0, step; done < size; done += step) {
        step = within_page(offset + done, size - done);
        memmove(writable(storage, offset + done), (const char *)source + done, step);
    }
}

void storage_read(const Storage *storage, size_t offset, void *target, size_t size) {
    for (size_t done = 0, step; done < size; done += step) {
        step = within_page(offset + done, size - done);
        const Page *page = &storage->pages[(offset + done) / PAGE];
        if (page->bytes)
            memcpy((char *)target + done, page->bytes + (offset + done) % PAGE, step);
        else
            memset((char *)target + done, page->uniform, step);
    }
}

/* Steps by the target's pages, so that a uniform source leaves them uniform at any offset. */
void storage_copy(Storage *target, size_t target_offset, const Storage *source,
                  size_t source_offset, size_t size) {
    for (size_t done = 0, step; done < size; done += step) {
        step = within_page(target_offset + done, size - done);
        const Page *first = &source->pages[(source_offset + done) / PAGE];
        const Page *last = &source->pages[(source_offset + done + step - 1) / PAGE];
        if (!first->bytes && !last->bytes && first->uniform == last->uniform)
            storage_fill(target, target_offset + done, first->uniform, step);
        else
            storage_read(source, source_offset + done, writable(target, target_offset + done),
                         step);
    }
}

EXPORT size_t double_used_bytes(int ordinal) {
    LOCK;
    return check_ordinal(ordinal) == OK ? devices[ordinal].used_bytes : 0;
}
