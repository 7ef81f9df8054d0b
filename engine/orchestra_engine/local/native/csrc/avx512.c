/* AVX-512 with VNNI: AMD Zen 4 and later, Intel Xeon since Cascade Lake. */
#include "kernels.h"
#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma")
#endif

#include "avx512.h"

/* As assembly, because GCC copies the intrinsic's accumulator through a second register. */
INLINE whole_vec dot(whole_vec sum, whole_vec unsigned_bytes, whole_vec signed_bytes) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sum;
}

INLINE float input_reach(const vec *v) {
    vec largest = splat(1e-30f);
    UNROLL for (int i = 0; i < GROUP / LANES; i++) largest = maximum(largest, maximum(v[i], -v[i]));
    return max_lanes(largest);
}

INLINE void set_offsets(Group *group) {
    whole_vec sums = dot(_mm512_setzero_si512(), _mm512_set1_epi8(1), _mm512_loadu_si512(group->q));
    group->offsets[0] = -128 * _mm512_reduce_add_epi32(sums);
}

INLINE void accumulate_fixed(const int8_t *weights, int groups, const Group *tile, const int rows,
                             float (*sums)[PANEL]) {
    for (int g = 0; g < groups; g++, tile += TILE) {
        whole_vec low[TILE], high[TILE];
        UNROLL for (int r = 0; r < rows; r++) low[r] = high[r] = _mm512_set1_epi32(tile[r].offsets[0]);
        _Pragma("GCC unroll 2") for (int k = 0; k < GROUP; k += 4, weights += 4 * PANEL) {
            __builtin_prefetch(weights + READ_AHEAD);
            __builtin_prefetch(weights + READ_AHEAD + 64);
            whole_vec first = _mm512_loadu_si512(weights);
            whole_vec second = _mm512_loadu_si512(weights + 64);
            UNROLL for (int r = 0; r < rows; r++) {
                whole_vec inputs = four_bytes(tile[r].q + k);
                low[r] = dot(low[r], first, inputs);
                high[r] = dot(high[r], second, inputs);
            }
        }
        __asm__("" ::: "memory"); /* or GCC keeps a second copy of the sums on the stack */
        UNROLL for (int r = 0; r < rows; r++) {
            vec scale = splat(tile[r].scale), *sum = (vec *)sums[r];
            sum[0] = fused(_mm512_cvtepi32_ps(low[r]), scale, sum[0]);
            sum[1] = fused(_mm512_cvtepi32_ps(high[r]), scale, sum[1]);
        }
    }
}

static __attribute__((noinline)) void accumulate(const int8_t *weights, int groups,
                                                 const Group *tile, int rows, float (*sums)[PANEL]) {
    switch (rows) {
#define CASE(n) case n: accumulate_fixed(weights, groups, tile, n, sums); break;
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
        CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12)
#undef CASE
    }
}

#include "vector.h"
#include "matmul.h"
#include "position.h"
#include "floats.h"
#include "attention_vnni.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const Kernels *avx512_kernels(void) {
    static const Kernels kernels = {"avx512", 128, rotate, quantize, multiply, embed_position, store, attend, &float_kernels};
    int usable = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw")
                 && __builtin_cpu_supports("avx512vl");
    return usable ? &kernels : NULL;
}
#else
const Kernels *avx512_kernels(void) { return NULL; }
#endif
