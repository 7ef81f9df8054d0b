#include "linear.h"

#include <math.h>
#include <string.h>

#include "threads.h"

typedef struct {
    const Kernels *kernels;
    const float *weights, *biases;
    int outputs, width;
    int8_t *packed;
} Packing;

static void rotated_group(const Packing *job, int output, int at, float *group) {
    int count = job->width - at < GROUP ? job->width - at : GROUP;
    memset(group, 0, GROUP * sizeof(float));
    memcpy(group, job->weights + (size_t)output * job->width + at, count * sizeof(float));
    job->kernels->rotate(group);
}

/* The value that may be scaled to 127. */
static float weight_reach(const float *group) {
    float largest[4] = {0}, longest = 0; /* both squared */
    for (const float *w = group; w < group + GROUP; w += 16) {
        float sums[4] = {0};
        for (int i = 0; i < 16; i += 4)
            for (int lane = 0; lane < 4; lane++) {
                float square = w[i + lane] * w[i + lane];
                sums[lane] += square, largest[lane] = larger(largest[lane], square);
            }
        longest = larger(longest, larger(sums[0] + sums[1], sums[2] + sums[3]));
    }
    float peak = larger(larger(largest[0], largest[1]), larger(largest[2], largest[3]));
    return larger(sqrtf(peak), sqrtf(longest) * (127.0f / WEIGHT_NORM));
}

static void pack_panel(const void *argument, int index, int thread) {
    const Packing *job = argument;
    int8_t *panel = job->packed + index * panel_bytes(job->width);
    float *scales = (float *)(panel + groups_in(job->width) * GROUP * PANEL), group[GROUP];
    for (int c = 0, output = index * PANEL; c < PANEL && output < job->outputs; c++, output++) {
        float peak = 1e-30f;
        for (int at = 0; at < job->width; at += GROUP) {
            rotated_group(job, output, at, group);
            peak = larger(peak, weight_reach(group));
        }
        for (int at = 0; at < job->width; at += GROUP) {
            rotated_group(job, output, at, group);
            for (int i = 0; i < GROUP; i++) {
                float level = group[i] * (127.0f / peak);
                panel[(at + i) / 4 * 4 * PANEL + 4 * c + i % 4] =
                    (int)(level + copysignf(0.5f, level)) + job->kernels->shift;
            }
        }
        scales[c] = peak / 127.0f / GROUP; /* the two rotations together scale by GROUP */
        scales[PANEL + c] = job->biases[output];
    }
}

void pack_matrix(const Kernels *kernels, const float *weights, const float *biases, int outputs,
                 int width, int8_t *packed) {
    Packing job = {kernels, weights, biases, outputs, width, packed};
    pool_run(pack_panel, &job, panels_in(outputs));
}

typedef struct {
    const Kernels *kernels;
    Matrix matrix;
    const float *in, *gain;
    float eps;
    int rows;
    Group *quantized;
    Ending ending;
    float *out;
    Adapting adapting;
} Product;

/* How many rows from this one on, within its tile, have the same update. */
static int run_length(const Product *job, int row) {
    const Update *const *updates = job->adapting.updates;
    int end = row + 1;
    while (end < job->rows && end % TILE && updates[end] == updates[row]) end++;
    return end - row;
}

static void reduce_run(const Product *job, int row, int count) {
    Matrix down = job->adapting.updates[row]->down;
    float low[TILE][MAX_RANK];
    for (int at = 0; at < down.outputs; at += PANEL)
        job->kernels->multiply(panel_of(down, at / PANEL), groups_in(down.width),
                               group_of(job->quantized, row, down.width), count, NULL, STORE,
                               low[0] + at, MAX_RANK, PANEL);
    for (int r = 0; r < count; r++)
        job->kernels->quantize(low[r], down.outputs, NULL, 0,
                               group_of(job->adapting.reduced, row + r, MAX_RANK));
}

static void quantize_tile(const void *argument, int tile, int thread) {
    const Product *job = argument;
    int width = job->matrix.width, end = (tile + 1) * TILE < job->rows ? (tile + 1) * TILE : job->rows;
    for (int row = tile * TILE; row < end; row++)
        job->kernels->quantize(job->in + (size_t)row * width, width, job->gain, job->eps,
                               group_of(job->quantized, row, width));
    for (int row = tile * TILE, count; job->adapting.updates && row < end; row += count) {
        count = run_length(job, row);
        if (job->adapting.updates[row]) reduce_run(job, row, count);
    }
}

/* What their updates add to one panel of a tile's rows. */
static void expand_tile(const Product *job, int index, int first, int rows, float (*extra)[PANEL]) {
    for (int r = 0, count; r < rows; r += count) {
        const Update *update = job->adapting.updates[first + r];
        count = run_length(job, first + r);
        if (!update) memset(extra[r], 0, count * sizeof extra[0]);
        else job->kernels->multiply(panel_of(update->up, index), groups_in(update->up.width),
                                    group_of(job->adapting.reduced, first + r, MAX_RANK), count, NULL,
                                    STORE, extra[r], PANEL, PANEL);
    }
}

static void multiply_panel(const void *argument, int index, int thread) {
    const Product *job = argument;
    int groups = groups_in(job->matrix.width), shrink = job->ending >= GATE ? 2 : 1;
    int stride = job->matrix.outputs / shrink, step = PANEL / shrink, first = index * step;
    int columns = stride - first < step ? stride - first : step;
    float extra[TILE][PANEL];
    for (int row = 0; row < job->rows; row += TILE) {
        int rows = job->rows - row < TILE ? job->rows - row : TILE;
        if (job->adapting.updates) expand_tile(job, index, row, rows, extra);
        job->kernels->multiply(panel_of(job->matrix, index), groups, job->quantized + (size_t)row * groups,
                               rows, job->adapting.updates ? extra[0] : NULL, job->ending,
                               job->out + (size_t)row * stride + first, stride, columns);
    }
}

void apply_matrix(const Kernels *kernels, Matrix matrix, const float *in, int rows, const float *gain,
                  float eps, Group *quantized, Ending ending, float *out, Adapting adapting) {
    Product job = {kernels, matrix, in, gain, eps, rows, quantized, ending, out, adapting};
    pool_run(quantize_tile, &job, (rows + TILE - 1) / TILE);
    pool_run(multiply_panel, &job, panels_in(matrix.outputs));
}

void apply_quantized(const Kernels *kernels, Matrix matrix, Group *quantized, int rows, Ending ending, float *out) {
    Product job = {kernels, matrix, .rows = rows, .quantized = quantized, .ending = ending, .out = out};
    pool_run(multiply_panel, &job, panels_in(matrix.outputs));
}
