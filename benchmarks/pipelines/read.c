/* The speed limit: a tick that only reads WEIGHTS floats, in order. */
#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
typedef float lanes __attribute__((vector_size(BYTES)));
enum { ROWS = 4 * WEIGHTS / BYTES / 8 };
lanes weights[ROWS][8] = {{{1}}}, sums[8];

void burst(int ticks)
{
    if (ticks == 1) __builtin_memset(weights, 0, sizeof weights); /* Untouched pages would all be one. */
    while (ticks--) {
        lanes sum[8] = {{0}};
        for (int row = 0; row < ROWS; row++)
            for (int s = 0; s < 8; s++) sum[s] += weights[row][s];
        __builtin_memcpy(sums, sum, sizeof sum);
        __asm__ volatile("" ::: "memory");
    }
}
