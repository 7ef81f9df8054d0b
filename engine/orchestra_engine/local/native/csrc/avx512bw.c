/* AVX-512 without VNNI: Intel's Skylake Xeons. */
#include "kernels.h"
#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,fma")
#endif

#include "avx512.h"
#include "chains.h"

enum { SPAN = 4 };

INLINE vec load_half(const uint16_t *p) { return _mm512_cvtph_ps(_mm256_loadu_si256((void *)p)); }
INLINE void save_half(uint16_t *p, vec v) { _mm256_storeu_si256((void *)p, _mm512_cvtps_ph(v, 0)); }

INLINE float input_reach(const vec *v) {
    vec largest = splat(1e-30f), norms = splat(0);
    UNROLL for (int i = 0; i < GROUP / LANES; i++) {
        vec pair = v[i] + _mm512_permute_ps(v[i], 0xB1), squares = v[i] * v[i];
        largest = maximum(largest, maximum(_mm512_abs_ps(v[i]), _mm512_abs_ps(pair)));
        squares += _mm512_permute_ps(squares, 0xB1);
        squares += _mm512_shuffle_f32x4(squares, squares, 0xB1);
        norms = maximum(norms, squares + _mm512_shuffle_f32x4(squares, squares, 0x4E));
    }
    return max_lanes(maximum(largest, _mm512_sqrt_ps(norms) * (127.0f / INPUT_NORM)));
}

/* A group's weights for 16 outputs stay in registers while the rows go by. */
INLINE void accumulate_group(const int8_t *weights, const Group *tile, int rows, float *sums) {
    const whole_vec ones = _mm512_set1_epi16(1);
    whole_vec w[GROUP / 4];
    UNROLL for (int step = 0; step < GROUP / 4; step++) {
        __builtin_prefetch(weights + step * 4 * PANEL + READ_AHEAD);
        w[step] = _mm512_loadu_si512(weights + step * 4 * PANEL);
    }
    _Pragma("GCC unroll 1") do {
        whole_vec wide = _mm512_setzero_si512();
        UNROLL for (int chain = 0; chain < GROUP / 16; chain++) {
            whole_vec narrow = four_bytes(tile->offsets + chain);
            UNROLL for (int step = 4 * chain; step < 4 * chain + 4; step++)
                narrow = _mm512_add_epi16(narrow, _mm512_maddubs_epi16(w[step], four_bytes(tile->q + 4 * step)));
            wide = _mm512_add_epi32(wide, _mm512_madd_epi16(narrow, ones));
        }
        _mm512_store_ps(sums, fused(_mm512_cvtepi32_ps(wide), splat(tile->scale), _mm512_load_ps(sums)));
    } while (tile++, sums += PANEL, --rows);
}

static __attribute__((noinline)) void accumulate(const int8_t *weights, int groups,
                                                 const Group *tile, int rows, float (*sums)[PANEL]) {
    for (int g = 0; g < groups; g++, tile += TILE, weights += GROUP * PANEL)
        UNROLL for (int c = 0; c < PANEL; c += LANES) accumulate_group(weights + 4 * c, tile, rows, sums[0] + c);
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

const Kernels *avx512bw_kernels(void) {
    static const Kernels kernels = {"avx512bw", 128, rotate, quantize, multiply, embed_position, store, attend, &float_kernels};
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") ? &kernels : NULL;
}
#else
const Kernels *avx512bw_kernels(void) { return NULL; }
#endif
