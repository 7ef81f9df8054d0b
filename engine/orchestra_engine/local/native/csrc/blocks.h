/* Covers a tile with blocks of 4 rows and 16 outputs, where registers cannot hold all of it. */
static void accumulate(const int8_t *weights, int groups, const Group *tile, int rows,
                       float (*sums)[PANEL]) {
    for (int g = 0; g < groups; g++, tile += TILE, weights += GROUP * PANEL)
        for (int r = 0; r < rows; r += 4)
            for (int column = 0; column < PANEL; column += 16) {
                const int8_t *block = weights + 4 * column;
                switch (rows - r) {
                case 1: accumulate_block(block, tile + r, 1, sums + r, column); break;
                case 2: accumulate_block(block, tile + r, 2, sums + r, column); break;
                case 3: accumulate_block(block, tile + r, 3, sums + r, column); break;
                default: accumulate_block(block, tile + r, 4, sums + r, column);
                }
            }
}
