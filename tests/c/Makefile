# The C core's tests. `make -C tests/c SANITIZE=thread` builds and runs them all, and the target
# `pages` runs the pool's with larger pages. .ci/cross sets CC, OUT and RUN for other systems.
SANITIZE ?= address,undefined
ROOT := ../..
comma := ,
OUT ?= $(abspath $(ROOT))/build/c-$(subst $(comma),-,$(SANITIZE))

override CFLAGS := -std=gnu11 -O1 -g1 -fPIC -pthread -I$(ROOT)/csrc -MMD -MP \
	-Wall -Wextra -Wshadow -Wno-unused-parameter -Werror \
	$(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all) $(CFLAGS)
OBJECTS := $(patsubst $(ROOT)/%.c,$(OUT)/%.o,$(filter-out %/preload.c,$(wildcard $(ROOT)/csrc/*/*.c)))
TESTS := $(basename $(wildcard test_*.c))
PAGED_TESTS := huge_pages test_debug test_pool test_stress test_threads
FAILABLE := malloc calloc realloc aligned_alloc mmap munmap mremap mprotect madvise syscall pthread_create
PAGED := getpagesize mp_os_count_written mp_os_huge_page_size mp_os_move mmap munmap mremap mprotect madvise

.SECONDARY:
all: $(TESTS:%=run-%)
pages: $(PAGED_TESTS:%=pages-%)

run-%: $(OUT)/%
	$(RUN) $< $(ARGS)

pages-%: $(OUT)/paged-%
	PAGE_KIB=16 $(RUN) $<
	PAGE_KIB=64 $(RUN) $<

# The library is in a folder of its own, so that the program's $ORIGIN is not also the library's.
preload: $(OUT)/preloaded $(OUT)/preload/libmempool_preload.so
	$(or $(RUN_WITH),env) LD_PRELOAD=$(abspath $(word 2,$^)) $<

# The hand-written C of the Python modules. Other systems' configuration of Python is near enough.
bindings: $(patsubst $(ROOT)/%.c,$(OUT)/%.o,$(wildcard $(ROOT)/mempool/*/*.c))
$(OUT)/mempool/%.o: override CFLAGS += -DNPY_NO_DEPRECATED_API=NPY_1_22_API_VERSION $(HEADERS)

$(OUT)/test_faults: LDFLAGS += $(FAILABLE:%=-Wl,--wrap=%)

$(OUT)/paged-%: $(OUT)/tests/c/%.o $(OUT)/tests/c/large_pages.o $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $(PAGED:%=-Wl,--wrap=%) $^ -o $@ -ldl -lm

$(OUT)/%: $(OUT)/tests/c/%.o $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ -ldl -lm

$(OUT)/libmempool.so: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared $^ -o $@ -lm

$(OUT)/preload/libmempool_preload.so: $(OUT)/csrc/malloc/preload.o
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-Bsymbolic $< -o $@ -ldl

$(OUT)/%.o: $(ROOT)/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c $< -o $@

-include $(wildcard $(OUT)/*/*/*.d)
