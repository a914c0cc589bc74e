// The job of one LSTM layer's steps, for inference in float32.
//
// What the inputs and the biases add to the gates is one large product, which has been done before.
// The gates are in torch's order: input, forget, candidate and output, each of `width` elements.
#pragma once

#include "core/dtype.h"

namespace tpo {

struct LstmJob {
  int64_t steps, sequences, width;
  int64_t directions;  // the second runs from the last step to the first

  const float* gates;   // (steps, sequences, directions, 4 * width)
  const float* weight;  // (directions, panels, width, 16), with panels as in convolution.h
  float* out;           // (steps, sequences, directions, width)
  // The first state, which is replaced by the last. Each is (directions, sequences, width).
  float *hidden, *cell;
};

}  // namespace tpo
