/* RoPE, compiled once for each instruction set. */
static void embed_position(float *head, int head_dim, const float *gain, float eps,
                           const float *turn, float scale) {
    int half = head_dim / 2;
    if (gain) {
        float norm = inverse_rms(head, head_dim, eps);
        for (int i = 0; i < head_dim; i++) head[i] *= norm * gain[i];
    }
    float *restrict low = head, *restrict high = head + half;
    int i = 0;
    for (; i + LANES <= half; i += LANES) {
        vec a = load(low + i) * scale, b = load(high + i) * scale, cosine = load(turn + i), sine = load(turn + half + i);
        save(low + i, a * cosine - b * sine), save(high + i, b * cosine + a * sine);
    }
    for (; i < half; i++) {
        float a = low[i] * scale, b = high[i] * scale;
        low[i] = a * turn[i] - b * turn[half + i];
        high[i] = b * turn[i] + a * turn[half + i];
    }
}
