/* The Python face of the kernels. Every type, size and index is checked here, before any is used. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "decoder.h"
#include "encoder.h"
#include "screen.h"
#include "threads.h"
#include "training.h"

enum { MAX_ARRAYS = 13 + MAX_ADAPTERS, MAX_SIDE = 1 << 20 };

typedef struct {
    const Kernels *kernels;
    Py_buffer views[MAX_ARRAYS];
    int view_count;
} Call;

static int require(int holds, const char *message) {
    if (!holds && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, message);
    return holds;
}

static int sane(Py_ssize_t side) { return side >= 1 && side <= MAX_SIDE; }

enum { KERNEL_SETS = 4 };

static const Kernels *kernels_at(int rank) { /* fastest first */
    const Kernels *sets[KERNEL_SETS] = {avx512_kernels(), avx512bw_kernels(), avx2_kernels(), neon_kernels()};
    return sets[rank];
}

static int begin(Call *call, const char *name, int threads) {
    for (int rank = 0; rank < KERNEL_SETS; rank++)
        if (kernels_at(rank) && !strcmp(kernels_at(rank)->name, name)) call->kernels = kernels_at(rank);
    return require(call->kernels != NULL, "this CPU lacks that instruction set")
           && require(threads >= 1 && threads <= MAX_THREADS, "threads must be 1 to 64");
}

static PyObject *finish(Call *call) {
    while (call->view_count) PyBuffer_Release(&call->views[--call->view_count]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* A contiguous array of that struct format and rank; NULL once anything has failed. */
static Py_buffer *array(Call *call, PyObject *object, const char *format, int rank, int written) {
    Py_buffer *view = &call->views[call->view_count];
    int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (written ? PyBUF_WRITABLE : 0);
    if (PyErr_Occurred() || PyObject_GetBuffer(object, view, flags)) return NULL;
    call->view_count++;
    return require(!strcmp(view->format, format) && view->ndim == rank,
                   "an array has the wrong type or rank") ? view : NULL;
}

static int holds_matrix(const Py_buffer *packed, Py_ssize_t outputs, Py_ssize_t width) {
    return require(sane(outputs) && sane(width) && (size_t)packed->len == matrix_bytes(outputs, width)
                   && (uintptr_t)packed->buf % 4 == 0, "the packed matrix has another shape");
}

static int holds_sketch(const Py_buffer *sketch, Py_ssize_t outputs, Py_ssize_t width) {
    return require((size_t)sketch->len == sketch_bytes(outputs, width) && (uintptr_t)sketch->buf % 4 == 0,
                   "the sketch has another shape");
}

static PyObject *instruction_sets(PyObject *module, PyObject *unused) {
    PyObject *names = PyList_New(0);
    for (int rank = 0; names && rank < KERNEL_SETS; rank++) {
        if (!kernels_at(rank)) continue;
        PyObject *name = PyUnicode_FromString(kernels_at(rank)->name);
        if (!name || PyList_Append(names, name)) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *size_by(size_t (*measure)(size_t, size_t), PyObject *arguments) {
    Py_ssize_t outputs, width;
    if (!PyArg_ParseTuple(arguments, "nn", &outputs, &width)
        || !require(sane(outputs) && sane(width), "a side must be 1 to 1,048,576")) return NULL;
    return PyLong_FromSize_t(measure(outputs, width));
}

static PyObject *packed_size(PyObject *module, PyObject *arguments) { return size_by(matrix_bytes, arguments); }
static PyObject *sketch_size(PyObject *module, PyObject *arguments) { return size_by(sketch_bytes, arguments); }

static PyObject *pack(PyObject *module, PyObject *arguments) {
    Call call = {0};
    const char *name;
    int threads;
    PyObject *o[3];
    if (!PyArg_ParseTuple(arguments, "siOOO", &name, &threads, o, o + 1, o + 2)
        || !begin(&call, name, threads)) return NULL;
    Py_buffer *weights = array(&call, o[0], "f", 2, 0), *biases = array(&call, o[1], "f", 1, 0);
    Py_buffer *packed = array(&call, o[2], "b", 1, 1);
    if (packed && holds_matrix(packed, weights->shape[0], weights->shape[1])
        && require(biases->shape[0] == weights->shape[0], "give one bias for each output")) {
        Py_BEGIN_ALLOW_THREADS
        memset(packed->buf, 0, packed->len);
        pool_enter(threads);
        pack_matrix(call.kernels, weights->buf, biases->buf, weights->shape[0], weights->shape[1],
                    packed->buf);
        pool_leave();
        Py_END_ALLOW_THREADS
    }
    return finish(&call);
}

static PyObject *multiply(PyObject *module, PyObject *arguments) {
    Call call = {0};
    const char *name;
    int threads;
    PyObject *o[3];
    if (!PyArg_ParseTuple(arguments, "siOOO", &name, &threads, o, o + 1, o + 2)
        || !begin(&call, name, threads)) return NULL;
    Py_buffer *packed = array(&call, o[0], "b", 1, 0), *in = array(&call, o[1], "f", 2, 0);
    Py_buffer *out = array(&call, o[2], "f", 2, 1);
    if (out && holds_matrix(packed, out->shape[1], in->shape[1])
        && require(sane(in->shape[0]) && in->shape[0] == out->shape[0], "the row counts differ")) {
        Group *quantized = malloc(quantized_bytes(in->shape[0], in->shape[1]));
        if (!quantized) return PyErr_NoMemory(), finish(&call);
        Matrix matrix = {packed->buf, out->shape[1], in->shape[1]};
        Py_BEGIN_ALLOW_THREADS
        pool_enter(threads);
        apply_matrix(call.kernels, matrix, in->buf, in->shape[0], NULL, 0, quantized, STORE, out->buf,
                     (Adapting){0});
        pool_leave();
        Py_END_ALLOW_THREADS
        free(quantized);
    }
    return finish(&call);
}

static PyObject *sketch(PyObject *module, PyObject *arguments) {
    Call call = {0};
    const char *name;
    int threads, outputs, width;
    PyObject *o[2];
    if (!PyArg_ParseTuple(arguments, "siiiOO", &name, &threads, &outputs, &width, o, o + 1)
        || !begin(&call, name, threads)) return NULL;
    Py_buffer *packed = array(&call, o[0], "b", 1, 0), *signs = array(&call, o[1], "b", 1, 1);
    if (signs && holds_matrix(packed, outputs, width) && holds_sketch(signs, outputs, width)) {
        Py_BEGIN_ALLOW_THREADS
        pool_enter(threads);
        sketch_matrix(call.kernels, (Matrix){packed->buf, outputs, width}, signs->buf);
        pool_leave();
        Py_END_ALLOW_THREADS
    }
    return finish(&call);
}

static PyObject *screen(PyObject *module, PyObject *arguments) {
    Call call = {0};
    const char *name;
    int threads;
    PyObject *o[6];
    if (!PyArg_ParseTuple(arguments, "siOOOOOO", &name, &threads, o, o + 1, o + 2, o + 3, o + 4, o + 5)
        || !begin(&call, name, threads)) return NULL;
    Py_buffer *packed = array(&call, o[0], "b", 1, 0), *signs = array(&call, o[1], "b", 1, 0);
    Py_buffer *in = array(&call, o[2], "f", 2, 0), *masks = array(&call, o[3], "I", 2, 0);
    Py_buffer *reaches = array(&call, o[4], "f", 1, 0), *out = array(&call, o[5], "f", 2, 1);
    if (!out) return finish(&call);
    Py_ssize_t count = in->shape[0], width = in->shape[1], outputs = out->shape[1];
    if (holds_matrix(packed, outputs, width) && holds_sketch(signs, outputs, width)
        && require((size_t)masks->shape[1] == panels_in(outputs), "the masks have another shape")
        && require(sane(count) && out->shape[0] == count && masks->shape[0] == count
                   && reaches->shape[0] == count, "the row counts differ")) {
        Screened rows = {count, in->buf, masks->buf, reaches->buf, out->buf};
        int ran;
        Py_BEGIN_ALLOW_THREADS
        pool_enter(threads);
        ran = screen_matrix(call.kernels, (Matrix){packed->buf, outputs, width}, signs->buf, rows);
        pool_leave();
        Py_END_ALLOW_THREADS
        if (!ran) PyErr_NoMemory();
    }
    return finish(&call);
}

static int valid_decoder(const Decoder *d, Py_buffer *matrices, Py_buffer *gains, Py_buffer *turns,
                         Py_buffer *keys, Py_buffer *values) {
    return require(sane(d->layers) && sane(d->hidden) && sane(d->inner) && sane(d->heads)
                   && sane(d->kv_heads) && sane(d->head_dim) && sane(d->page_count)
                   && d->heads % d->kv_heads == 0 && d->inner % 16 == 0 && d->head_dim % 16 == 0
                   && d->head_dim <= MAX_HEAD, "the kernels do not support these dimensions")
           && require((size_t)matrices->len == d->layers * layer_bytes(decoder_shape(d))
                      && (uintptr_t)matrices->buf % 4 == 0, "the packed layers have another shape")
           && require(gains->shape[0] == d->layers && (size_t)gains->shape[1] == layer_gains(d)
                      && turns->shape[1] == d->head_dim, "the norms or RoPE table have another shape")
           && require(keys->shape[3] == PAGE * d->head_dim
                      && !memcmp(keys->shape, values->shape, 4 * sizeof *keys->shape),
                      "the cache has another shape");
}

static int valid_sinks(const Decoder *d, Py_buffer *sinks, Py_buffer *columns) {
    size_t count = (size_t)d->layers * SINKS;
    int valid = (size_t)sinks->len == 4 * count && (size_t)columns->len == 4 * count * d->hidden;
    for (size_t i = 0; valid && i < count; i++) valid = (uint32_t)d->sinks[i] < (uint32_t)d->inner;
    return require(valid, "the sinks have another shape, or one is out of range");
}

static int valid_pass(const Decoder *d, const Pass *p, Py_ssize_t positions, Py_ssize_t page_total) {
    int valid = 1;
    for (Py_ssize_t i = 0; i < page_total; i++) valid &= p->pages[i] >= 0 && p->pages[i] < d->page_count;
    for (const Row *row = p->rows; row < p->rows + p->row_count; row++)
        valid &= row->position >= 0 && row->position < positions && row->visible > row->position
                 && row->table >= 0 && row->table + ((Py_ssize_t)row->visible - 1) / PAGE < page_total
                 && row->adapter < p->adapters.count && row->forked < d->page_count;
    for (int i = 0; i < p->read_count; i++)
        valid &= p->reads[i] > (i ? p->reads[i - 1] : -1) && p->reads[i] < p->row_count;
    for (int i = 0; i < p->tap_count; i++)
        valid &= p->taps[i] >= (i ? p->taps[i - 1] : 1) && p->taps[i] <= d->layers;
    return require(valid, "a page, position, read or tap is out of range");
}

static int take_adapters(Call *call, PyObject *list, Shape shape, int layers, Adapters *adapters) {
    if (!require(PyList_Size(list) <= MAX_ADAPTERS, "a pass takes at most 64 adapters")) return 0;
    for (; adapters->count < PyList_Size(list); adapters->count++) {
        Py_buffer *view = array(call, PyList_GetItem(list, adapters->count), "b", 1, 0);
        if (!view) return 0;
        const Adapter *adapter = adapters->list[adapters->count] = view->buf;
        int valid = (size_t)view->len >= sizeof *adapter && (uintptr_t)adapter % 4 == 0;
        for (int i = 0; valid && i < MATRICES; i++) valid = (uint32_t)adapter->ranks[i] <= MAX_RANK;
        valid = valid && (size_t)view->len == sizeof *adapter + layers * adapter_layer_bytes(shape, adapter);
        if (!require(valid, "the packed adapter has another shape")) return 0;
    }
    return 1;
}

static PyObject *forward(PyObject *module, PyObject *arguments) {
    Call call = {0};
    Decoder d;
    const char *name;
    int threads;
    PyObject *o[13], *adapters;
    if (!PyArg_ParseTuple(arguments, "si(iipfOOOOOOO)OOOOOOO!", &name, &threads, &d.inner, &d.heads,
                          &d.qk_norm, &d.eps, o, o + 1, o + 2, o + 3, o + 4, o + 11, o + 12, o + 5,
                          o + 6, o + 7, o + 8, o + 9, o + 10, &PyList_Type, &adapters)
        || !begin(&call, name, threads)) return NULL;
    Py_buffer *matrices = array(&call, o[0], "b", 1, 0), *gains = array(&call, o[1], "f", 2, 0);
    Py_buffer *turns = array(&call, o[2], "f", 2, 0), *keys = array(&call, o[3], "e", 4, 1);
    Py_buffer *values = array(&call, o[4], "e", 4, 1), *rows = array(&call, o[5], "i", 2, 0);
    Py_buffer *pages = array(&call, o[6], "i", 1, 0), *reads = array(&call, o[7], "i", 1, 0);
    Py_buffer *taps = array(&call, o[8], "i", 1, 0), *stream = array(&call, o[9], "f", 2, 1);
    Py_buffer *sinks = array(&call, o[11], "i", 2, 0), *columns = array(&call, o[12], "f", 3, 0);
    Py_buffer *states = array(&call, o[10], "f", 3, 1);
    if (!states) return finish(&call);

    d.layers = keys->shape[0], d.kv_heads = keys->shape[1], d.page_count = keys->shape[2];
    d.head_dim = keys->shape[3] / PAGE, d.hidden = stream->shape[1];
    d.matrices = matrices->buf, d.gains = gains->buf, d.turns = turns->buf;
    d.keys = keys->buf, d.values = values->buf, d.sinks = sinks->buf, d.sink_columns = columns->buf;
    Pass pass = {rows->shape[0], reads->shape[0], taps->shape[0], rows->buf, pages->buf,
                 reads->buf,     taps->buf,       stream->buf,    states->buf};
    if (valid_decoder(&d, matrices, gains, turns, keys, values) && valid_sinks(&d, sinks, columns)
        && require(sane(rows->shape[0]) && rows->shape[1] == sizeof(Row) / 4
                   && stream->shape[0] == pass.row_count
                   && states->shape[0] == pass.read_count && states->shape[1] == pass.tap_count
                   && states->shape[2] == d.hidden, "the rows, embeddings and states do not match")
        && take_adapters(&call, adapters, decoder_shape(&d), d.layers, &pass.adapters)
        && valid_pass(&d, &pass, turns->shape[0], pages->shape[0])) {
        int ran;
        Py_BEGIN_ALLOW_THREADS
        pool_enter(threads);
        ran = run_decoder(call.kernels, &d, &pass);
        pool_leave();
        Py_END_ALLOW_THREADS
        if (!ran) PyErr_NoMemory();
    }
    return finish(&call);
}

/* From (inner, heads, reach, eps, matrices, gains, turns), for a stream of that width. */
static int take_encoder(Call *call, PyObject *tuple, Py_ssize_t hidden, Encoder *e) {
    PyObject *o[3];
    if (!PyArg_ParseTuple(tuple, "iiifOOO", &e->inner, &e->heads, &e->reach, &e->eps, o, o + 1, o + 2)) return 0;
    Py_buffer *matrices = array(call, o[0], "b", 1, 0), *gains = array(call, o[1], "f", 2, 0);
    Py_buffer *turns = array(call, o[2], "f", 3, 0);
    if (!turns) return 0;
    e->layers = gains->shape[0], e->hidden = hidden, e->positions = turns->shape[1];
    e->matrices = matrices->buf, e->gains = gains->buf, e->turns = turns->buf;
    return require(sane(gains->shape[0]) && sane(hidden) && sane(e->inner) && sane(e->heads) && sane(e->reach)
                   && e->hidden % (16 * e->heads) == 0 && e->hidden / e->heads <= MAX_HEAD && e->inner % 16 == 0,
                   "the kernels do not support these dimensions")
           && require((size_t)matrices->len == e->layers * layer_bytes(encoder_shape(e))
                      && (uintptr_t)matrices->buf % 4 == 0, "the packed layers have another shape")
           && require((size_t)gains->shape[1] == encoder_gains(e) && turns->shape[0] == 2
                      && turns->shape[2] == e->hidden / e->heads, "the norms or RoPE table have another shape");
}

static int valid_sequences(const Encoder *e, Py_buffer *sequences, Py_ssize_t rows, int adapter_count) {
    int valid = sane(rows) && sane(sequences->shape[0]) && sequences->shape[1] == sizeof(Sequence) / 4;
    Py_ssize_t end = 0;
    for (Py_ssize_t i = 0; valid && i < sequences->shape[0]; i++) {
        Sequence s = ((const Sequence *)sequences->buf)[i];
        valid = s.first == end && s.length >= 1 && s.length <= e->positions && s.adapter < adapter_count;
        end += s.length;
    }
    return require(valid && end == rows, "the sequences do not cover the rows, or one is out of range");
}

static PyObject *encode(PyObject *module, PyObject *arguments) {
    Call call = {0};
    Encoder e;
    Adapters adapters = {0};
    const char *name;
    int threads;
    PyObject *encoder, *o[2], *list;
    if (!PyArg_ParseTuple(arguments, "siO!OOO!", &name, &threads, &PyTuple_Type, &encoder, o, o + 1, &PyList_Type, &list)
        || !begin(&call, name, threads)) return NULL;
    Py_buffer *sequences = array(&call, o[0], "i", 2, 0), *stream = array(&call, o[1], "f", 2, 1);
    if (stream && take_encoder(&call, encoder, stream->shape[1], &e)
        && take_adapters(&call, list, encoder_shape(&e), e.layers, &adapters)
        && valid_sequences(&e, sequences, stream->shape[0], adapters.count)) {
        int ran;
        Py_BEGIN_ALLOW_THREADS
        pool_enter(threads);
        ran = run_encoder(call.kernels, &e, sequences->buf, sequences->shape[0], &adapters, stream->buf, threads);
        pool_leave();
        Py_END_ALLOW_THREADS
        if (!ran) PyErr_NoMemory();
    }
    return finish(&call);
}

static PyObject *train(PyObject *module, PyObject *arguments) {
    Call call = {0};
    Training t;
    const char *name;
    int threads;
    PyObject *encoder, *o[7];
    if (!PyArg_ParseTuple(arguments, "siO!OOOOOOO", &name, &threads, &PyTuple_Type, &encoder, o, o + 1, o + 2,
                          o + 3, o + 4, o + 5, o + 6)
        || !begin(&call, name, threads)) return NULL;
    Py_buffer *transposed = array(&call, o[0], "b", 1, 0), *balances = array(&call, o[1], "f", 3, 0);
    Py_buffer *sequences = array(&call, o[2], "i", 2, 0), *adapter = array(&call, o[3], "f", 1, 0);
    Py_buffer *tape = array(&call, o[4], "f", 1, 1), *stream = array(&call, o[5], "f", 2, 1);
    Py_buffer *gradient = o[6] == Py_None ? NULL : array(&call, o[6], "f", 1, 1);
    if (PyErr_Occurred() || !take_encoder(&call, encoder, stream->shape[1], &t.encoder)) return finish(&call);

    Shape shape = encoder_shape(&t.encoder);
    size_t layers = t.encoder.layers;
    t.transposed = transposed->buf, t.balances = balances->buf, t.adapter = adapter->buf, t.tape = tape->buf;
    t.sequences = sequences->buf, t.count = sequences->shape[0];
    if (valid_sequences(&t.encoder, sequences, stream->shape[0], 0)
        && require((size_t)transposed->len == layers * transposed_bytes(shape) && (uintptr_t)transposed->buf % 4 == 0
                   && (size_t)balances->len == 8 * layers * shape.hidden, "the packed layers have another shape")
        && require((size_t)adapter->shape[0] == layers * adapter_floats(shape)
                   && (!gradient || gradient->len == adapter->len), "the adapter has another shape")
        && require((size_t)tape->shape[0] >= layers * stream->shape[0] * tape_floats(shape), "the tape is too short")) {
        int ran;
        Py_BEGIN_ALLOW_THREADS
        pool_enter(threads);
        ran = run_training(call.kernels, &t, stream->buf, gradient ? gradient->buf : NULL, threads);
        pool_leave();
        Py_END_ALLOW_THREADS
        if (!ran) PyErr_NoMemory();
    }
    return finish(&call);
}

static PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"packed_size", packed_size, METH_VARARGS, NULL},
    {"sketch_size", sketch_size, METH_VARARGS, NULL},
    {"pack", pack, METH_VARARGS, NULL},
    {"multiply", multiply, METH_VARARGS, NULL},
    {"sketch", sketch, METH_VARARGS, NULL},
    {"screen", screen, METH_VARARGS, NULL},
    {"forward", forward, METH_VARARGS, NULL},
    {"encode", encode, METH_VARARGS, NULL},
    {"train", train, METH_VARARGS, NULL},
    {NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernels", NULL, 0, methods};

PyMODINIT_FUNC PyInit__kernels(void) { return PyModuleDef_Init(&definition); }
