/* Attention in integers, which VNNI multiplies two to four times as fast as floats.
 *
 * Keys and queries have 16 bits, since an error in a score is exponentiated. Values have 8, and so
 * have the weights that mix them, scaled afresh in each block so that one heavy key does not round
 * the others to nothing.
 *
 * A page of keys is [head_dim / 2][PAGE][2]. A page of values is [PAGE / 4][head_dim][4], then
 * PAGE float scales of the keys, then PAGE of the values. */
enum { BLOCK_PAGES = KEY_BLOCK / PAGE, SLAB = 4 /* vectors of outputs mixed in one sweep */ };

INLINE int16_t *key_page(Head head, int page) {
    return (int16_t *)head.keys + (size_t)page * PAGE * head.head_dim;
}
INLINE int8_t *value_page(Head head, int page) {
    return (int8_t *)(head.values + (size_t)page * PAGE * head.head_dim);
}
INLINE float *key_scales(Head head, int page) {
    return (float *)(value_page(head, page) + PAGE * head.head_dim);
}
INLINE float *value_scales(Head head, int page) { return key_scales(head, page) + PAGE; }

INLINE whole_vec dot_words(whole_vec sum, whole_vec a, whole_vec b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

/* Scales a head to a length of 32,000, so that no product of two overflows. Returns the scale. */
INLINE float to_words(const float *head, int head_dim, int16_t *words) {
    vec squares = splat(1e-30f);
    for (int d = 0; d < head_dim; d += LANES) squares = fused(load(head + d), load(head + d), squares);
    float scale = sqrtf(sum_lanes(squares)) * (1.0f / 32000), inverse = 1.0f / scale;
    for (int d = 0; d < head_dim; d += LANES)
        _mm256_storeu_si256((void *)(words + d), _mm512_cvtepi32_epi16(nearest(load(head + d) * inverse)));
    return scale;
}

static void store(Head head, int page, int slot, const float *key, const float *value) {
    int16_t words[MAX_HEAD], *keys = key_page(head, page) + 2 * slot;
    key_scales(head, page)[slot] = to_words(key, head.head_dim, words);
    for (int d = 0; d < head.head_dim; d += 2) memcpy(keys + d * PAGE, words + d, 4);
    vec largest = splat(1e-15f);
    for (int d = 0; d < head.head_dim; d += LANES)
        largest = maximum(largest, _mm512_abs_ps(load(value + d)));
    float peak = max_lanes(largest);
    value_scales(head, page)[slot] = peak * (1.0f / 127);
    int8_t *values = value_page(head, page) + slot / 4 * 4 * head.head_dim;
    for (int d = 0; d < head.head_dim; d += LANES) {
        whole_vec bytes = _mm512_slli_epi32(nearest(load(value + d) * (127 / peak)), 8 * (slot % 4));
        _mm512_mask_storeu_epi8(values + 4 * d, 0x1111111111111111ULL << slot % 4, bytes);
    }
}

/* The pages of a block, where those past the end stand in as the last. */
INLINE int page_at(const int32_t *pages, int index, int last) { return pages[index < last ? index : last]; }

INLINE __mmask16 seen_from(int position, int visible) {
    int count = visible - position;
    return count >= LANES ? 0xFFFF : count <= 0 ? 0 : (1 << count) - 1;
}

INLINE void score(Head head, const int32_t *pages, const Query *queries, const int count, int length,
                  float *scores, size_t stride) {
    int last = (length - 1) / PAGE;
    int16_t words[QUERIES][MAX_HEAD];
    float scales[QUERIES];
    for (int r = 0; r < count; r++) scales[r] = to_words(queries[r].query, head.head_dim, words[r]);
    for (int first = 0; first <= last; first += BLOCK_PAGES) {
        const int16_t *keys[BLOCK_PAGES], *coming[BLOCK_PAGES];
        whole_vec sums[QUERIES][BLOCK_PAGES];
        UNROLL for (int c = 0; c < BLOCK_PAGES; c++) {
            keys[c] = key_page(head, page_at(pages, first + c, last));
            coming[c] = key_page(head, page_at(pages, first + BLOCK_PAGES + c, last));
            __builtin_prefetch(key_scales(head, page_at(pages, first + c, last)));
            __builtin_prefetch(value_scales(head, page_at(pages, first + c, last)));
            UNROLL for (int r = 0; r < count; r++) sums[r][c] = _mm512_setzero_si512();
        }
        for (int d = 0; d < head.head_dim; d += 2) {
            whole_vec k[BLOCK_PAGES];
            UNROLL for (int c = 0; c < BLOCK_PAGES; c++) {
                __builtin_prefetch(coming[c] + d * PAGE);
                k[c] = _mm512_loadu_si512(keys[c] + d * PAGE);
            }
            UNROLL for (int r = 0; r < count; r++) {
                whole_vec q = four_bytes(words[r] + d);
                UNROLL for (int c = 0; c < BLOCK_PAGES; c++) sums[r][c] = dot_words(sums[r][c], q, k[c]);
            }
        }
        UNROLL for (int c = 0; c < BLOCK_PAGES; c++) {
            vec scale = load(key_scales(head, page_at(pages, first + c, last)));
            UNROLL for (int r = 0; r < count; r++)
                save(scores + r * stride + (first + c) * PAGE,
                     _mm512_cvtepi32_ps(sums[r][c]) * scale * scales[r]);
        }
    }
}

/* 2 to the power x, to one part in 10,000, which is finer than the byte that it becomes. */
INLINE vec rough_power_of_two(vec x) {
    vec part = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    vec series = fused(splat(0.07802452f), part, splat(0.22606716f));
    series = fused(fused(series, part, splat(0.69583356f)), part, splat(0.99992522f));
    return _mm512_scalef_ps(series, x);
}

/* Overwrites each block of scores with its weights, as KEY_BLOCK bytes and then a float scale.
 * Returns 1 / the sum of the weights. */
static float soften(Head head, const int32_t *pages, float *scores, int visible, int length) {
    int last = (visible - 1) / PAGE, at;
    for (at = last * PAGE; at < (visible + KEY_BLOCK - 1) / KEY_BLOCK * KEY_BLOCK; at += LANES)
        _mm512_mask_storeu_ps(scores + at, ~seen_from(at, visible), splat(-1e30f));
    vec largest[BLOCK_PAGES], total = splat(0);
    UNROLL for (int c = 0; c < BLOCK_PAGES; c++) largest[c] = splat(-1e30f);
    for (at = 0; at < visible; at += KEY_BLOCK)
        UNROLL for (int c = 0; c < BLOCK_PAGES; c++)
            largest[c] = maximum(largest[c], load(scores + at + c * PAGE));
    float peak = max_lanes(maximum(maximum(largest[0], largest[1]), maximum(largest[2], largest[3])));
    const whole_vec order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    for (at = 0; at < visible; at += KEY_BLOCK) {
        vec w[BLOCK_PAGES];
        UNROLL for (int c = 0; c < BLOCK_PAGES; c++) {
            /* The floor keeps later products clear of denormals, which are slow. */
            w[c] = rough_power_of_two(maximum(load(scores + at + c * PAGE) - peak, splat(-50.0f)));
            __mmask16 seen = at + KEY_BLOCK <= visible ? 0xFFFF : seen_from(at + c * PAGE, visible);
            total = _mm512_mask_add_ps(total, seen, total, w[c]);
            w[c] = _mm512_maskz_mul_ps(
                seen, w[c], load(value_scales(head, page_at(pages, at / PAGE + c, last))));
        }
        float heaviest = max_lanes(maximum(maximum(w[0], w[1]), maximum(w[2], w[3])));
        vec up = splat(255 / heaviest);
        whole_vec bytes = _mm512_packus_epi16(_mm512_packus_epi32(nearest(w[0] * up), nearest(w[1] * up)),
                                              _mm512_packus_epi32(nearest(w[2] * up), nearest(w[3] * up)));
        _mm512_storeu_si512(scores + at, _mm512_permutexvar_epi32(order, bytes));
        scores[at + LANES] = heaviest * (1.0f / 255);
    }
    for (; at < length; at += KEY_BLOCK) scores[at + LANES] = 0;
    return 1.0f / sum_lanes(total);
}

INLINE void mix(Head head, const int32_t *pages, const Query *queries, const int count, int length,
                const float *weights, size_t stride, const float *norms, int d, const int span) {
    int last = (length - 1) / PAGE;
    vec totals[QUERIES][SLAB] = {0};
    for (int first = 0; first <= last; first += BLOCK_PAGES, weights += KEY_BLOCK) {
        whole_vec sums[QUERIES][SLAB];
        UNROLL for (int r = 0; r < count; r++)
            UNROLL for (int c = 0; c < span; c++) sums[r][c] = _mm512_setzero_si512();
        for (int page = first; page < first + BLOCK_PAGES && page <= last; page++) {
            const int8_t *values = value_page(head, pages[page]) + 4 * d;
            const int8_t *coming = value_page(head, page_at(pages, page + BLOCK_PAGES, last)) + 4 * d;
            _Pragma("GCC unroll 1") for (int four = 0; four < PAGE / 4; four++) {
                whole_vec v[SLAB];
                UNROLL for (int c = 0; c < span; c++) {
                    __builtin_prefetch(coming + 4 * (four * head.head_dim + c * LANES));
                    v[c] = _mm512_loadu_si512(values + 4 * (four * head.head_dim + c * LANES));
                }
                UNROLL for (int r = 0; r < count; r++) {
                    whole_vec w = four_bytes(weights + r * stride + (page - first) * (PAGE / 4) + four);
                    UNROLL for (int c = 0; c < span; c++) sums[r][c] = dot(sums[r][c], w, v[c]);
                }
            }
        }
        __asm__("" : "+m"(totals)); /* the registers are for `sums` */
        UNROLL for (int r = 0; r < count; r++)
            UNROLL for (int c = 0; c < span; c++)
                totals[r][c] = fused(_mm512_cvtepi32_ps(sums[r][c]), splat(weights[r * stride + LANES]),
                                     totals[r][c]);
    }
    UNROLL for (int r = 0; r < count; r++)
        UNROLL for (int c = 0; c < span; c++) save(queries[r].out + d + c * LANES, totals[r][c] * norms[r]);
}

INLINE void attend_fixed(Head head, const int32_t *pages, const Query *queries, const int count,
                         float *scores) {
    int length = 0, d = 0;
    for (int r = 0; r < count; r++)
        if (queries[r].visible > length) length = queries[r].visible;
    size_t stride = (length + KEY_BLOCK - 1) / KEY_BLOCK * KEY_BLOCK;
    float norms[QUERIES];
    score(head, pages, queries, count, length, scores, stride);
    hide_unseen(queries, count, scores, stride);
    for (int r = 0; r < count; r++)
        norms[r] = soften(head, pages, scores + r * stride, queries[r].visible, length);
    for (; d + SLAB * LANES <= head.head_dim; d += SLAB * LANES)
        mix(head, pages, queries, count, length, scores, stride, norms, d, SLAB);
    for (; d < head.head_dim; d += LANES)
        mix(head, pages, queries, count, length, scores, stride, norms, d, 1);
}

#include "attend.h"
