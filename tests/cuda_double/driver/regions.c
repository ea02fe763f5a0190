/* The address space: which memory, if any, lies behind an address. */
#include <search.h>
#include <sys/mman.h>

#include "model.h"

RegionSet memory;

/* Overlapping ranges compare equal, which turns the tree's lookup into an overlap query. */
static int compare(const void *left, const void *right) {
    const Region *a = left, *b = right;
    return a->start + a->size <= b->start ? -1 : b->start + b->size <= a->start;
}

Region *region_find(RegionSet *set, mp_cuda_address start, size_t size) {
    Region **node = tfind(&(Region){.start = start, .size = size}, &set->root, compare);
    return node ? *node : NULL;
}

Region *region_add(RegionSet *set, Region region) {
    Region *added = zeroed(sizeof *added);
    *added = region;
    if (!tsearch(added, &set->root, compare)) abort();
    return added;
}

void region_remove(RegionSet *set, Region *region) {
    tdelete(region, &set->root, compare);
    free(region);
}

/* Takes memory away from the devices. Work that needs it runs first, so the test can go on. */
void region_retire(Region *region) {
    if (region->pending) {
        violation(OK, "pending work still uses the memory at %#llx", region->start);
        queue_run_all(NULL);
    }
    if (region->storage) storage_release(region->storage);
    region_remove(&memory, region);
}

/* Device addresses are inaccessible host addresses: unique, and a crash if the host touches them.
 * Returns 0 if there are none left. */
mp_cuda_address reserve_addresses(size_t size, size_t alignment, mp_cuda_address hint) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (size > SIZE_MAX - alignment) return 0;
    char *mapped = mmap((void *)hint, size + alignment, PROT_NONE, flags, -1, 0);
    if (mapped == MAP_FAILED) return 0;
    size_t lead = -(uintptr_t)mapped & (alignment - 1);
    if (lead) munmap(mapped, lead);
    munmap(mapped + lead + size, alignment - lead);
    return (mp_cuda_address)(mapped + lead);
}
