/* The machine's ceilings, for one thread; the caller runs several. Built with -march=native. */
#include <stddef.h>
#include <stdint.h>

uint64_t read_memory(const uint64_t *words, size_t count) {
    uint64_t total = 0;
    for (size_t line = 0; line < count; line += 8) {
        __builtin_prefetch(words + line + 512);
        total += words[line];
    }
    return total;
}

#if defined(__AVX512VNNI__)
typedef int32_t vec __attribute__((vector_size(64)));
#define STEP(sum) __asm__ volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(ones))
#elif defined(__AVX512BW__)
typedef int32_t vec __attribute__((vector_size(64)));
#define STEP(sum) __asm__ volatile("vpmaddubsw %1, %1, %%zmm15; vpmaddwd %1, %%zmm15, %%zmm15;" \
                                   "vpaddd %%zmm15, %0, %0" : "+v"(sum) : "v"(ones) : "xmm15")
#elif defined(__AVX2__)
typedef int32_t vec __attribute__((vector_size(32)));
#define STEP(sum) __asm__ volatile("vpmaddubsw %1, %1, %%ymm15; vpmaddwd %1, %%ymm15, %%ymm15;" \
                                   "vpaddd %%ymm15, %0, %0" : "+x"(sum) : "x"(ones) : "xmm15")
#else
typedef int32_t vec __attribute__((vector_size(16)));
#define STEP(sum) __asm__ volatile("sdot %0.4s, %1.16b, %1.16b" : "+w"(sum) : "w"(ones))
#endif

/* Returns how many 8-bit multiply-adds it did. */
double multiply_add(size_t rounds) {
    vec ones = (vec){0} + 1, sums[12] = {0};
    for (size_t round = 0; round < rounds; round++)
        _Pragma("GCC unroll 12") for (int i = 0; i < 12; i++) STEP(sums[i]);
    return 12.0 * sizeof(vec) * rounds;
}
