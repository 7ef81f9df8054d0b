/* Whole matrices, spread over the pool. The caller holds the pool. */
#pragma once
#include "kernels.h"

typedef struct {
    const int8_t *panels;
    int outputs, width;
} Matrix;

static inline size_t quantized_bytes(size_t rows, size_t width) {
    return (rows + TILE - 1) / TILE * TILE * groups_in(width) * sizeof(Group);
}

/* weights [outputs][width] and biases [outputs] into `packed`, which starts as zeros. */
void pack_matrix(const Kernels *kernels, const float *weights, const float *biases, int outputs,
                 int width, int8_t *packed);

/* in [rows][width], RMS-normalised if `gain` is given, to out [rows][outputs]; with GATE, to half
 * as many outputs. `quantized` is scratch. */
void apply_matrix(const Kernels *kernels, Matrix matrix, const float *in, int rows,
                  const float *gain, float eps, Group *quantized, Ending ending, float *out);
