// Attention as two products. A task takes a block of one head's queries, whose scores stay in the
// cache. The head's keys and values are laid out in panels, as weights are.
#pragma once

#include "cpu/between/rows.h"
#include "cpu/convolution/product.h"
#include "jobs/attention.h"

namespace tpo::CPU_CAPABILITY::convolution {

// Element (k, column) of a matrix of `depth` rows, as Product wants it. Spare columns are 0.
template <class Element>
TPO_INLINE void lay_out(int64_t depth, int64_t columns, float* panels, const Element& element) {
  for (int64_t first = 0; first < columns; first += kPanel) {
    const int64_t count = min(kPanel, columns - first);
    if (count < kPanel) std::fill_n(panels, depth * kPanel, 0.f);
    for (int64_t k = 0; k < depth; ++k, panels += kPanel) {
      for (int64_t i = 0; i < count; ++i) panels[i] = element(k, first + i);
    }
  }
}

class Head {
 public:
  static constexpr int64_t kMostQueries = 4 * kTileRows;

  explicit Head(const AttentionJob& job)
      : job_(job),
        score_stride_(round_up(job.keys, kPanel)),
        sum_stride_(round_up(job.value_size, kPanel)),
        keys_(job.key_size * score_stride_),
        values_(job.keys * sum_stride_),
        scores_(kMostQueries * score_stride_),
        sums_(kMostQueries * sum_stride_) {}

  // `index` counts the heads of all sequences.
  void turn_to(int64_t index) {
    if (std::exchange(index_, index) == index) return;
    const float *const keys = row(job_.key, 0), *const values = row(job_.value, 0);
    const int64_t key_stride = job_.key.row_stride, value_stride = job_.value.row_stride;
    const float scale = job_.scale;
    lay_out(job_.key_size, job_.keys, keys_.data(),
            [=](int64_t k, int64_t key) { return keys[key * key_stride + k] * scale; });
    lay_out(job_.keys, job_.value_size, values_.data(),
            [=](int64_t key, int64_t k) { return values[key * value_stride + k]; });
  }

  void attend(int64_t first_query, int64_t queries) {
    multiply({.rows = row(job_.query, first_query),
              .row_count = queries,
              .row_stride = job_.query.row_stride,
              .panels = keys_.data(),
              .depth = job_.key_size,
              .columns = job_.keys,
              .sums = scores_.data(),
              .sum_stride = score_stride_});
    float totals[kMostQueries];
    for (int64_t i = 0; i < queries; ++i) {
      float* const scores = scores_.data() + i * score_stride_;
      if (job_.mask.data) add_mask(row(job_.mask, first_query + i), scores);
      totals[i] = between::exponentiate(scores, scores, job_.keys);
    }
    multiply({.rows = scores_.data(),
              .row_count = queries,
              .row_stride = score_stride_,
              .panels = values_.data(),
              .depth = job_.keys,
              .columns = job_.value_size,
              .sums = sums_.data(),
              .sum_stride = sum_stride_});
    for (int64_t i = 0; i < queries; ++i) {
      between::scale_row(sums_.data() + i * sum_stride_, row(job_.out, first_query + i),
                         job_.value_size, 1 / totals[i]);
    }
  }

 private:
  template <class Element>
  Element* row(const AttentionJob::Matrices<Element>& matrices, int64_t index) const {
    return matrices.row(index_ / job_.heads, index_ % job_.heads, index);
  }

  void add_mask(const float* __restrict mask, float* __restrict scores) const {
    for (int64_t i = 0; i < job_.keys; ++i) scores[i] += mask[i];
  }

  const AttentionJob& job_;
  const int64_t score_stride_, sum_stride_;
  const HeapArray<float> keys_, values_, scores_, sums_;
  int64_t index_ = -1;
};

inline void run_attention(const AttentionJob& job) {
  const int64_t blocks = ceil_div(job.queries, Head::kMostQueries);
  const int64_t products = Head::kMostQueries * job.keys * (job.key_size + job.value_size);
  parallel(job.sequences * job.heads * blocks, ceil_div(products, kProductsInElement),
           [&](int64_t begin, int64_t end) {
             Head head(job);
             const FlushDenormals flush;
             for (int64_t task = begin; task < end; ++task) {
               const int64_t first = task % blocks * Head::kMostQueries;
               head.turn_to(task / blocks);
               head.attend(first, min(Head::kMostQueries, job.queries - first));
             }
           });
}

}  // namespace tpo::CPU_CAPABILITY::convolution
