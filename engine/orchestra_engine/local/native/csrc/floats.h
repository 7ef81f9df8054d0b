/* The float kernels of training, compiled once for each instruction set. Widths are multiples of 16. */
enum { TILE_VECS = LANES == 8 ? 2 : 4, TILE_ROWS = 6 };

INLINE void product_tile(Left a, const float *b, size_t b_stride, float *c, size_t c_stride, int depth,
                         int adds, const int rows, const int vecs) {
    vec sums[2 * TILE_ROWS][TILE_VECS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vecs; v++) sums[r][v] = adds ? load(c + r * c_stride + v * LANES) : splat(0);
    for (int k = 0; k < depth; k++, a.values += a.column_stride, b += b_stride)
        UNROLL for (int r = 0; r < rows; r++) {
            vec factor = splat(a.values[r * a.row_stride]);
            UNROLL for (int v = 0; v < vecs; v++) sums[r][v] = fused(factor, load(b + v * LANES), sums[r][v]);
        }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vecs; v++) save(c + r * c_stride + v * LANES, sums[r][v]);
}

INLINE void product_strip(Left a, const float *b, size_t b_stride, float *c, size_t c_stride, int rows,
                          int depth, int adds, const int vecs) {
#define TILES_OF(count)                                                                          \
    for (; rows >= count; rows -= count, a.values += count * a.row_stride, c += count * c_stride) \
        product_tile(a, b, b_stride, c, c_stride, depth, adds, count, vecs);
    if (vecs == 1) TILES_OF(2 * TILE_ROWS)
    TILES_OF(TILE_ROWS) TILES_OF(4) TILES_OF(1)
#undef TILES_OF
}

static void product(Left a, const float *b, size_t b_stride, float *c, size_t c_stride, int rows, int columns,
                    int depth, int adds) {
    int at = 0;
    for (; at + TILE_VECS * LANES <= columns; at += TILE_VECS * LANES)
        product_strip(a, b + at, b_stride, c + at, c_stride, rows, depth, adds, TILE_VECS);
    for (; at < columns; at += LANES) product_strip(a, b + at, b_stride, c + at, c_stride, rows, depth, adds, 1);
}

INLINE float mean_of(const float *row, int width) {
    vec total = splat(0);
    for (int i = 0; i < width; i += LANES) total += load(row + i);
    return sum_lanes(total) / width;
}

INLINE float inverse_deviation(const float *row, int width, float mean, float eps) {
    vec total = splat(0);
    for (int i = 0; i < width; i += LANES) total = fused(load(row + i) - mean, load(row + i) - mean, total);
    return 1.0f / sqrtf(sum_lanes(total) / width + eps);
}

static void norm(const float *row, const float *gain, int width, float eps, float *out) {
    float mean = mean_of(row, width), scale = inverse_deviation(row, width, mean, eps);
    for (int i = 0; i < width; i += LANES) save(out + i, (load(row + i) - mean) * scale * load(gain + i));
}

static void norm_backward(const float *row, const float *gain, int width, float eps, const float *d_out,
                          float *d_row) {
    float mean = mean_of(row, width), scale = inverse_deviation(row, width, mean, eps);
    vec total = splat(0), along = splat(0);
    for (int i = 0; i < width; i += LANES) {
        vec d = load(d_out + i) * load(gain + i);
        total += d, along = fused(d, load(row + i) - mean, along);
    }
    float shift = sum_lanes(total) / width, slope = sum_lanes(along) / width * scale * scale;
    for (int i = 0; i < width; i += LANES) {
        vec d = load(d_out + i) * load(gain + i) - shift - (load(row + i) - mean) * slope;
        save(d_row + i, fused(d, splat(scale), load(d_row + i)));
    }
}

static void gate(const float *both, int inner, float *out) {
    for (int i = 0; i < inner; i += LANES) {
        vec x = load(both + i);
        save(out + i, x * load(both + inner + i) / (1.0f + power_of_two(x * gelu_slope(x))));
    }
}

static void gate_backward(const float *both, int inner, const float *d_out, float *d_both) {
    for (int i = 0; i < inner; i += LANES) {
        vec x = load(both + i), d = load(d_out + i);
        vec open = 1.0f / (1.0f + power_of_two(minimum(x * gelu_slope(x), splat(60.0f))));
        vec steepness = fused(x * x, splat(0.21406445f), splat(1.59576912f));
        save(d_both + i, d * load(both + inner + i) * open * fused(x * (1.0f - open), steepness, splat(1.0f)));
        save(d_both + inner + i, d * x * open);
    }
}

static void softmax(float *scores, int first, int end, int width) {
    for (int i = 0; i < first; i++) scores[i] = -1e30f;
    for (int i = end; i < width; i++) scores[i] = -1e30f;
    vec largest = splat(-1e30f), total = splat(0);
    for (int i = 0; i < width; i += LANES) largest = maximum(largest, load(scores + i));
    float peak = max_lanes(largest);
    for (int i = 0; i < width; i += LANES) {
        /* The floor keeps later products clear of denormals, which are slow. */
        vec weights = power_of_two(maximum(load(scores + i) - peak, splat(-40.0f)));
        save(scores + i, weights), total += weights;
    }
    float share = 1.0f / sum_lanes(total);
    for (int i = 0; i < width; i += LANES) save(scores + i, load(scores + i) * share);
}

static void softmax_backward(const float *weights, int width, float *d) {
    vec total = splat(0);
    for (int i = 0; i < width; i += LANES) total = fused(load(weights + i), load(d + i), total);
    float mean = sum_lanes(total);
    for (int i = 0; i < width; i += LANES) save(d + i, load(weights + i) * (load(d + i) - mean) * 0.69314718f);
}

static const FloatKernels float_kernels = {product, norm, norm_backward, gate, gate_backward, softmax, softmax_backward};
