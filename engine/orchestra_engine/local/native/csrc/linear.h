/* Whole matrices, spread over the pool. The caller holds the pool. */
#pragma once
#include "kernels.h"

typedef struct {
    const int8_t *panels;
    int outputs, width;
} Matrix;

enum { MAX_RANK = 384 };

/* An adapter's low-rank addition to one matrix: up * down. */
typedef struct {
    Matrix down, up;
} Update;

typedef struct {
    const Update *const *updates; /* for each row, or NULL there; NULL where no row has one */
    Group *reduced;               /* scratch, for rows of MAX_RANK */
} Adapting;

static inline size_t quantized_bytes(size_t rows, size_t width) {
    return (rows + TILE - 1) / TILE * TILE * groups_in(width) * sizeof(Group);
}

static inline const int8_t *panel_of(Matrix matrix, int index) {
    return matrix.panels + index * panel_bytes(matrix.width);
}

static inline Group *group_of(Group *groups, int row, int width) {
    return groups + (size_t)(row - row % TILE) * groups_in(width) + row % TILE;
}

INLINE float larger(float a, float b) { return a > b ? a : b; }

/* weights [outputs][width] and biases [outputs] into `packed`, which starts as zeros. */
void pack_matrix(const Kernels *kernels, const float *weights, const float *biases, int outputs,
                 int width, int8_t *packed);

/* in [rows][width], RMS-normalised if `gain` is given, to out [rows][outputs]; with a gate, to half
 * as many outputs. `quantized` is scratch. */
void apply_matrix(const Kernels *kernels, Matrix matrix, const float *in, int rows, const float *gain,
                  float eps, Group *quantized, Ending ending, float *out, Adapting adapting);

/* Likewise, for rows that are quantised already. */
void apply_quantized(const Kernels *kernels, Matrix matrix, Group *quantized, int rows, Ending ending, float *out);
