/* Packs a mask of any layout into the bitmap. */
#include <string.h>

#include "bitmap.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "mask bytes are read eight to a word");

/* Multiplying by this moves the low bit of byte k to bit 56 + k. */
#define GATHER_LOW_BITS UINT64_C(0x0102040810204080)

static inline uint64_t load_eight(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Zeros are never stored, so empty pages stay unbacked and the last word has no overrun. */
static inline void set_bits(uint64_t *words, int64_t first_bit, uint64_t bits) {
    int shift = first_bit & 63;
    uint64_t spill = bits >> 1 >> (63 - shift);
    if (bits) words[first_bit >> 6] |= bits << shift;
    if (spill) words[(first_bit >> 6) + 1] |= spill;
}

static inline void deposit_run(uint64_t *words, int64_t first_bit, const uint8_t *mask,
                               int64_t length, int64_t stride) {
    int64_t done = 0;
    for (; stride == 1 && done + 64 <= length; done += 64) {
        uint64_t bits = 0;
        for (int k = 0; k < 64; k += 8)
            bits |= load_eight(mask + done + k) * GATHER_LOW_BITS >> 56 << k;
        set_bits(words, first_bit + done, bits);
    }
    for (; done < length; done += 64) {
        uint64_t bits = 0;
        for (int64_t k = length - done < 64 ? length - done : 64; k--;)
            bits = bits * 2 + mask[(done + k) * stride];
        set_bits(words, first_bit + done, bits);
    }
}

/* Deposits eight runs that are interleaved in the mask: each load serves all of them. */
static inline void deposit_eight_runs(uint64_t *words, int64_t first_bit, const uint8_t *mask,
                                      int64_t run_spacing, mp_mask_axis along) {
    int64_t done = 0;
    for (; done + 64 <= along.length; done += 64) {
        uint8_t packed[8][8];
        for (int group = 0; group < 8; group++) {
            uint64_t byte_per_run = 0;
            for (int k = 0; k < 8; k++)
                byte_per_run |= load_eight(mask + (done + group * 8 + k) * along.byte_stride) << k;
            memcpy(packed[group], &byte_per_run, 8);
        }
        for (int run = 0; run < 8; run++) {
            uint64_t bits = 0;
            for (int group = 0; group < 8; group++)
                bits |= (uint64_t)packed[group][run] << group * 8;
            set_bits(words, first_bit + run * run_spacing + done, bits);
        }
    }
    for (int run = 0; run < 8 && done < along.length; run++)
        deposit_run(words, first_bit + run * run_spacing + done,
                    mask + run + done * along.byte_stride, along.length - done, along.byte_stride);
}

MP_BITMAP_HOT
static void deposit_plane(uint64_t *words, int64_t first_bit, const uint8_t *mask,
                          mp_mask_axis across, mp_mask_axis along) {
    int64_t run = 0;
    for (; across.byte_stride == 1 && run + 8 <= across.length; run += 8)
        deposit_eight_runs(words, first_bit + run * across.bit_stride, mask + run,
                           across.bit_stride, along);
    for (; run < across.length; run++)
        deposit_run(words, first_bit + run * across.bit_stride, mask + run * across.byte_stride,
                    along.length, along.byte_stride);
}

void mp_bitmap_deposit(uint64_t *words, int64_t first_bit, const uint8_t *mask,
                       const mp_mask_axis *axes, int rank) {
    if (rank == 2) {
        deposit_plane(words, first_bit, mask, axes[0], axes[1]);
        return;
    }
    for (int64_t i = 0; i < axes->length; i++)
        mp_bitmap_deposit(words, first_bit + i * axes->bit_stride, mask + i * axes->byte_stride,
                          axes + 1, rank - 1);
}
