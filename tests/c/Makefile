# The C core's tests. `make -C tests/c SANITIZE=thread` builds and runs them all.
SANITIZE ?= address,undefined
ROOT := ../..
comma := ,
OUT := $(ROOT)/build/c-$(subst $(comma),-,$(SANITIZE))

override CFLAGS += -std=gnu11 -O1 -g -pthread -I$(ROOT)/csrc -MMD -MP \
	-Wall -Wextra -Wshadow -Wno-unused-parameter -Werror \
	-fsanitize=$(SANITIZE) -fno-sanitize-recover=all
OBJECTS := $(patsubst $(ROOT)/%.c,$(OUT)/%.o,$(filter-out %/preload.c,$(wildcard $(ROOT)/csrc/*/*.c)))
TESTS := $(basename $(wildcard test_*.c))
FAILABLE := malloc calloc aligned_alloc mmap munmap mremap mprotect madvise syscall pthread_create

.SECONDARY:
all: $(TESTS:%=run-%)

run-%: $(OUT)/%
	$< $(ARGS)

$(OUT)/test_faults: LDFLAGS += $(FAILABLE:%=-Wl,--wrap=%)

$(OUT)/%: %.c $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $< $(OBJECTS) -o $@ -ldl -lm

$(OUT)/%.o: $(ROOT)/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c $< -o $@

-include $(OBJECTS:.o=.d) $(wildcard $(OUT)/*.d)
