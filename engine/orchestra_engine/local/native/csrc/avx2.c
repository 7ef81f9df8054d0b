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

/* One group, 16 outputs. The multiply wants one unsigned side and saturates at 16 bits; moving the
 * weights' signs onto the inputs satisfies the first and stays under the second. */
INLINE void accumulate_block(const int8_t *weights, const Group *tile, const int rows,
                             float (*sums)[PANEL], int column) {
    const whole_vec ones = _mm256_set1_epi16(1);
    whole_vec dots[4][2] = {0};
    _Pragma("GCC unroll 1") for (int k = 0; k < GROUP; k += 4, weights += 4 * PANEL) {
        __builtin_prefetch(weights + READ_AHEAD);
        whole_vec w[2], sizes[2];
        UNROLL for (int c = 0; c < 2; c++) {
            w[c] = _mm256_loadu_si256((const void *)(weights + 32 * c));
            sizes[c] = _mm256_abs_epi8(w[c]);
        }
        UNROLL for (int r = 0; r < rows; r++) {
            int32_t four;
            memcpy(&four, tile[r].q + k, 4);
            whole_vec inputs = _mm256_set1_epi32(four);
            UNROLL for (int c = 0; c < 2; c++) {
                whole_vec pairs = _mm256_maddubs_epi16(sizes[c], _mm256_sign_epi8(inputs, w[c]));
                /* As assembly, or GCC gathers all the products first and spills them. */
                __asm__ volatile("vpaddd %1, %0, %0"
                                 : "+x"(dots[r][c]) : "x"(_mm256_madd_epi16(pairs, ones)));
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < 2; c++) {
            vec *sum = (vec *)(sums[r] + column) + c;
            *sum = fused(_mm256_cvtepi32_ps(dots[r][c]), splat(tile[r].scale), *sum);
        }
}

#include "blocks.h"
#include "vector.h"
#include "matmul.h"
#include "attention.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const Kernels *avx2_kernels(void) {
    static const Kernels kernels = {"avx2", rotate, quantize, multiply, embed_position, store, attend};
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &kernels : NULL;
}
#else
const Kernels *avx2_kernels(void) { return NULL; }
#endif
