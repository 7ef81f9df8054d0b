#include "encoder.h"

#include <math.h>
#include <string.h>

#include "threads.h"

enum { AHEAD = 4 }; /* rows: they lie too far apart for the processor to foresee */

typedef struct {
    const Kernels *kernels;
    const Encoder *encoder;
    const Sequence *sequences;
    const Adapters *adapters;
    int count, rows, layer, is_local;
    size_t cache_room, score_room; /* for each thread */
    const Update **updates;
    Group *quantized, *reduced;
    float *qkv, *mixed, *inner, *scores;
    uint16_t *caches;
    int32_t *pages; /* 0, 1, 2, ... */
} Work;

static void project(const Work *work, int which, const float *in, const float *gain, Ending ending, float *out) {
    const Encoder *e = work->encoder;
    Update updates[MAX_ADAPTERS];
    Matrix matrix = layer_matrix(encoder_shape(e), e->matrices, work->layer, which, work->adapters, updates);
    Adapting adapting = {NULL, work->reduced};
    for (const Sequence *s = work->sequences; s < work->sequences + work->count; s++) {
        const Update *update = s->adapter >= 0 && updates[s->adapter].down.outputs ? updates + s->adapter : NULL;
        for (int r = 0; r < s->length; r++) work->updates[s->first + r] = update;
        if (update) adapting.updates = work->updates;
    }
    apply_matrix(work->kernels, matrix, in, work->rows, gain, e->eps, work->quantized, ending, out, adapting);
}

/* One head of one sequence. Its keys and values stay in this thread's cache while it attends. */
static void attend_head(const void *argument, int index, int thread) {
    const Work *work = argument;
    const Encoder *e = work->encoder;
    Sequence s = work->sequences[index % work->count];
    size_t hidden = e->hidden, size = hidden / e->heads, column = index / work->count * size;
    float *qkv = work->qkv + s.first * 3 * hidden + column, scale = 1.44269504f / sqrtf(size);
    const float *turns = e->turns + work->is_local * e->positions * size;
    uint16_t *keys = work->caches + 2 * thread * work->cache_room;
    Head head = {keys, keys + work->cache_room, size};
    for (int r = 0; r < s.length; r++) {
        float *query = qkv + r * 3 * hidden, *key = query + hidden;
        for (size_t part = 0; part < 3 && r + AHEAD < s.length; part++)
            for (size_t i = 0; i < size; i += 16) __builtin_prefetch(query + (3 * AHEAD + part) * hidden + i, 1);
        work->kernels->embed_position(query, size, NULL, 0, turns + r * size, scale);
        work->kernels->embed_position(key, size, NULL, 0, turns + r * size, 1);
        work->kernels->store(head, r / PAGE, r % PAGE, key, key + hidden);
    }
    int reach = work->is_local ? e->reach : s.length;
    for (int first = 0; first < s.length; first += QUERIES) {
        int count = s.length - first < QUERIES ? s.length - first : QUERIES;
        int page = first > reach ? (first - reach) / PAGE : 0; /* the first that any of them sees */
        Query queries[QUERIES];
        for (int i = 0, r = first; i < count; i++, r++) {
            int end = r + reach < s.length ? r + reach + 1 : s.length;
            queries[i] = (Query){qkv + r * 3 * hidden, work->mixed + (s.first + r) * hidden + column,
                                 end - page * PAGE, r - reach - page * PAGE};
        }
        work->kernels->attend(head, work->pages + page, queries, count, work->scores + thread * work->score_room);
    }
}

static void centre(float *row, int width) {
    float sums[16] = {0}, total = 0;
    for (int at = 0; at < width; at += 16)
        for (int i = 0; i < 16; i++) sums[i] += row[at + i];
    for (int i = 0; i < 16; i++) total += sums[i];
    for (int i = 0; i < width; i++) row[i] -= total / width;
}

static void run_layer(Work *work, float *stream) {
    const Encoder *e = work->encoder;
    const float *gains = e->gains + work->layer * encoder_gains(e);
    int is_normed = gains[2 * e->hidden] != 0;
    work->is_local = gains[2 * e->hidden + 1] != 0;

    project(work, QKV, stream, is_normed ? gains : NULL, STORE, work->qkv);
    /* The first layer has no norm, and reads the embeddings with their mean. */
    for (size_t r = 0; !is_normed && r < (size_t)work->rows; r++) centre(stream + r * e->hidden, e->hidden);
    pool_run(attend_head, work, e->heads * work->count);
    project(work, OUTPUT, work->mixed, NULL, ADD, stream);
    project(work, GATE_UP, stream, gains + e->hidden, GELU_GATE, work->inner);
    project(work, DOWN, work->inner, NULL, ADD, stream);
}

static int reserve_scratch(Work *work, size_t threads) {
    const Encoder *e = work->encoder;
    size_t rows = work->rows, longest = (longest_of(work->sequences, work->count) / KEY_BLOCK + 1) * KEY_BLOCK;
    work->cache_room = longest * (e->hidden / e->heads), work->score_room = QUERIES * longest;
    size_t sizes[] = {
        rows * sizeof(Update *),
        quantized_bytes(rows, e->hidden > e->inner ? e->hidden : e->inner),
        quantized_bytes(rows, MAX_RANK),
        rows * 3 * e->hidden * sizeof(float),
        rows * e->hidden * sizeof(float),
        rows * e->inner * sizeof(float),
        threads * work->score_room * sizeof(float),
        threads * 2 * work->cache_room * sizeof(uint16_t),
        longest / PAGE * sizeof(int32_t),
    };
    void *blocks[9];
    if (!reserve_blocks(9, sizes, blocks)) return 0;
    work->updates = blocks[0], work->quantized = blocks[1], work->reduced = blocks[2];
    work->qkv = blocks[3], work->mixed = blocks[4], work->inner = blocks[5];
    work->scores = blocks[6], work->caches = blocks[7], work->pages = blocks[8];
    memset(work->caches, 0, sizes[7]); /* the end of a last page is read, and must be a number */
    for (size_t page = 0; page < longest / PAGE; page++) work->pages[page] = page;
    return 1;
}

int run_encoder(const Kernels *kernels, const Encoder *encoder, const Sequence *sequences, int count,
                const Adapters *adapters, float *stream, int threads) {
    Work work = {kernels, encoder, sequences, adapters, count, sequences[count - 1].first + sequences[count - 1].length};
    if (!reserve_scratch(&work, threads)) return 0;
    for (; work.layer < encoder->layers; work.layer++) run_layer(&work, stream);
    return 1;
}
