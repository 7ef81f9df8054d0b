/* Every layer of a ModernBERT encoder, over packed canvases, in one call. The caller holds the pool.
 *
 * The matrices that write to the stream are packed with centred outputs, so the stream's mean stays
 * zero and its layer norms are RMS norms. */
#pragma once
#include "layers.h"

typedef struct {
    int layers, hidden, inner, heads;
    int reach;     /* how far to each side a local layer sees */
    int positions; /* in `turns` */
    float eps;
    const int8_t *matrices; /* for each layer: qkv, output, gate and up interleaved, down */
    const float *gains;     /* [layer]: attention norm, MLP norm, 1 if the first is applied, 1 if local */
    const float *turns;     /* [global, local][position][head_dim] */
} Encoder;

typedef struct {
    int32_t first, length; /* its rows */
    int32_t adapter;       /* or -1 */
} Sequence;

static inline Shape encoder_shape(const Encoder *e) { return (Shape){e->hidden, e->inner, e->hidden, 3 * e->hidden}; }
static inline size_t encoder_gains(const Encoder *e) { return 2 * e->hidden + 2; }

static inline size_t longest_of(const Sequence *sequences, int count) {
    int32_t longest = 0;
    for (int i = 0; i < count; i++) longest = sequences[i].length > longest ? sequences[i].length : longest;
    return longest;
}

/* The sequences follow each other in `stream`, [rows][hidden], which is updated in place.
 * Returns 0 if memory ran out. */
int run_encoder(const Kernels *kernels, const Encoder *encoder, const Sequence *sequences, int count,
                const Adapters *adapters, float *stream, int threads);
