/* Attention over a paged float16 cache, for the instruction sets that have none of their own.
 * Keys are [page][head_dim][PAGE], and values [page][PAGE][head_dim].
 * The including file sets SPAN: how many vectors wide a tile of QUERIES accumulators may be. */

/* Stale slots are multiplied by a weight of zero, so the cache must never hold an infinity. */
INLINE vec fit_half(vec v) { return minimum(maximum(v, splat(-65504.0f)), splat(65504.0f)); }

static void store(Head head, int page, int slot, const float *key, const float *value) {
    size_t start = (size_t)page * PAGE * head.head_dim;
    uint16_t column[MAX_HEAD];
    for (int d = 0; d < head.head_dim; d += LANES) {
        save_half(column + d, fit_half(load(key + d)));
        save_half(head.values + start + slot * head.head_dim + d, fit_half(load(value + d)));
    }
    for (int d = 0; d < head.head_dim; d++) head.keys[start + d * PAGE + slot] = column[d];
}

INLINE void score(Head head, const int32_t *pages, const Query *queries, const int count,
                  int length, float *scores, size_t stride) {
    size_t page_size = (size_t)PAGE * head.head_dim;
    int last_page = (length - 1) / PAGE;
    float packed[MAX_HEAD][QUERIES];
    for (int d = 0; d < head.head_dim; d++)
        UNROLL for (int r = 0; r < count; r++) packed[d][r] = queries[r].query[d];
    for (int at = 0; at < length; at += SPAN * LANES) {
        const uint16_t *keys[SPAN], *coming[SPAN];
        ptrdiff_t to_values = head.values - head.keys; /* fetched now, in order, for `mix` */
        vec sums[QUERIES][SPAN];
        UNROLL for (int c = 0; c < SPAN; c++) {
            int position = at + c * LANES, page = position / PAGE;
            int next = page + (SPAN * LANES > PAGE ? SPAN * LANES / PAGE : 2);
            keys[c] = head.keys + pages[page < last_page ? page : last_page] * page_size
                      + position % PAGE;
            coming[c] = head.keys + pages[next < last_page ? next : last_page] * page_size;
            UNROLL for (int r = 0; r < count; r++) sums[r][c] = splat(0);
        }
        for (int pair = 0; pair < head.head_dim; pair += 2) { /* a pair is one cache line */
            UNROLL for (int c = 0; c < SPAN; c += PAGE / LANES) {
                __builtin_prefetch(coming[c] + pair * PAGE);
                if (count < QUERIES) __builtin_prefetch(keys[c] + to_values + pair * PAGE, 0, 2);
            }
            UNROLL for (int d = pair; d < pair + 2; d++) {
                vec k[SPAN];
                UNROLL for (int c = 0; c < SPAN; c++) k[c] = load_half(keys[c] + d * PAGE);
                UNROLL for (int r = 0; r < count; r++) {
                    vec q = splat(packed[d][r]);
                    UNROLL for (int c = 0; c < SPAN; c++) sums[r][c] = fused(q, k[c], sums[r][c]);
                }
            }
        }
        UNROLL for (int r = 0; r < count; r++)
            UNROLL for (int c = 0; c < SPAN; c++)
                save(scores + r * stride + at + c * LANES, sums[r][c]);
    }
}

/* Turns scores into weights, zero from `visible` to `length`. Returns 1 / their sum. */
INLINE float soften(float *scores, int visible, int length) {
    int padded = (visible + LANES - 1) / LANES * LANES, whole = visible / LANES * LANES;
    for (int i = visible; i < padded; i++) scores[i] = -INFINITY;
    vec largest = splat(-INFINITY), total = splat(0);
    for (int i = 0; i < padded; i += LANES) largest = maximum(largest, load(scores + i));
    float peak = max_lanes(largest);
    for (int i = 0; i < padded; i += LANES) {
        /* The floor keeps later products clear of denormals, which are slow. */
        vec weights = power_of_two(maximum(load(scores + i) - peak, splat(-80.0f)));
        save(scores + i, weights);
        if (i < whole) total += weights;
    }
    float sum = sum_lanes(total);
    for (int i = whole; i < visible; i++) sum += scores[i];
    for (int i = visible; i < length; i++) scores[i] = 0;
    return 1.0f / sum;
}

INLINE void mix(Head head, const int32_t *pages, const Query *queries, const int count, int length,
                const float *weights, size_t stride, const float *norms, int d, const int span) {
    size_t page_size = (size_t)PAGE * head.head_dim;
    int last_page = (length - 1) / PAGE;
    vec sums[QUERIES][2 * SPAN];
    UNROLL for (int r = 0; r < count; r++)
        UNROLL for (int c = 0; c < span; c++) sums[r][c] = splat(0);
    for (int page = 0; page <= last_page; page++) {
        const uint16_t *values = head.values + pages[page] * page_size + d;
        ptrdiff_t ahead = ((ptrdiff_t)pages[page + 2 < last_page ? page + 2 : last_page]
                           - pages[page]) * (ptrdiff_t)page_size;
        int end = page < last_page ? (page + 1) * PAGE : length;
        for (int at = page * PAGE; at < end; at++, values += head.head_dim) {
            UNROLL for (int c = 0; c < span; c += 32 / LANES)
                __builtin_prefetch(values + ahead + c * LANES);
            UNROLL for (int i = 0; i < count * span; i++) { /* the shorter side stays in registers */
                int r = span > count ? i % count : i / span, c = span > count ? i / count : i % span;
                sums[r][c] = fused(splat(weights[r * stride + at]), load_half(values + c * LANES),
                                   sums[r][c]);
            }
        }
    }
    UNROLL for (int r = 0; r < count; r++)
        UNROLL for (int c = 0; c < span; c++)
            save(queries[r].out + d + c * LANES, sums[r][c] * norms[r]);
}

INLINE void attend_fixed(Head head, const int32_t *pages, const Query *queries, const int count,
                         float *scores) {
    int length = 0;
    for (int r = 0; r < count; r++)
        if (queries[r].visible > length) length = queries[r].visible;
    size_t stride = (length + KEY_BLOCK - 1) / KEY_BLOCK * KEY_BLOCK;
    float norms[QUERIES];
    score(head, pages, queries, count, length, scores, stride);
    hide_unseen(queries, count, scores, stride);
    for (int r = 0; r < count; r++) norms[r] = soften(scores + r * stride, queries[r].visible, length);
    int d = 0;
    for (; 2 * count <= QUERIES && d + 2 * SPAN * LANES <= head.head_dim; d += 2 * SPAN * LANES)
        mix(head, pages, queries, count, length, scores, stride, norms, d, 2 * SPAN);
    for (; d + SPAN * LANES <= head.head_dim; d += SPAN * LANES)
        mix(head, pages, queries, count, length, scores, stride, norms, d, SPAN);
    for (; d < head.head_dim; d += LANES)
        mix(head, pages, queries, count, length, scores, stride, norms, d, 1);
}

#include "attend.h"
