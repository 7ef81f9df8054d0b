/* int8 x int8 matrix products, compiled once for each instruction set.
 *
 * A few activations are a hundred times larger than the rest, which ruins plain 8-bit rounding.
 * Rotating each group of 64 inputs by a Hadamard matrix, in weights and activations alike, spreads
 * them out and leaves the product unchanged. */
enum { GROUP_VECS = GROUP / LANES };

INLINE void hadamard(vec *v) {
    UNROLL for (int i = 0; i < GROUP_VECS; i++) v[i] = hadamard_lanes(v[i]);
    UNROLL for (int step = 1; step < GROUP_VECS; step *= 2)
        UNROLL for (int i = 0; i < GROUP_VECS; i++)
            if (!(i & step)) {
                vec a = v[i], b = v[i + step];
                v[i] = a + b, v[i + step] = a - b;
            }
}

static void rotate(float *group) {
    vec v[GROUP_VECS];
    memcpy(v, group, sizeof v);
    hadamard(v);
    memcpy(group, v, sizeof v);
}

INLINE void load_group(const float *row, int width, const float *gain, int at, vec *v) {
    if (at + GROUP <= width) {
        UNROLL for (int i = 0; i < GROUP_VECS; i++) {
            v[i] = load(row + at + i * LANES);
            if (gain) v[i] *= load(gain + at + i * LANES);
        }
    } else {
        float padded[GROUP] = {0};
        for (int i = at; i < width; i++) padded[i - at] = gain ? row[i] * gain[i] : row[i];
        UNROLL for (int i = 0; i < GROUP_VECS; i++) v[i] = load(padded + i * LANES);
    }
}

/* Each step of a group waits for the one before, so a step is taken for many groups in turn. */
static void quantize(const float *row, int width, const float *gain, float eps, Group *out) {
    enum { TOGETHER = 16 };
    float norm = gain ? inverse_rms(row, width, eps) : 1.0f, peaks[TOGETHER];
    vec rotated[TOGETHER][GROUP_VECS];
    Group groups[TOGETHER];
    for (int first = 0, total = groups_in(width); first < total; first += TOGETHER) {
        int count = total - first < TOGETHER ? total - first : TOGETHER;
        for (int g = 0; g < count; g++) {
            vec v[GROUP_VECS];
            load_group(row, width, gain, (first + g) * GROUP, v);
            hadamard(v);
            UNROLL for (int i = 0; i < GROUP_VECS; i++) rotated[g][i] = v[i];
        }
        for (int g = 0; g < count; g++) peaks[g] = input_reach(rotated[g]);
        for (int g = 0; g < count; g++) {
            UNROLL for (int i = 0; i < GROUP_VECS; i++)
                save_bytes(groups[g].q + i * LANES, nearest(rotated[g][i] * (127.0f / peaks[g])));
            groups[g].scale = peaks[g] * norm * (1.0f / 127.0f);
        }
        for (int g = 0; g < count; g++) set_offsets(groups + g);
        for (int g = 0; g < count; g++) out[(size_t)(first + g) * TILE] = groups[g];
    }
}

static void multiply(const int8_t *panel, int groups, const Group *tile, int rows, const float *extra,
                     Ending ending, float *out, size_t stride, int columns) {
    float sums[TILE][PANEL] __attribute__((aligned(64)));
    for (int r = 0; r < rows; r++) { /* a wide pass's outputs are far apart, and seldom in the cache */
        __builtin_prefetch(out + r * stride, 1), __builtin_prefetch(out + r * stride + columns - 1, 1);
        UNROLL for (int c = 0; c < PANEL; c += LANES) save(sums[r] + c, splat(0));
    }
    accumulate(panel, groups, tile, rows, sums);
    const float *scales = (const float *)(panel + (size_t)groups * GROUP * PANEL);
    for (int r = 0; r < rows; r++, out += stride) {
        float *sum = sums[r];
        UNROLL for (int c = 0; c < PANEL; c += LANES)
            save(sum + c, fused(load(sum + c), load(scales + c), load(scales + PANEL + c)));
        if (extra)
            UNROLL for (int c = 0; c < PANEL; c += LANES)
                save(sum + c, load(sum + c) + load(extra + r * PANEL + c));
        if (ending >= GATE)
            UNROLL for (int c = 0; c < PANEL / 2; c += LANES) {
                vec gate = load(sum + c), up = load(sum + PANEL / 2 + c);
                vec slope = ending == GATE ? splat(-1.44269504f) : gelu_slope(gate);
                save(sum + c, gate * up / (1.0f + power_of_two(gate * slope)));
            }
        int c = 0;
        for (; c + LANES <= columns; c += LANES) {
            vec result = load(sum + c);
            if (ending == ADD) result += load(out + c);
            save(out + c, result);
        }
        for (; c < columns; c++) out[c] = ending == ADD ? out[c] + sum[c] : sum[c];
    }
}
