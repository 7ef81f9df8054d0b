/* Without VNNI, x86 multiplies bytes into 16-bit sums, and widening those costs as much again.
 * So each 16-bit lane adds up a whole chain before it is widened, which is exact under two limits on
 * the inputs, which `input_reach` keeps: a pair's products must not saturate, and a chain's true sum
 * must fit (see INPUT_NORM). */
INLINE void set_offsets(Group *group) {
    UNROLL for (int i = 0; i < GROUP / 16; i++) {
        __m128i pairs = _mm_maddubs_epi16(_mm_set1_epi8(1), _mm_loadu_si128((void *)(group->q + 16 * i)));
        pairs = _mm_add_epi16(pairs, _mm_shuffle_epi32(pairs, 0x4E));
        pairs = _mm_add_epi16(pairs, _mm_shuffle_epi32(pairs, 0xB1));
        group->offsets[i] = _mm_cvtsi128_si32(_mm_mullo_epi16(pairs, _mm_set1_epi16(-128)));
    }
}
