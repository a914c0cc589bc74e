// The job of softmax(scale * query @ key.T + mask) @ value, for inference in float32.
#pragma once

#include "core/dtype.h"

namespace tpo {

struct AttentionJob {
  // A matrix for each head of each sequence. The elements of a row lie side by side.
  template <class Element>
  struct Matrices {
    Element* data;
    int64_t sequence_stride, head_stride, row_stride;

    TPO_INLINE Element* row(int64_t sequence, int64_t head, int64_t index) const {
      return data + sequence * sequence_stride + head * head_stride + index * row_stride;
    }
  };

  int64_t sequences, heads, queries, keys;
  int64_t key_size, value_size;
  float scale;
  Matrices<const float> query, key, value;
  Matrices<const float> mask;  // whose data may be null
  Matrices<float> out;
};

}  // namespace tpo
