/* The hash table against a plain array, with keys as regular as addresses are. */
#include "core/table.h"
#include "testing.h"

enum { KEYS = 3000 };

typedef struct {
    uint64_t key, value;
} entry;

static void compare_with_array(uint64_t stride) {
    uint64_t values[KEYS] = {0}, state = stride;
    size_t count = 0;
    mp_table table = {0};
    EXPECT(!mp_table_next(&table, sizeof(entry), NULL));
    for (uint64_t step = 1; step < 50000; step++) {
        size_t index = next_random(&state) % KEYS;
        uint64_t key = (index + 1) * stride;
        entry *found = mp_table_find(&table, sizeof *found, key);
        EXPECT((found ? found->value : 0) == values[index]);
        count -= found != NULL;
        if (found && next_random(&state) % 2) {
            mp_table_remove(&table, sizeof *found, found);
            values[index] = 0;
        } else {
            EXPECT(mp_table_reserve(&table, sizeof *found, 1));
            found = mp_table_insert(&table, sizeof *found, key);
            found->value = values[index] = step;
            count++;
        }
        EXPECT(table.count == count && 2 * count <= table.capacity);
    }
    EXPECT(!mp_table_find(&table, sizeof(entry), 0));
    for (entry *each = NULL; (each = mp_table_next(&table, sizeof *each, each)); count--)
        EXPECT(values[each->key / stride - 1] == each->value);
    EXPECT(count == 0);
    mp_table_destroy(&table);
}

int main(void) {
    compare_with_array(1);
    compare_with_array(512);
    compare_with_array(2 * MP_MIB);
}
