/* The data layouts, and the kernels that each instruction set provides.
 *
 * A row's result never depends on the rows beside it: integer sums are exact, and floats are added
 * in an order that only the row's own length decides. That is why a request's text is the same
 * alone, in a batch, and at any canvas width. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum {
    GROUP = 64,    /* inputs that share a Hadamard rotation and an activation scale */
    PANEL = 32,    /* outputs whose weights are stored together */
    TILE = 12,     /* rows multiplied in one sweep over a panel */
    PAGE = 16,     /* positions in a page of the KV cache */
    QUERIES = 6,   /* queries that attend in one sweep over the keys */
    KEY_BLOCK = 64, /* score rows are padded to a multiple of this */
    MAX_HEAD = 256,
};

/* A chain is every other pair of 16 neighbours. With the length of a chain's weights and of its inputs
 * under these limits, rounding included, their product fits 16 bits: 190.5 * 171.5 < 32,768. */
enum { WEIGHT_NORM = 189, INPUT_NORM = 170 };

/* Quantised rows are stored as [tile][group][row in tile]. */
typedef struct {
    int8_t q[GROUP];
    float scale;
    int32_t offsets[GROUP / 16]; /* undo the weights' shift; each instruction set has its own way */
} Group;

/* A panel is bytes [inputs / 4][PANEL][4], then PANEL float scales, then PANEL float biases. */
static inline size_t groups_in(size_t width) { return (width + GROUP - 1) / GROUP; }
static inline size_t panels_in(size_t outputs) { return (outputs + PANEL - 1) / PANEL; }
static inline size_t panel_bytes(size_t width) {
    return groups_in(width) * GROUP * PANEL + 2 * PANEL * sizeof(float);
}
static inline size_t matrix_bytes(size_t outputs, size_t width) {
    return panels_in(outputs) * panel_bytes(width);
}

typedef enum {
    STORE,
    ADD,
    GATE, /* the panel holds 16 gate outputs, then their 16 up outputs: store silu(gate) * up */
    GELU_GATE, /* likewise, with gelu(gate) */
} Ending;

/* One KV head of one layer, as pages of PAGE * head_dim * 2 bytes. `store` decides their layout. */
typedef struct {
    uint16_t *keys, *values;
    int head_dim;
} Head;

typedef struct {
    const float *query; /* already scaled, for a softmax in base 2 */
    float *out;
    int visible, first; /* it sees positions first .. visible - 1 */
} Query;

/* The left side of a product of floats, which its strides may transpose. */
typedef struct {
    const float *values;
    size_t row_stride, column_stride;
} Left;

/* A name that starts with d is a gradient. */
typedef struct {
    /* c [rows][columns] becomes, or with `adds` gains, a [rows][depth] times b [depth][columns]. */
    void (*product)(Left a, const float *b, size_t b_stride, float *c, size_t c_stride, int rows, int columns,
                    int depth, int adds);
    void (*norm)(const float *row, const float *gain, int width, float eps, float *out);
    /* Adds to `d_row`. */
    void (*norm_backward)(const float *row, const float *gain, int width, float eps, const float *d_out, float *d_row);
    /* `both` is the gates, then the ups. */
    void (*gate)(const float *both, int inner, float *out);
    void (*gate_backward)(const float *both, int inner, const float *d_out, float *d_both);
    /* In base 2 and in place, over first .. end - 1. The rest of the width gets no weight. */
    void (*softmax)(float *scores, int first, int end, int width);
    /* In place, from the weights' gradient to the scores'. */
    void (*softmax_backward)(const float *weights, int width, float *d);
} FloatKernels;

typedef struct {
    const char *name;
    uint8_t shift; /* added to each weight, for instructions that want them unsigned */
    void (*rotate)(float *group);
    /* With `gain`, RMS-normalises first. Writes out[0], out[TILE], ... */
    void (*quantize)(const float *row, int width, const float *gain, float eps, Group *out);
    /* `extra`, if given, is [rows][PANEL], and is added before the ending. */
    void (*multiply)(const int8_t *panel, int groups, const Group *tile, int rows, const float *extra,
                     Ending ending, float *out, size_t stride, int columns);
    /* In place: an optional RMS norm, then half-split RoPE by `turn` (cosines, then sines). */
    void (*embed_position)(float *head, int head_dim, const float *gain, float eps,
                           const float *turn, float scale);
    void (*store)(Head head, int page, int slot, const float *key, const float *value);
    /* `scores` has room for QUERIES padded rows. */
    void (*attend)(Head head, const int32_t *pages, const Query *queries, int count, float *scores);
    const FloatKernels *floats;
} Kernels;

/* Each is NULL where the CPU, or the build's target, lacks the instructions. */
const Kernels *avx512_kernels(void);
const Kernels *avx512bw_kernels(void);
const Kernels *avx2_kernels(void);
const Kernels *neon_kernels(void);

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

/* Gives no weight to the positions before each query's window. */
INLINE void hide_unseen(const Query *queries, int count, float *scores, size_t stride) {
    for (int r = 0; r < count; r++)
        for (int i = 0; i < queries[r].first; i++) scores[r * stride + i] = -1e30f;
}
