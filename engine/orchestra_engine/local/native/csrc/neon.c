/* NEON with the dot product extension: Apple silicon, Graviton 2 and later, Raspberry Pi 5. */
#include "kernels.h"
#if defined(__aarch64__) && (defined(__APPLE__) || defined(__linux__))
#include <arm_neon.h>
#include <math.h>
#include <string.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

enum { LANES = 4, SPAN = 4, READ_AHEAD = 4096 };
typedef float32x4_t vec;
typedef int32x4_t whole_vec;

INLINE vec splat(float x) { return vdupq_n_f32(x); }
INLINE vec fused(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec maximum(vec a, vec b) { return vmaxnmq_f32(a, b); }
INLINE vec minimum(vec a, vec b) { return vminnmq_f32(a, b); }
INLINE whole_vec nearest(vec v) { return vcvtnq_s32_f32(v); }
INLINE float sum_lanes(vec v) { return vaddvq_f32(v); }
INLINE float max_lanes(vec v) { return vmaxvq_f32(v); }
INLINE vec load_half(const uint16_t *p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
INLINE void save_half(uint16_t *p, vec v) { vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(v))); }

INLINE void save_bytes(int8_t *p, whole_vec v) {
    int8x8_t bytes = vmovn_s16(vcombine_s16(vmovn_s32(v), vmovn_s32(v)));
    memcpy(p, &bytes, LANES);
}

INLINE vec hadamard_lanes(vec v) {
    v = fused(v, (vec){1, -1, 1, -1}, vrev64q_f32(v));
    return fused(v, (vec){1, 1, -1, -1}, vextq_f32(v, v, 2));
}

/* As assembly, so that the file builds for any 64-bit ARM and the choice is made at run time. */
#ifdef __ARM_FEATURE_DOTPROD
#define WITH_DOT_PRODUCT ""
#else
#define WITH_DOT_PRODUCT ".arch armv8.2-a+dotprod\n"
#endif
#define DOT(sum, weights, inputs, lane) \
    __asm__(WITH_DOT_PRODUCT "sdot %0.4s, %1.16b, %2.4b[" #lane "]" : "+w"(sum) : "w"(weights), "w"(inputs))

INLINE float input_reach(const vec *v) {
    vec largest = splat(1e-30f);
    UNROLL for (int i = 0; i < GROUP / LANES; i++) largest = maximum(largest, vabsq_f32(v[i]));
    return max_lanes(largest);
}

INLINE void set_offsets(Group *group) {} /* its weights stay signed */

/* One group, 16 outputs. */
INLINE void accumulate_block(const int8_t *weights, const Group *tile, const int rows,
                             float (*sums)[PANEL], int column) {
    whole_vec dots[4][4] = {0};
    for (int k = 0; k < GROUP; k += 16) {
        int8x16_t inputs[4];
        UNROLL for (int r = 0; r < rows; r++) inputs[r] = vld1q_s8(tile[r].q + k);
#define LANE(lane)                                                                  \
    __builtin_prefetch(weights + READ_AHEAD);                                       \
    UNROLL for (int c = 0; c < 4; c++) {                                            \
        int8x16_t w = vld1q_s8(weights + 16 * c);                                   \
        UNROLL for (int r = 0; r < rows; r++) DOT(dots[r][c], w, inputs[r], lane);  \
    }                                                                               \
    weights += 4 * PANEL;
        LANE(0) LANE(1) LANE(2) LANE(3)
#undef LANE
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < 4; c++) {
            float *sum = sums[r] + column + LANES * c;
            vst1q_f32(sum, fused(vcvtq_f32_s32(dots[r][c]), splat(tile[r].scale), vld1q_f32(sum)));
        }
}

/* Covers a tile with blocks of 4 rows and 16 outputs, since registers cannot hold all of it. */
static void accumulate(const int8_t *weights, int groups, const Group *tile, int rows,
                       float (*sums)[PANEL]) {
    for (int g = 0; g < groups; g++, tile += TILE, weights += GROUP * PANEL)
        for (int r = 0; r < rows; r += 4)
            for (int column = 0; column < PANEL; column += 16) {
                const int8_t *block = weights + 4 * column;
                switch (rows - r) {
                case 1: accumulate_block(block, tile + r, 1, sums + r, column); break;
                case 2: accumulate_block(block, tile + r, 2, sums + r, column); break;
                case 3: accumulate_block(block, tile + r, 3, sums + r, column); break;
                default: accumulate_block(block, tile + r, 4, sums + r, column);
                }
            }
}

#include "vector.h"
#include "matmul.h"
#include "position.h"
#include "floats.h"
#include "attention.h"

const Kernels *neon_kernels(void) {
    static const Kernels kernels = {"neon", 0, rotate, quantize, multiply, embed_position, store, attend, &float_kernels};
#ifdef __linux__
    if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return NULL;
#endif
    return &kernels;
}
#else
const Kernels *neon_kernels(void) { return NULL; }
#endif
