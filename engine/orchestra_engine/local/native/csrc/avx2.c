/* AVX2 with FMA and F16C: nearly every x86 CPU since 2013. */
#include "kernels.h"
#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

enum { LANES = 8, SPAN = 2, READ_AHEAD = 4096 };
typedef __m256 vec;
typedef __m256i whole_vec;

INLINE vec splat(float x) { return _mm256_set1_ps(x); }
INLINE vec fused(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec maximum(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec minimum(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE whole_vec nearest(vec v) { return _mm256_cvtps_epi32(v); }
INLINE vec load_half(const uint16_t *p) { return _mm256_cvtph_ps(_mm_loadu_si128((void *)p)); }
INLINE void save_half(uint16_t *p, vec v) { _mm_storeu_si128((void *)p, _mm256_cvtps_ph(v, 0)); }

INLINE vec swap_ones(vec v) { return _mm256_permute_ps(v, 0xB1); }
INLINE vec swap_twos(vec v) { return _mm256_permute_ps(v, 0x4E); }
INLINE vec swap_fours(vec v) { return _mm256_permute2f128_ps(v, v, 1); }

INLINE float sum_lanes(vec v) {
    v += swap_fours(v), v += swap_twos(v), v += swap_ones(v);
    return v[0];
}

INLINE float max_lanes(vec v) {
    v = maximum(v, swap_fours(v)), v = maximum(v, swap_twos(v)), v = maximum(v, swap_ones(v));
    return v[0];
}

INLINE void save_bytes(int8_t *p, whole_vec v) {
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    _mm_storel_epi64((void *)p, _mm_packs_epi16(words, words));
}

INLINE vec hadamard_lanes(vec v) {
    v = fused(v, (vec){1, -1, 1, -1, 1, -1, 1, -1}, swap_ones(v));
    v = fused(v, (vec){1, 1, -1, -1, 1, 1, -1, -1}, swap_twos(v));
    return fused(v, (vec){1, 1, 1, 1, -1, -1, -1, -1}, swap_fours(v));
}

#include "chains.h"

INLINE float input_reach(const vec *v) {
    vec largest = splat(1e-30f), norms = splat(0);
    UNROLL for (int i = 0; i < GROUP / LANES; i += 2) {
        UNROLL for (int j = i; j < i + 2; j++) {
            vec pair = v[j] + swap_ones(v[j]);
            largest = maximum(largest, maximum(maximum(v[j], -v[j]), maximum(pair, -pair)));
        }
        vec squares = fused(v[i], v[i], v[i + 1] * v[i + 1]);
        squares += swap_ones(squares);
        norms = maximum(norms, squares + swap_fours(squares));
    }
    return max_lanes(maximum(largest, _mm256_sqrt_ps(norms) * (127.0f / INPUT_NORM)));
}

INLINE whole_vec four_bytes(const void *from) {
    int32_t four;
    memcpy(&four, from, 4);
    return _mm256_set1_epi32(four);
}

/* 16 inputs and 16 outputs, whose weights stay in registers while the rows go by. */
INLINE void accumulate_chain(const int8_t *weights, const Group *tile, int rows, const int chain,
                             whole_vec (*dots)[PANEL / LANES], float (*sums)[PANEL], const int half) {
    const whole_vec ones = _mm256_set1_epi16(1);
    size_t ahead = rows < 7 ? 512 * (rows + 1) : READ_AHEAD; /* too far slows a narrow pass */
    whole_vec w[4][2];
    UNROLL for (int step = 0; step < 4; step++) {
        const int8_t *line = weights + (4 * chain + step) * 4 * PANEL + 64 * half;
        __builtin_prefetch(line + ahead);
        UNROLL for (int c = 0; c < 2; c++) w[step][c] = _mm256_loadu_si256((const void *)(line + 32 * c));
    }
    _Pragma("GCC unroll 1") do {
        whole_vec narrow[2];
        narrow[0] = narrow[1] = four_bytes(tile->offsets + chain);
        UNROLL for (int step = 0; step < 4; step++) {
            whole_vec inputs = four_bytes(tile->q + 16 * chain + 4 * step);
            UNROLL for (int c = 0; c < 2; c++) {
                narrow[c] = _mm256_add_epi16(narrow[c], _mm256_maddubs_epi16(w[step][c], inputs));
                __asm__("" : "+x"(narrow[c])); /* or GCC gathers the products first, and spills */
            }
        }
        UNROLL for (int c = 0; c < 2; c++) {
            whole_vec *dot = *dots + 2 * half + c, wide = _mm256_madd_epi16(narrow[c], ones);
            vec *sum = (vec *)*sums + 2 * half + c;
            if (chain) wide = _mm256_add_epi32(wide, *dot);
            if (chain < GROUP / 16 - 1) *dot = wide;
            else *sum = fused(_mm256_cvtepi32_ps(wide), splat(tile->scale), *sum);
        }
    } while (tile++, dots++, sums++, --rows);
}

static __attribute__((noinline)) void accumulate(const int8_t *weights, int groups,
                                                 const Group *tile, int rows, float (*sums)[PANEL]) {
    whole_vec dots[TILE][PANEL / LANES];
    for (int g = 0; g < groups; g++, tile += TILE, weights += GROUP * PANEL)
        UNROLL for (int chain = 0; chain < GROUP / 16; chain++)
            UNROLL for (int half = 0; half < 2; half++)
                accumulate_chain(weights, tile, rows, chain, dots, sums, half);
}

#include "vector.h"
#include "matmul.h"
#include "position.h"
#include "floats.h"
#include "attention.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const Kernels *avx2_kernels(void) {
    static const Kernels kernels = {"avx2", 128, rotate, quantize, multiply, embed_position, store, attend, &float_kernels};
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &kernels : NULL;
}
#else
const Kernels *avx2_kernels(void) { return NULL; }
#endif
