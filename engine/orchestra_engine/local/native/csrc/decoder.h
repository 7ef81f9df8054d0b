/* Every layer of a pre-norm decoder, over packed rows, in one call. The caller holds the pool. */
#pragma once
#include "layers.h"

enum { SINKS = 8 }; /* see ../sinks.py */

typedef struct {
    int layers, hidden, inner, heads, kv_heads, head_dim, qk_norm, page_count;
    float eps;
    const int8_t *matrices; /* for each layer: qkv, output, gate and up interleaved, down */
    const float *gains;     /* [layer]: attention norm, MLP norm, q norm, k norm, 1 if RoPE */
    const float *turns;     /* [position][head_dim] */
    uint16_t *keys, *values; /* [layer][kv_head][page]... */
    const int32_t *sinks;      /* [layer][SINKS] */
    const float *sink_columns; /* [layer][SINKS][hidden] */
} Decoder;

typedef struct {
    int32_t position, visible;
    int32_t table; /* where its request's page table starts in `pages` */
    int32_t adapter; /* or -1 */
    int32_t forked;  /* the page that its own is first made a copy of, or -1 */
} Row;

typedef struct {
    int row_count, read_count, tap_count;
    const Row *rows;
    const int32_t *pages;
    const int32_t *reads; /* the rows whose states are wanted, ascending */
    const int32_t *taps;  /* after how many layers, ascending; the last is `layers` */
    float *stream;        /* [rows][hidden]: embeddings on entry, then scratch */
    float *states;        /* out: [reads][taps][hidden] */
    Adapters adapters;
} Pass;

static inline Shape decoder_shape(const Decoder *d) {
    return (Shape){d->hidden, d->inner, d->heads * d->head_dim, (d->heads + 2 * d->kv_heads) * d->head_dim};
}
static inline size_t layer_gains(const Decoder *d) { return 2 * d->hidden + 2 * d->head_dim + 1; }

/* Returns 0 if memory ran out. */
int run_decoder(const Kernels *kernels, const Decoder *decoder, const Pass *pass);
