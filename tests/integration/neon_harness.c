/* Stands in for the Python module under an emulator: harness VERB NUMBER... with each array in a
 * file of the working directory, named by its position. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "decoder.h"
#include "screen.h"
#include "threads.h"
#include "training.h"

static void *array(char position) {
    int file = open((char[]){'a' + position, 0}, O_RDWR);
    return mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

int main(int count, char **words) {
    const Kernels *kernels = neon_kernels();
    int n[16];
    for (int i = 2; i < count; i++) n[i - 2] = atoi(words[i]);
    if (!kernels) return 2;
    pool_enter(2);
    if (!strcmp(words[1], "pack")) {
        pack_matrix(kernels, array(0), array(1), n[0], n[1], array(2));
    } else if (!strcmp(words[1], "multiply")) {
        apply_matrix(kernels, (Matrix){array(0), n[0], n[1]}, array(1), n[2], NULL, 0,
                     malloc(quantized_bytes(n[2], n[1])), STORE, array(2), (Adapting){0});
    } else if (!strcmp(words[1], "sketch")) {
        sketch_matrix(kernels, (Matrix){array(0), n[0], n[1]}, array(1));
    } else if (!strcmp(words[1], "screen")) {
        Screened rows = {n[2], array(2), array(3), array(4), array(5)};
        return !screen_matrix(kernels, (Matrix){array(0), n[0], n[1]}, array(1), rows);
    } else if (!strcmp(words[1], "encode") || !strcmp(words[1], "train")) {
        Encoder encoder = {
            .inner = n[0], .heads = n[1], .reach = n[2], .eps = atof(words[5]), .layers = n[4],
            .positions = n[5], .hidden = n[6], .matrices = array(0), .gains = array(1), .turns = array(2)};
        if (words[1][0] == 't') {
            Training training = {encoder, array(3), array(4), array(5), n[7], array(6), array(7)};
            return !run_training(kernels, &training, array(8), n[8] ? array(9) : NULL, 2);
        }
        Adapters adapters = {n[8]};
        for (int i = 0; i < n[8]; i++) adapters.list[i] = array(5 + i);
        return !run_encoder(kernels, &encoder, array(3), n[7], &adapters, array(4), 2);
    } else {
        Decoder decoder = {
            .inner = n[0], .heads = n[1], .qk_norm = n[2], .eps = atof(words[5]), .layers = n[4],
            .kv_heads = n[5], .page_count = n[6], .head_dim = n[7] / PAGE, .hidden = n[11],
            .matrices = array(0), .gains = array(1), .turns = array(2), .keys = array(3),
            .values = array(4), .sinks = array(5), .sink_columns = array(6)};
        Pass pass = {n[8], n[9], n[10], array(7), array(8), array(9), array(10), array(11), array(12)};
        return !run_decoder(kernels, &decoder, &pass);
    }
    return 0;
}
