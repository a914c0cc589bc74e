// Sums, maxima, softmax and layer norm, with vectors along each row.
#pragma once

#include "cpu/common/floats.h"
#include "jobs/between.h"

namespace tpo::CPU_CAPABILITY::between {

// Of term(i, count...), which must be 0 in the spare lanes.
template <class Term>
TPO_INLINE float sum_over(int64_t n, const Term& term) {
  // Several totals hide the latency of an addition, and each takes only a block's terms.
  constexpr int64_t kBlock = 1024;
  Floats total(0);
  int64_t i = 0;
  while (i + 4 * kWidth <= n) {
    Floats a(0), b(0), c(0), d(0);
    for (const int64_t end = min(n, i + kBlock); i + 4 * kWidth <= end; i += 4 * kWidth) {
      a = a + term(i), b = b + term(i + kWidth);
      c = c + term(i + 2 * kWidth), d = d + term(i + 3 * kWidth);
    }
    total = total + ((a + b) + (c + d));
  }
  for_each_vector(n - i, [&](int64_t k, auto... count) { total = total + term(i + k, count...); });
  return sum_lanes(total);
}

TPO_INLINE float sum_of_row(const float* x, int64_t n) {
  return sum_over(n, [&](int64_t i, auto... count) { return load_or(0, x + i, count...); });
}

// It passes over a NaN.
TPO_INLINE float largest_number(const float* x, int64_t n) {
  Step<float> largest(-INFINITY);
  int64_t i = 0;
  for (; i + 2 * kWidth <= n; i += 2 * kWidth)
    largest = math::where(load_step(x + i) > largest, load_step(x + i), largest);
  for_each_vector(n - i, [&](int64_t k, auto... count) {
    const Floats values = load_or(-INFINITY, x + i + k, count...);
    largest.lo = select_lanes(values > largest.lo, values, largest.lo);
  });
  return max_lane(largest);
}

// As in torch, it is the first of equal ones, and a NaN is the largest.
TPO_INLINE int64_t position_of_largest(const float* x, int64_t n) {
  int64_t i = 0;
  if (n >= 4 * kWidth) {
    const Step<float> largest(largest_number(x, n));
    if (!std::isnan(sum_of_row(x, n))) {
      while (i + 2 * kWidth <= n && !any_lane(load_step(x + i) == largest)) i += 2 * kWidth;
      n = min(n, i + 2 * kWidth);
    }
  }
  int64_t position = i;
  for (float largest = x[i]; i < n && largest == largest; ++i) {
    const bool is_better = !(x[i] <= largest);
    position = is_better ? i : position;
    largest = is_better ? x[i] : largest;
  }
  return position;
}

// Writes exp(x - max(x)), and returns its sum. A NaN anywhere in the row makes that NaN.
inline float exponentiate(const float* x, float* out, int64_t n) {
  const Step<float> largest(largest_number(x, n));
  map_floats(x, out, n,
             [&](Step<float> v) TPO_LAMBDA { return math::exp_nonpositive(v - largest); });
  return sum_of_row(out, n);
}

TPO_INLINE void scale_row(const float* x, float* out, int64_t n, float factor) {
  for_each_vector(n, [&](int64_t i, auto... count) {
    (Floats::loadu(x + i, count...) * Floats(factor)).store(out + i, count...);
  });
}

TPO_INLINE void normalise(const RowJob& job, const float* x, float* out) {
  const int64_t n = job.columns;
  const float mean = sum_of_row(x, n) / n;
  const auto centred = [&](int64_t i, auto... count)
                           TPO_LAMBDA { return load_or(mean, x + i, count...) - Floats(mean); };
  const float squares =
      sum_over(n, [&](auto... place) { return centred(place...) * centred(place...); });
  const Floats factor(1 / std::sqrt(squares / n + job.epsilon));
  for_each_vector(n, [&](int64_t i, auto... count) {
    const Floats weight = Floats::loadu(job.weight + i, count...);
    const Floats bias = Floats::loadu(job.bias + i, count...);
    fmadd(centred(i, count...) * factor, weight, bias).store(out + i, count...);
  });
}

inline void run_rows(const RowJob& job, int64_t begin, int64_t end) {
  const int64_t n = job.columns;
  float* const out = static_cast<float*>(job.out);
  const FlushDenormals flush(job.op == RowJob::kSoftmax);
  for (int64_t row = begin; row < end; ++row) {
    const float* const x = job.x + row * n;
    switch (job.op) {
      case RowJob::kSum:
      case RowJob::kMean:
        out[row] = sum_of_row(x, n) / (job.op == RowJob::kMean ? n : 1);
        break;
      case RowJob::kMax:
        out[row] = x[position_of_largest(x, n)];
        break;
      case RowJob::kArgmax:
        static_cast<int64_t*>(job.out)[row] = position_of_largest(x, n);
        break;
      case RowJob::kSoftmax:
        scale_row(out + row * n, out + row * n, n, 1 / exponentiate(x, out + row * n, n));
        break;
      case RowJob::kLayerNorm:
        normalise(job, x, out + row * n);
        break;
    }
  }
}

}  // namespace tpo::CPU_CAPABILITY::between
