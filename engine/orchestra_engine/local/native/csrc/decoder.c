#include "decoder.h"

#include <math.h>
#include <string.h>

#include "threads.h"

/* Up to QUERIES queries of one request that share a KV head. Query i is row i / heads_per_kv. */
typedef struct {
    int first, count;
} Bundle;

typedef struct {
    const Kernels *kernels;
    const Decoder *decoder;
    const Pass *pass;
    int layer, bundle_count;
    size_t score_room;
    Row *rows;
    Bundle *bundles;
    const Update **updates;
    Group *quantized, *reduced;
    float *qkv, *mixed, *inner, *scores;
} Work;

static int query_width(const Decoder *d) { return decoder_shape(d).query_width; }
static int qkv_width(const Decoder *d) { return decoder_shape(d).qkv_width; }

static void project(const Work *work, int which, const float *in, int rows, const float *gain,
                    Ending ending, float *out) {
    const Decoder *d = work->decoder;
    Update updates[MAX_ADAPTERS];
    Matrix matrix = layer_matrix(decoder_shape(d), d->matrices, work->layer, which, &work->pass->adapters, updates);
    Adapting adapting = {NULL, work->reduced};
    for (int r = 0; r < rows; r++) {
        int i = work->rows[r].adapter;
        work->updates[r] = i >= 0 && updates[i].down.outputs ? updates + i : NULL;
        if (work->updates[r]) adapting.updates = work->updates;
    }
    apply_matrix(work->kernels, matrix, in, rows, gain, d->eps, work->quantized, ending, out, adapting);
}

static Head cache_of(const Work *work, int kv_head) {
    const Decoder *d = work->decoder;
    size_t start = ((size_t)work->layer * d->kv_heads + kv_head) * d->page_count * PAGE * d->head_dim;
    return (Head){d->keys + start, d->values + start, d->head_dim};
}

static void place_head(const void *argument, int kv_head, int thread) {
    const Work *work = argument;
    const Decoder *d = work->decoder;
    int size = d->head_dim, per_kv = d->heads / d->kv_heads;
    const float *gains = d->gains + work->layer * layer_gains(d) + 2 * d->hidden;
    float scale = 1.44269504f / sqrtf(size), no_turn[MAX_HEAD];
    for (int i = 0; i < size; i++) no_turn[i] = i < size / 2;
    for (int r = 0; r < work->pass->row_count; r++) {
        Row row = work->rows[r];
        const float *turn = gains[2 * size] ? d->turns + (size_t)row.position * size : no_turn;
        float *qkv = work->qkv + (size_t)r * qkv_width(d), *key = qkv + (d->heads + kv_head) * size;
        for (int h = kv_head * per_kv; h < (kv_head + 1) * per_kv; h++)
            work->kernels->embed_position(qkv + h * size, size, d->qk_norm ? gains : NULL, d->eps,
                                          turn, scale);
        work->kernels->embed_position(key, size, d->qk_norm ? gains + size : NULL, d->eps, turn, 1);
        Head head = cache_of(work, kv_head);
        size_t page = work->pass->pages[row.table + row.position / PAGE], length = PAGE * size;
        if (row.forked >= 0) {
            memmove(head.keys + page * length, head.keys + row.forked * length, 2 * length);
            memmove(head.values + page * length, head.values + row.forked * length, 2 * length);
        }
        work->kernels->store(head, page, row.position % PAGE, key, key + d->kv_heads * size);
    }
}

static void attend_bundle(const void *argument, int index, int thread) {
    const Work *work = argument;
    const Decoder *d = work->decoder;
    int kv_head = index / work->bundle_count, per_kv = d->heads / d->kv_heads;
    Bundle bundle = work->bundles[index % work->bundle_count];
    Query queries[QUERIES];
    for (int i = 0; i < bundle.count; i++) {
        size_t row = (bundle.first + i) / per_kv;
        int at = (kv_head * per_kv + (bundle.first + i) % per_kv) * d->head_dim;
        queries[i] = (Query){work->qkv + row * qkv_width(d) + at,
                             work->mixed + row * query_width(d) + at, work->rows[row].visible};
    }
    const int32_t *pages = work->pass->pages + work->rows[bundle.first / per_kv].table;
    work->kernels->attend(cache_of(work, kv_head), pages, queries, bundle.count,
                          work->scores + thread * work->score_room);
}

static void bundle_queries(Work *work, int row_count) {
    int per_kv = work->decoder->heads / work->decoder->kv_heads;
    Bundle *open = NULL;
    work->bundle_count = 0;
    for (int query = 0; query < row_count * per_kv; query++) {
        if (!open || open->count == QUERIES
            || work->rows[open->first / per_kv].table != work->rows[query / per_kv].table)
            *(open = &work->bundles[work->bundle_count++]) = (Bundle){query, 0};
        open->count++;
    }
}

/* Past the last layer's keys and values, only the rows that are read matter. */
static void keep_read_rows(Work *work) {
    const Pass *pass = work->pass;
    size_t hidden = work->decoder->hidden, width = qkv_width(work->decoder);
    for (int i = 0; i < pass->read_count; i++) {
        size_t r = pass->reads[i];
        work->rows[i] = work->rows[r];
        memmove(work->qkv + i * width, work->qkv + r * width, width * sizeof(float));
        memmove(pass->stream + i * hidden, pass->stream + r * hidden, hidden * sizeof(float));
    }
    bundle_queries(work, pass->read_count);
}

static void take_out_sinks(const Work *work, size_t row) {
    const Decoder *d = work->decoder;
    float *stream = work->pass->stream + row * d->hidden, *inner = work->inner + row * d->inner;
    for (size_t at = work->layer * SINKS; at < (size_t)(work->layer + 1) * SINKS; at++) {
        for (int i = 0; i < d->hidden; i++) stream[i] += inner[d->sinks[at]] * d->sink_columns[at * d->hidden + i];
        inner[d->sinks[at]] = 0;
    }
}

static void run_layer(Work *work) {
    const Decoder *d = work->decoder;
    const float *gains = d->gains + work->layer * layer_gains(d);
    float *stream = work->pass->stream;
    int rows = work->pass->row_count;

    project(work, QKV, stream, rows, gains, STORE, work->qkv);
    pool_run(place_head, work, d->kv_heads);
    if (work->layer == d->layers - 1) {
        keep_read_rows(work);
        if (!(rows = work->pass->read_count)) return;
    }
    pool_run(attend_bundle, work, d->kv_heads * work->bundle_count);
    project(work, OUTPUT, work->mixed, rows, NULL, ADD, stream);
    project(work, GATE_UP, stream, rows, gains + d->hidden, GATE, work->inner);
    for (int row = 0; row < rows; row++) /* an adapter has to see every channel */
        if (!work->rows[row].position && work->rows[row].adapter < 0) take_out_sinks(work, row);
    project(work, DOWN, work->inner, rows, NULL, ADD, stream);
}

static void record_tap(const Work *work, int tap) {
    const Pass *pass = work->pass;
    size_t hidden = work->decoder->hidden;
    int compacted = work->layer == work->decoder->layers - 1;
    for (size_t i = 0; i < (size_t)pass->read_count; i++)
        memcpy(pass->states + (i * pass->tap_count + tap) * hidden,
               pass->stream + (compacted ? i : (size_t)pass->reads[i]) * hidden, hidden * sizeof(float));
}

static int reserve_scratch(Work *work) {
    const Decoder *d = work->decoder;
    size_t rows = work->pass->row_count, longest = 0;
    for (size_t r = 0; r < rows; r++)
        if ((size_t)work->pass->rows[r].visible > longest) longest = work->pass->rows[r].visible;
    work->score_room = QUERIES * (longest / KEY_BLOCK + 1) * KEY_BLOCK;
    size_t widest = d->hidden > d->inner ? d->hidden : d->inner;
    if ((size_t)query_width(d) > widest) widest = query_width(d);
    size_t sizes[] = {
        rows * sizeof(Row),
        rows * d->heads * sizeof(Bundle),
        quantized_bytes(rows, widest),
        rows * qkv_width(d) * sizeof(float),
        rows * query_width(d) * sizeof(float),
        rows * d->inner * sizeof(float),
        MAX_THREADS * work->score_room * sizeof(float),
        rows * sizeof(Update *),
        quantized_bytes(rows, MAX_RANK),
    };
    void *blocks[9];
    if (!reserve_blocks(9, sizes, blocks)) return 0;
    work->rows = blocks[0], work->bundles = blocks[1], work->quantized = blocks[2];
    work->qkv = blocks[3], work->mixed = blocks[4], work->inner = blocks[5];
    work->scores = blocks[6], work->updates = blocks[7], work->reduced = blocks[8];
    return 1;
}

int run_decoder(const Kernels *kernels, const Decoder *decoder, const Pass *pass) {
    Work work = {.kernels = kernels, .decoder = decoder, .pass = pass};
    if (!reserve_scratch(&work)) return 0;
    memcpy(work.rows, pass->rows, pass->row_count * sizeof(Row));
    bundle_queries(&work, pass->row_count);
    for (int tap = 0; work.layer < decoder->layers; work.layer++) {
        run_layer(&work);
        while (tap < pass->tap_count && pass->taps[tap] == work.layer + 1) record_tap(&work, tap++);
    }
    return 1;
}
