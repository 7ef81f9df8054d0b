/* What the decoder and the encoder share: a layer's packed matrices, adapters, and scratch memory. */
#pragma once
#include "linear.h"

enum { QKV, OUTPUT, GATE_UP, DOWN, MATRICES };
enum { MAX_ADAPTERS = 64 };

typedef struct {
    int hidden, inner, query_width, qkv_width;
} Shape;

typedef struct {
    int32_t ranks[16]; /* for each of a layer's MATRICES; 0 leaves it as it is */
    int8_t matrices[]; /* for each layer and matrix: down, then up */
} Adapter;

typedef struct {
    int count;
    const Adapter *list[MAX_ADAPTERS];
} Adapters;

/* A matrix's sides, without its weights. */
Matrix shape_of(Shape shape, int which);
size_t layer_bytes(Shape shape);
size_t adapter_layer_bytes(Shape shape, const Adapter *adapter);

/* One of a layer's matrices. Each adapter's update to it goes to `updates`. */
Matrix layer_matrix(Shape shape, const int8_t *matrices, int layer, int which, const Adapters *adapters,
                    Update *updates);

/* Points each of `blocks` at that many bytes, which hold until the next call. Returns 0 if memory ran out. */
int reserve_blocks(int count, const size_t *sizes, void **blocks);
