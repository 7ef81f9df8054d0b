#include "training.h"

#include <math.h>
#include <string.h>

#include "threads.h"

enum { BLOCK = 48 /* queries that attend together */, STRIP = 64 /* columns of an adapter's gradient */ };

/* One layer's part of the tape. A matrix takes `inputs` to `lows` by its adapter's `down`. */
typedef struct {
    float *streams[2]; /* before each norm */
    float *inputs[MATRICES], *lows[MATRICES];
    float *qkv, *both;
} Tape;

typedef struct {
    const Kernels *kernels;
    const FloatKernels *floats;
    const Training *training;
    Shape shape;
    int rows, layer, is_local;
    size_t head_room;
    Tape tape;
    float *stream, *gradient;
    Group *quantized;
    float *wide, *narrow, *d_low, *turned, *head_scratch;
} Work;

/* One matrix of the current layer, and the rows on each side of it. */
typedef struct {
    const Work *work;
    int which, inputs, outputs;
    size_t adapter_at;
    float *in, *out; /* on the way back, their gradients */
} Step;

size_t transposed_bytes(Shape shape) {
    size_t total = 0;
    for (int which = 0; which < MATRICES; which++)
        total += matrix_bytes(shape_of(shape, which).width, shape_of(shape, which).outputs);
    return total;
}

size_t adapter_floats(Shape s) { return RANK * (8 * (size_t)s.hidden + 3 * s.inner); }
size_t tape_floats(Shape s) { return 8 * (size_t)s.hidden + 3 * s.inner + MATRICES * RANK; }

static void open_layer(Work *work, int layer) {
    const Encoder *e = &work->training->encoder;
    size_t rows = work->rows;
    float *next = work->training->tape + layer * rows * tape_floats(work->shape);
    for (int side = 0; side < 2; side++) work->tape.streams[side] = next, next += rows * e->hidden;
    for (int which = 0; which < MATRICES; which++) {
        work->tape.inputs[which] = next, next += rows * shape_of(work->shape, which).width;
        work->tape.lows[which] = next, next += rows * RANK;
    }
    work->tape.qkv = next, work->tape.both = next + rows * 3 * e->hidden;
    work->layer = layer, work->is_local = e->gains[(layer + 1) * encoder_gains(e) - 1] != 0;
}

static Step step_of(const Work *work, int which, float *in, float *out) {
    size_t at = work->layer * adapter_floats(work->shape);
    for (int i = 0; i < which; i++) at += RANK * (shape_of(work->shape, i).width + shape_of(work->shape, i).outputs);
    return (Step){work, which, shape_of(work->shape, which).width, shape_of(work->shape, which).outputs, at, in, out};
}

static int tiles_of(const Work *work) { return (work->rows + TILE - 1) / TILE; }
static int tile_rows(const Work *work, int tile) { return work->rows - tile * TILE < TILE ? work->rows - tile * TILE : TILE; }

static void transpose(const float *from, size_t stride, int rows, int columns, float *to, size_t to_stride) {
    for (int c = 0; c < columns; c++)
        for (int r = 0; r < rows; r++) to[c * to_stride + r] = from[r * stride + c];
}

/* The gain of the norm before a matrix; NULL where there is none. */
static const float *gain_before(const Step *step) {
    const Encoder *e = &step->work->training->encoder;
    const float *gains = e->gains + step->work->layer * encoder_gains(e);
    return step->which == GATE_UP ? gains + e->hidden : step->which == QKV && gains[2 * e->hidden] ? gains : NULL;
}

/* Makes a tile of a matrix's inputs, and starts its outputs with the adapter's part. */
static void begin_tile(const void *argument, int tile, int thread) {
    const Step *step = argument;
    const Work *work = step->work;
    size_t first = tile * TILE, width = step->inputs, rows = tile_rows(work, tile);
    int side = step->which == GATE_UP, is_normed = step->which == QKV || side;
    const float *balance = work->training->balances + (2 * work->layer + side) * work->shape.hidden;
    for (size_t r = first; r < first + rows; r++) {
        float *in = step->in + r * width, *stream = work->stream + r * work->shape.hidden, *balanced = in;
        if (step->which == DOWN) work->floats->gate(work->tape.both + r * 2 * width, width, in);
        if (is_normed) {
            memcpy(work->tape.streams[side] + r * width, stream, width * sizeof(float));
            if (gain_before(step)) work->floats->norm(stream, gain_before(step), width, work->training->encoder.eps, in);
            else memcpy(in, stream, width * sizeof(float));
            balanced = work->narrow + first * width;
            for (size_t i = 0; i < width; i++) balanced[i] = in[i] / balance[i];
        }
        work->kernels->quantize(balanced, width, NULL, 0, group_of(work->quantized, r, width));
    }
    float *low = work->tape.lows[step->which] + first * RANK;
    const float *up = work->training->adapter + step->adapter_at + RANK * width;
    work->floats->product((Left){step->in + first * width, width, 1}, work->turned, RANK, low, RANK, rows, RANK, width, 0);
    work->floats->product((Left){low, RANK, 1}, up, step->outputs, step->out + first * step->outputs, step->outputs,
                          rows, step->outputs, RANK, !is_normed);
}

static void project(const Work *work, int which, float *out) {
    Step step = step_of(work, which, work->tape.inputs[which], out);
    transpose(work->training->adapter + step.adapter_at, step.inputs, RANK, step.inputs, work->turned, RANK);
    pool_run(begin_tile, &step, tiles_of(work));
    Matrix matrix = layer_matrix(work->shape, work->training->encoder.matrices, work->layer, which, &(Adapters){0}, NULL);
    apply_quantized(work->kernels, matrix, work->quantized, work->rows, ADD, out);
}

static void begin_tile_back(const void *argument, int tile, int thread) {
    const Step *step = argument;
    const Work *work = step->work;
    size_t first = tile * TILE, width = step->outputs, rows = tile_rows(work, tile), inner = work->shape.inner;
    for (size_t r = first; r < first + rows; r++) {
        if (step->which == GATE_UP)
            work->floats->gate_backward(work->tape.both + r * width, inner, work->tape.inputs[DOWN] + r * inner, step->out + r * width);
        work->kernels->quantize(step->out + r * width, width, NULL, 0, group_of(work->quantized, r, width));
    }
    work->floats->product((Left){step->out + first * width, width, 1}, work->turned, RANK, work->d_low + first * RANK,
                          RANK, rows, RANK, width, 0);
}

/* A strip of the gradient of `down`, or after those, of `up`. Past its strip, `in` may be overwritten. */
static void adapter_strip(const void *argument, int index, int thread) {
    const Step *step = argument;
    const Work *work = step->work;
    int down_strips = (step->inputs + STRIP - 1) / STRIP, is_up = index >= down_strips;
    int width = is_up ? step->outputs : step->inputs, at = (index - is_up * down_strips) * STRIP;
    int columns = width - at < STRIP ? width - at : STRIP;
    const float *rows = is_up ? step->out : work->tape.inputs[step->which];
    float *gradient = work->gradient + step->adapter_at + is_up * RANK * step->inputs;
    work->floats->product((Left){is_up ? work->tape.lows[step->which] : work->d_low, 1, RANK}, rows + at, width,
                          gradient + at, width, RANK, columns, work->rows, 0);
    if (!is_up)
        work->floats->product((Left){work->d_low, RANK, 1}, work->training->adapter + step->adapter_at + at, width,
                              step->in + at, width, work->rows, columns, RANK, 0);
}

static void end_tile_back(const void *argument, int tile, int thread) {
    const Step *step = argument;
    const Work *work = step->work;
    size_t width = step->inputs;
    for (size_t r = tile * TILE; r < (size_t)tile * TILE + tile_rows(work, tile); r++) {
        float *d_in = step->in + r * width, *d_stream = work->stream + r * width;
        const float *stream = work->tape.streams[step->which == GATE_UP] + r * width;
        if (gain_before(step)) work->floats->norm_backward(stream, gain_before(step), width, work->training->encoder.eps, d_in, d_stream);
        else for (size_t i = 0; i < width; i++) d_stream[i] += d_in[i];
    }
}

/* The gradient of the matrix's inputs takes their place on the tape. */
static void project_back(const Work *work, int which, float *d_out) {
    Step step = step_of(work, which, work->tape.inputs[which], d_out);
    const float *up = work->training->adapter + step.adapter_at + RANK * step.inputs;
    transpose(up, step.outputs, RANK, step.outputs, work->turned, RANK);
    pool_run(begin_tile_back, &step, tiles_of(work));
    pool_run(adapter_strip, &step, (step.inputs + STRIP - 1) / STRIP + (step.outputs + STRIP - 1) / STRIP);
    Matrix matrix = {work->training->transposed + work->layer * transposed_bytes(work->shape), step.inputs, step.outputs};
    for (int i = 0; i < which; i++)
        matrix.panels += matrix_bytes(shape_of(work->shape, i).width, shape_of(work->shape, i).outputs);
    apply_quantized(work->kernels, matrix, work->quantized, work->rows, ADD, step.in);
    if (which == QKV || which == GATE_UP) pool_run(end_tile_back, &step, tiles_of(work));
}

/* RoPE on one head's queries and keys, or with `sign` -1, on their gradients. */
static void turn_head(const Work *work, float *qkv, int length, float sign) {
    const Encoder *e = &work->training->encoder;
    size_t size = e->hidden / e->heads;
    const float *turns = e->turns + work->is_local * e->positions * size;
    for (int r = 0; r < length; r++, qkv += 3 * e->hidden, turns += size) {
        float turn[MAX_HEAD];
        for (size_t i = 0; i < size / 2; i++) turn[i] = turns[i], turn[size / 2 + i] = sign * turns[size / 2 + i];
        work->kernels->embed_position(qkv, size, NULL, 0, turn, 1.44269504f / sqrtf(size));
        work->kernels->embed_position(qkv + e->hidden, size, NULL, 0, turn, 1);
    }
}

/* One head of one sequence, in either direction. The weights are computed again on the way back. */
static void attend_head(const void *argument, int index, int thread) {
    const Work *work = argument;
    const Encoder *e = &work->training->encoder;
    const FloatKernels *f = work->floats;
    Sequence s = work->training->sequences[index % work->training->count];
    size_t hidden = e->hidden, size = hidden / e->heads, stride = 3 * hidden, room = (s.length + 15) / 16 * 16;
    size_t column = index / work->training->count * size;
    float *q = work->tape.qkv + s.first * stride + column, *k = q + hidden, *v = k + hidden;
    float *d_q = work->wide + s.first * stride + column, *d_k = d_q + hidden, *d_v = d_k + hidden;
    float *mixed = work->tape.inputs[OUTPUT] + s.first * hidden + column; /* or its gradient */
    float *keys = work->head_scratch + thread * work->head_room, *values = keys + size * room;
    float *weights = values + size * room, *d_weights = weights + BLOCK * room;
    memset(keys, 0, 2 * size * room * sizeof(float));
    if (!work->gradient) turn_head(work, q, s.length, 1);
    transpose(k, stride, s.length, size, keys, room);
    if (work->gradient) {
        transpose(v, stride, s.length, size, values, room);
        for (int r = 0; r < s.length; r++)
            memset(d_k + r * stride, 0, size * sizeof(float)), memset(d_v + r * stride, 0, size * sizeof(float));
    }
    int reach = work->is_local ? e->reach : s.length;
    for (int first = 0; first < s.length; first += BLOCK) {
        int rows = s.length - first < BLOCK ? s.length - first : BLOCK;
        int from = first > reach ? (first - reach) / 16 * 16 : 0;
        int seen = (first + rows + reach < s.length ? first + rows + reach : s.length) - from, width = (seen + 15) / 16 * 16;
        f->product((Left){q + first * stride, stride, 1}, keys + from, room, weights, width, rows, width, size, 0);
        for (int r = 0, at = first - from; r < rows; r++, at++)
            f->softmax(weights + r * width, at - reach, at + reach < seen ? at + reach + 1 : seen, width);
        float *out = mixed + first * hidden;
        if (!work->gradient) {
            f->product((Left){weights, width, 1}, v + from * stride, stride, out, hidden, rows, size, seen, 0);
            continue;
        }
        f->product((Left){weights, 1, width}, out, hidden, d_v + from * stride, stride, seen, size, rows, 1);
        f->product((Left){out, hidden, 1}, values + from, room, d_weights, width, rows, width, size, 0);
        for (int r = 0; r < rows; r++) f->softmax_backward(weights + r * width, width, d_weights + r * width);
        f->product((Left){d_weights, width, 1}, k + from * stride, stride, d_q + first * stride, stride, rows, size, seen, 0);
        f->product((Left){d_weights, 1, width}, q + first * stride, stride, d_k + from * stride, stride, seen, size, rows, 1);
    }
    if (work->gradient) turn_head(work, d_q, s.length, -1);
}

static int reserve_scratch(Work *work, size_t threads) {
    const Training *t = work->training;
    size_t rows = work->rows, hidden = work->shape.hidden, inner = work->shape.inner;
    size_t widest = 3 * hidden > 2 * inner ? 3 * hidden : 2 * inner;
    size_t room = (longest_of(t->sequences, t->count) + 15) / 16 * 16;
    work->head_room = 2 * (hidden / t->encoder.heads + BLOCK) * room;
    size_t sizes[] = {
        quantized_bytes(rows, widest), rows * widest * sizeof(float),  rows * hidden * sizeof(float),
        rows * RANK * sizeof(float),   widest * RANK * sizeof(float), threads * work->head_room * sizeof(float),
    };
    void *blocks[6];
    if (!reserve_blocks(6, sizes, blocks)) return 0;
    work->quantized = blocks[0], work->wide = blocks[1], work->narrow = blocks[2];
    work->d_low = blocks[3], work->turned = blocks[4], work->head_scratch = blocks[5];
    return 1;
}

int run_training(const Kernels *kernels, const Training *t, float *stream, float *gradient, int threads) {
    Sequence last = t->sequences[t->count - 1];
    Work work = {kernels, kernels->floats, t, encoder_shape(&t->encoder), last.first + last.length,
                 .stream = stream, .gradient = gradient};
    int layers = t->encoder.layers, heads = t->encoder.heads * t->count;
    if (!reserve_scratch(&work, threads)) return 0;
    for (int layer = 0; !gradient && layer < layers; layer++) {
        open_layer(&work, layer);
        project(&work, QKV, work.tape.qkv);
        pool_run(attend_head, &work, heads);
        project(&work, OUTPUT, stream);
        project(&work, GATE_UP, work.tape.both);
        project(&work, DOWN, stream);
    }
    for (int layer = layers - 1; gradient && layer >= 0; layer--) {
        open_layer(&work, layer);
        project_back(&work, DOWN, stream);
        project_back(&work, GATE_UP, work.wide);
        project_back(&work, OUTPUT, stream);
        pool_run(attend_head, &work, heads);
        project_back(&work, QKV, work.wide);
    }
    return 1;
}
