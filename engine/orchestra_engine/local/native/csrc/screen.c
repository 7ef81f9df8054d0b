#include "screen.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "threads.h"

/* An estimate's error is a sum over every input, so with a GROUP of them or more it is close to
 * normal. It falls short by this many standard deviations once in 30,000 times. */
#define DEVIATIONS 4.0f

enum {
    LEVELS = 63,     /* of a table's entries, so that four of them add up within a byte */
    FIRST_TRIES = 8, /* panels that a row multiplies alone, to learn how high its best is */
    STRETCH = 8,     /* panels in one task */
};

#if defined(__x86_64__) /* every x86 CPU that has kernels has AVX2 */
#include <immintrin.h>
#define VECTORISED __attribute__((target("avx2")))
enum { BYTES = 32 };
#define LOOK_UP(table, indices) \
    _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(table))), (__m256i)(indices))
#elif defined(__aarch64__)
#include <arm_neon.h>
#define VECTORISED
enum { BYTES = 16 };
#define LOOK_UP(table, indices) vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)(indices))
#else /* no kernels run here, but the module builds */
#define VECTORISED
enum { BYTES = 16 };
#define LOOK_UP(table, indices) (indices)
#endif
typedef uint8_t bytes __attribute__((vector_size(BYTES)));
typedef uint16_t words __attribute__((vector_size(BYTES)));

static int padded(Matrix matrix) { return groups_in(matrix.width) * GROUP; }

static size_t sketch_offset(Matrix matrix, int panel) {
    return padded(matrix) * sizeof(float) + panel * sketch_panel_bytes(matrix.width);
}

static int columns_in(Matrix matrix, int panel) {
    return matrix.outputs - panel * PANEL < PANEL ? matrix.outputs - panel * PANEL : PANEL;
}

typedef struct {
    const Kernels *kernels;
    Matrix matrix;
    uint8_t *sketch;
} Sketching;

/* As rotated and rounded. */
static float weight_at(const Sketching *job, int output, int input) {
    const int8_t *panel = panel_of(job->matrix, output / PANEL);
    const float *scales = (const float *)(panel + (size_t)padded(job->matrix) * PANEL);
    int8_t level = panel[input / 4 * 4 * PANEL + output % PANEL * 4 + input % 4] - job->kernels->shift;
    return level * scales[output % PANEL];
}

static void sketch_panel(const void *argument, int panel, int thread) {
    const Sketching *job = argument;
    const float *mean = (const float *)job->sketch;
    float *scales = (float *)(job->sketch + sketch_offset(job->matrix, panel)), *errors = scales + PANEL;
    int width = padded(job->matrix);
    for (int c = 0; c < columns_in(job->matrix, panel); c++) {
        /* The first half of the outputs take the low bytes of 16-bit lanes, and the rest the high. */
        uint8_t *signs = (uint8_t *)(errors + PANEL) + c % (PANEL / 2) * 2 + c / (PANEL / 2);
        double sizes = 1e-30, squares = 0;
        for (int i = 0; i < width; i++) {
            double weight = weight_at(job, panel * PANEL + c, i) - mean[i];
            signs[i / 8 * PANEL] |= (weight > 0) << i % 8;
            sizes += fabs(weight), squares += weight * weight;
        }
        double scale = squares / sizes; /* exact for an input along the weights, so it has no bias */
        scales[c] = scale, errors[c] = sqrt(fmax(scale * scale - squares / width, 0));
    }
}

void sketch_matrix(const Kernels *kernels, Matrix matrix, uint8_t *sketch) {
    Sketching job = {kernels, matrix, sketch};
    memset(sketch, 0, sketch_bytes(matrix.outputs, matrix.width));
    for (int output = 0; output < matrix.outputs; output++)
        for (int i = 0; i < padded(matrix); i++)
            ((float *)sketch)[i] += weight_at(&job, output, i) / matrix.outputs;
    pool_run(sketch_panel, &job, panels_in(matrix.outputs));
}

typedef struct {
    float step, middle; /* a sum of signed inputs is step * (a sum of table entries - middle) */
    float shared;       /* the product with the mean weights */
    float doubt;        /* times an output's error, how far above its estimate it could be */
    float floor;        /* a panel is wanted unless its bound is below this */
} Summary;

typedef struct {
    const Kernels *kernels;
    Matrix matrix;
    const uint8_t *sketch;
    Screened rows;
    int panels;
    Group *quantized;
    Summary *summaries;
    float *bounds;   /* [rows][panels]; -infinity once a panel is done with */
    uint8_t *tables; /* [rows][inputs / 4][16]: four inputs' sum, under each choice of signs */
} Screening;

static uint8_t *tables_of(const Screening *job, int row) {
    return job->tables + (size_t)row * padded(job->matrix) * 4;
}

static void four_inputs(const Group *row, int at, float *four) {
    const Group *group = row + at / GROUP * TILE;
    for (int i = 0; i < 4; i++) four[i] = group->q[at % GROUP + i] * group->scale;
}

static void tabulate_row(const void *argument, int row, int thread) {
    const Screening *job = argument;
    Group *groups = group_of(job->quantized, row, job->matrix.width);
    job->kernels->quantize(job->rows.in + (size_t)row * job->matrix.width, job->matrix.width, NULL, 0, groups);
    int width = padded(job->matrix);
    const float *mean = (const float *)job->sketch;
    float x[4], peak = 1e-30f, shared = 0, squares = 0;
    for (int at = 0; at < width; at += 4) {
        four_inputs(groups, at, x);
        peak = larger(peak, fabsf(x[0]) + fabsf(x[1]) + fabsf(x[2]) + fabsf(x[3]));
        for (int i = 0; i < 4; i++) shared += x[i] * mean[at + i], squares += x[i] * x[i];
    }
    int levels = UINT16_MAX / (width / 4) < LEVELS ? UINT16_MAX / (width / 4) : LEVELS;
    float step = 2 * peak / levels;
    uint8_t *table = tables_of(job, row);
    for (int at = 0; at < width; at += 4, table += 16) {
        four_inputs(groups, at, x);
        float sums[16] = {(peak - x[0] - x[1] - x[2] - x[3]) / step + 0.5f};
        UNROLL for (int i = 0; i < 4; i++)
            UNROLL for (int signs = 0; signs < 1 << i; signs++) sums[signs | 1 << i] = sums[signs] + 2 * x[i] / step;
        for (int signs = 0; signs < 16; signs++) table[signs] = (int)larger(sums[signs], 0);
    }
    job->summaries[row] = (Summary){step, levels * width / 8.0f, shared, DEVIATIONS * sqrtf(squares), -FLT_MAX};
}

/* How high any allowed output of a panel could be. */
static VECTORISED float bound_of(const Screening *job, int row, int panel, uint32_t mask) {
    const float *scales = (const float *)(job->sketch + sketch_offset(job->matrix, panel));
    const float *errors = scales + PANEL;
    uint16_t sums[PANEL];
    for (int part = 0; part < PANEL; part += BYTES) {
        const uint8_t *signs = (const uint8_t *)(errors + PANEL) + part, *table = tables_of(job, row);
        words both = {0}, high = {0};
        for (int left = padded(job->matrix) / 16; left; left--) {
            bytes four = {0}, eight;
            __builtin_prefetch(signs + 2048);
            UNROLL for (int i = 0; i < 2; i++, signs += PANEL, table += 32) {
                memcpy(&eight, signs, BYTES);
                four += (bytes)LOOK_UP(table, eight & 15) + (bytes)LOOK_UP(table + 16, eight >> 4);
            }
            both += (words)four, high += (words)four >> 8;
        }
        both -= high << 8;
        memcpy(sums + part / 2, &both, BYTES), memcpy(sums + PANEL / 2 + part / 2, &high, BYTES);
    }
    Summary s = job->summaries[row];
    float bounds[PANEL];
    for (int c = 0; c < PANEL; c++) bounds[c] = (sums[c] - s.middle) * s.step * scales[c] + s.doubt * errors[c];
    for (uint32_t barred = ~mask; barred; barred &= barred - 1) bounds[__builtin_ctz(barred)] = -INFINITY;
    UNROLL for (int half = PANEL / 2; half; half /= 2)
        for (int c = 0; c < half; c++) bounds[c] = larger(bounds[c], bounds[c + half]);
    return bounds[0] + s.shared;
}

static float *outputs_of(const Screening *job, int row, int panel) {
    return job->rows.out + (size_t)row * job->matrix.outputs + panel * PANEL;
}

static void bound_stretch(const void *argument, int stretch, int thread) {
    const Screening *job = argument;
    for (int row = 0; row < job->rows.count; row++)
        for (int panel = stretch * STRETCH; panel < (stretch + 1) * STRETCH && panel < job->panels; panel++) {
            size_t at = (size_t)row * job->panels + panel;
            uint32_t mask = job->rows.masks[at];
            job->bounds[at] = !mask ? -INFINITY : isinf(job->rows.reaches[row]) ? INFINITY : bound_of(job, row, panel, mask);
            for (int c = 0, columns = columns_in(job->matrix, panel); c < columns; c++)
                outputs_of(job, row, panel)[c] = -INFINITY;
        }
}

/* These rows lie in one tile. */
static void multiply_rows(const Screening *job, int first, int count, int panel) {
    Matrix m = job->matrix;
    int columns = columns_in(m, panel);
    job->kernels->multiply(panel_of(m, panel), groups_in(m.width), group_of(job->quantized, first, m.width),
                           count, NULL, STORE, outputs_of(job, first, panel), m.outputs, columns);
    for (int row = first; row < first + count; row++) {
        size_t at = (size_t)row * job->panels + panel;
        for (uint32_t barred = ~job->rows.masks[at] & UINT32_MAX >> (PANEL - columns); barred; barred &= barred - 1)
            outputs_of(job, row, panel)[__builtin_ctz(barred)] = -INFINITY;
        job->bounds[at] = -INFINITY;
    }
}

static void raise_floor(const void *argument, int row, int thread) {
    const Screening *job = argument;
    const float *bounds = job->bounds + (size_t)row * job->panels;
    float *floor = &job->summaries[row].floor, reach = job->rows.reaches[row];
    for (int tries = 0; tries < FIRST_TRIES && !isinf(reach); tries++) {
        int best = -1;
        float highest = *floor;
        for (int panel = 0; panel < job->panels; panel++)
            if (__builtin_expect(bounds[panel] > highest, 0)) best = panel, highest = bounds[panel];
        if (best < 0) return;
        multiply_rows(job, row, 1, best);
        for (int c = 0; c < columns_in(job->matrix, best); c++)
            *floor = larger(outputs_of(job, row, best)[c] - reach, *floor);
    }
}

static int wants(const Screening *job, int row, int panel) {
    return !(job->bounds[(size_t)row * job->panels + panel] < job->summaries[row].floor);
}

static void multiply_stretch(const void *argument, int stretch, int thread) {
    const Screening *job = argument;
    for (int panel = stretch * STRETCH; panel < (stretch + 1) * STRETCH && panel < job->panels; panel++)
        for (int row = 0, end; row < job->rows.count; row = end) {
            end = row + 1;
            if (!wants(job, row, panel)) continue;
            while (end < job->rows.count && end % TILE && wants(job, end, panel)) end++;
            multiply_rows(job, row, end - row, panel);
        }
}

int screen_matrix(const Kernels *kernels, Matrix matrix, const uint8_t *sketch, Screened rows) {
    size_t count = rows.count, panels = panels_in(matrix.outputs), stretches = (panels + STRETCH - 1) / STRETCH;
    Screening job = {kernels, matrix, sketch, rows, panels,
                     malloc(quantized_bytes(count, matrix.width)), malloc(count * sizeof(Summary)),
                     malloc(count * panels * sizeof(float)), malloc(count * padded(matrix) * 4)};
    int ready = job.quantized && job.summaries && job.bounds && job.tables;
    if (ready) {
        pool_run(tabulate_row, &job, count);
        pool_run(bound_stretch, &job, stretches);
        pool_run(raise_floor, &job, count);
        pool_run(multiply_stretch, &job, stretches);
    }
    free(job.quantized), free(job.summaries), free(job.bounds), free(job.tables);
    return ready;
}
