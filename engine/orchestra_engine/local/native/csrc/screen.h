/* The output matrix is a third of a small model, and only its highest few outputs matter. So every
 * output is first estimated from a sketch, the signs of its weights, and a panel is multiplied only
 * if one of its outputs could come near the best. The caller holds the pool. */
#pragma once
#include "linear.h"

/* The outputs' mean weights, then for each panel: PANEL float scales, PANEL float errors, and bytes
 * [inputs / 8][PANEL] of signs. */
static inline size_t sketch_panel_bytes(size_t width) {
    return 2 * PANEL * sizeof(float) + groups_in(width) * GROUP / 8 * PANEL;
}
static inline size_t sketch_bytes(size_t outputs, size_t width) {
    return groups_in(width) * GROUP * sizeof(float) + panels_in(outputs) * sketch_panel_bytes(width);
}

/* The matrix must have no biases. */
void sketch_matrix(const Kernels *kernels, Matrix matrix, uint8_t *sketch);

typedef struct {
    int count;
    const float *in;       /* [rows][width] */
    const uint32_t *masks; /* [rows][panels]: a bit for each output that is allowed */
    const float *reaches;  /* outputs this close to a row's best are wanted; may be infinite */
    float *out;            /* [rows][outputs]: as `apply_matrix` gives it, or else -infinity */
} Screened;

/* Returns 0 if memory ran out. */
int screen_matrix(const Kernels *kernels, Matrix matrix, const uint8_t *sketch, Screened rows);
