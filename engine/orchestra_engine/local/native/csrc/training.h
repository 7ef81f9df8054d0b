/* The encoder's layers forward and backward, with a float adapter to train. The caller holds the pool.
 *
 * The frozen matrices are int8 in both directions. Unlike in serving, they are not centred, and
 * their gate and up outputs are not interleaved. */
#pragma once
#include "encoder.h"

enum { RANK = 16 };

typedef struct {
    Encoder encoder;
    const int8_t *transposed; /* each matrix once more, for the way back */
    const float *balances;    /* [layer][2][hidden]: what the columns after each norm were multiplied by */
    const Sequence *sequences;
    int count;
    const float *adapter; /* for each layer and matrix: down [RANK][inputs], then up, as [RANK][outputs] */
    float *tape;          /* what the way forward keeps for the way back */
} Training;

size_t transposed_bytes(Shape shape);
size_t adapter_floats(Shape shape);
/* For each layer and row. */
size_t tape_floats(Shape shape);

/* Without `gradient`, takes `stream` [rows][hidden] through the layers. With it, takes the stream's
 * gradient back through them, and writes the adapter's. Returns 0 if memory ran out. */
int run_training(const Kernels *kernels, const Training *training, float *stream, float *gradient, int threads);
