/* Float helpers over the including file's `vec` of LANES floats. */
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));

INLINE vec load(const float *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void save(float *to, vec v) { memcpy(to, &v, sizeof v); }

/* 2 to the power x, to 2 parts in 10 million; x is clamped to what a float can hold. */
INLINE vec power_of_two(vec x) {
    x = minimum(maximum(x, splat(-125.0f)), splat(125.0f));
    ivec whole = (ivec)nearest(x);
    vec part = x - __builtin_convertvector(whole, vec);
    vec series = splat(1.5403530e-4f); /* ln(2)^k / k! */
    series = fused(series, part, splat(1.3333558e-3f));
    series = fused(series, part, splat(9.6181291e-3f));
    series = fused(series, part, splat(5.5504109e-2f));
    series = fused(series, part, splat(2.4022651e-1f));
    series = fused(series, part, splat(6.9314718e-1f));
    series = fused(series, part, splat(1.0f));
    return (vec)((ivec)series + (whole << 23));
}

/* x / (1 + 2 ^ (x * this)) is within 0.0005 of GELU. */
INLINE vec gelu_slope(vec x) { return fused(x * x, splat(-0.10294324f), splat(-2.30220820f)); }

INLINE float inverse_rms(const float *row, int width, float eps) {
    vec squares = splat(0);
    int i = 0;
    for (; i + LANES <= width; i += LANES) squares = fused(load(row + i), load(row + i), squares);
    float total = sum_lanes(squares);
    for (; i < width; i++) total += row[i] * row[i];
    return 1.0f / sqrtf(total / width + eps);
}
