/* Over the including file's `attend_fixed`: a constant count keeps its accumulators in registers. */
static void attend(Head head, const int32_t *pages, const Query *queries, int count, float *scores) {
    switch (count) {
#define CASE(n) case n: attend_fixed(head, pages, queries, n, scores); break;
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
#undef CASE
    }
}
