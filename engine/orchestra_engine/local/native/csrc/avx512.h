/* Vectors of 16 floats, for AVX-512 with VNNI and without. */
enum { LANES = 16, READ_AHEAD = 4096 };
typedef __m512 vec;
typedef __m512i whole_vec;

INLINE vec splat(float x) { return _mm512_set1_ps(x); }
INLINE vec fused(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec maximum(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec minimum(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE whole_vec nearest(vec v) { return _mm512_cvtps_epi32(v); }
INLINE float sum_lanes(vec v) { return _mm512_reduce_add_ps(v); }
INLINE float max_lanes(vec v) { return _mm512_reduce_max_ps(v); }
INLINE void save_bytes(int8_t *p, whole_vec v) { _mm_storeu_si128((void *)p, _mm512_cvtepi32_epi8(v)); }

INLINE vec butterfly(vec v, vec partner, __mmask16 upper) {
    return _mm512_mask_sub_ps(v + partner, upper, partner, v);
}

INLINE vec hadamard_lanes(vec v) {
    v = butterfly(v, _mm512_permute_ps(v, 0xB1), 0xAAAA);
    v = butterfly(v, _mm512_permute_ps(v, 0x4E), 0xCCCC);
    v = butterfly(v, _mm512_shuffle_f32x4(v, v, 0xB1), 0xF0F0);
    return butterfly(v, _mm512_shuffle_f32x4(v, v, 0x4E), 0xFF00);
}

INLINE whole_vec four_bytes(const void *from) {
    int32_t four;
    memcpy(&four, from, 4);
    return _mm512_set1_epi32(four);
}
