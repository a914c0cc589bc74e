// Prints the most float32 operations that one core does in a second, as independent multiply-adds.
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
enum { kBytes = 64 };
#elif defined(__AVX__)
enum { kBytes = 32 };
#else
enum { kBytes = 16 };
#endif
enum { kChains = 12, kSteps = 20000000, kTries = 10 };
typedef float Vector __attribute__((vector_size(kBytes)));

int main(void) {
  volatile float unknown = 0.5f, sink;
  double best = 0;
  for (int try = 0; try < kTries; ++try) {
    const Vector factor = (Vector){0} + unknown;
    Vector totals[kChains];
    for (int i = 0; i < kChains; ++i) totals[i] = factor * (float)i;
    const clock_t start = clock();
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (int i = 0; i < kChains; ++i) totals[i] = totals[i] * factor + factor;
    }
    for (int i = 0; i < kChains; ++i) sink = totals[i][i % 4];
    const double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    const double rate = 2.0 * kBytes / sizeof(float) * kChains * kSteps / seconds;
    if (rate > best) best = rate;
  }
  printf("%f\n", best);
  return sink < 0;
}
