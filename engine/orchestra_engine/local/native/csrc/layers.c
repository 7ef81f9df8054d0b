#include "layers.h"

#include <stdlib.h>

Matrix shape_of(Shape s, int which) {
    const int outputs[] = {s.qkv_width, s.hidden, 2 * s.inner, s.hidden};
    const int widths[] = {s.hidden, s.query_width, s.hidden, s.inner};
    return (Matrix){NULL, outputs[which], widths[which]};
}

/* Of a layer's first `count` matrices, or with `ranks`, of an adapter's updates to them. */
static size_t bytes_of(Shape shape, const int32_t *ranks, int count) {
    size_t total = 0;
    for (int which = 0; which < count; which++) {
        Matrix m = shape_of(shape, which);
        if (!ranks) total += matrix_bytes(m.outputs, m.width);
        else if (ranks[which])
            total += matrix_bytes(ranks[which], m.width) + matrix_bytes(m.outputs, ranks[which]);
    }
    return total;
}

size_t layer_bytes(Shape shape) { return bytes_of(shape, NULL, MATRICES); }
size_t adapter_layer_bytes(Shape shape, const Adapter *a) { return bytes_of(shape, a->ranks, MATRICES); }

Matrix layer_matrix(Shape shape, const int8_t *matrices, int layer, int which, const Adapters *adapters,
                    Update *updates) {
    Matrix matrix = shape_of(shape, which);
    matrix.panels = matrices + layer * layer_bytes(shape) + bytes_of(shape, NULL, which);
    for (int i = 0; i < adapters->count; i++) {
        const Adapter *a = adapters->list[i];
        int rank = a->ranks[which];
        const int8_t *down = a->matrices + layer * adapter_layer_bytes(shape, a) + bytes_of(shape, a->ranks, which);
        updates[i] = (Update){{down, rank, matrix.width},
                              {down + matrix_bytes(rank, matrix.width), matrix.outputs, rank}};
    }
    return matrix;
}

static size_t padded(size_t size) { return (size + 127) / 128 * 128; }

/* The memory is kept between passes, since fresh memory costs a fault for every page. */
int reserve_blocks(int count, const size_t *sizes, void **blocks) {
    static char *arena;
    static size_t room;
    size_t total = 0;
    for (int i = 0; i < count; i++) total += padded(sizes[i]);
    if (total > room) {
        free(arena);
        arena = aligned_alloc(128, 2 * total);
        room = arena ? 2 * total : 0;
        if (!arena) return 0;
    }
    char *next = arena;
    for (int i = 0; i < count; i++) blocks[i] = next, next += padded(sizes[i]);
    return 1;
}
