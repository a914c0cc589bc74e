// The steps of an LSTM. A task takes a tile of sequences in one direction through all their steps.
#pragma once

#include "cpu/convolution/product.h"
#include "jobs/lstm.h"

namespace tpo::CPU_CAPABILITY::convolution {

// Adds what the hidden states give to the gates of `count` sequences.
inline void add_recurrence(const LstmJob& job, const float* weight, const float* hidden,
                           int64_t count, float* sums, float* gates) {
  const int64_t gate_count = 4 * job.width;
  for (int64_t column = 0; column < gate_count; column += kChunk) {
    const int64_t columns = min(kChunk, gate_count - column);
    multiply({.rows = hidden,
              .row_count = count,
              .row_stride = job.width,
              .panels = weight + column * job.width,
              .depth = job.width,
              .columns = columns,
              .sums = sums});
    for (int64_t i = 0; i < count; ++i) {
      float* const to = gates + i * gate_count + column;
      for (int64_t k = 0; k < columns; ++k) to[k] += sums[i * kChunk + k];
    }
  }
}

// tanh(y) is 2 * sigmoid(2 * y) - 1, so one Step computes both.
TPO_INLINE Step<float> sigmoid_and_tanh(Floats x, Floats y) {
  const Step<float> both = math::sigmoid(Step<float>(x, y + y));
  return {both.lo, fmadd(both.hi, Floats(2), Floats(-1))};
}

TPO_LONG_FORMULA void advance_state(const float* gates, int64_t width, float* hidden, float* cell) {
  for (int64_t k = 0; k < width; k += kWidth) {
    const int64_t lanes = min(kWidth, width - k);
    const auto gate = [&](int index) { return Floats::loadu(gates + index * width + k, lanes); };
    const auto input_and_candidate = sigmoid_and_tanh(gate(0), gate(2));
    const Floats forget = math::sigmoid(Step<float>(gate(1), gate(1))).lo;
    const Floats new_cell = fmadd(input_and_candidate.lo, input_and_candidate.hi,
                                  forget * Floats::loadu(cell + k, lanes));
    const auto output_and_cell = sigmoid_and_tanh(gate(3), new_cell);
    new_cell.store(cell + k, lanes);
    (output_and_cell.lo * output_and_cell.hi).store(hidden + k, lanes);
  }
}

inline void run_tile(const LstmJob& job, int64_t direction, int64_t first, int64_t count) {
  const int64_t width = job.width, gate_count = 4 * width;
  const float* const weight = job.weight + direction * round_up(gate_count, kPanel) * width;
  float* const hidden = job.hidden + (direction * job.sequences + first) * width;
  float* const cell = job.cell + (direction * job.sequences + first) * width;
  const HeapArray<float> sums(count * kChunk), gates(count * gate_count);
  const FlushDenormals flush;  // of saturated gates, and of a state that fades

  for (int64_t done = 0; done < job.steps; ++done) {
    const int64_t step = direction == 0 ? done : job.steps - 1 - done;
    const auto row = [&](int64_t i) {
      return (step * job.sequences + first + i) * job.directions + direction;
    };
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(job.gates + row(i) * gate_count, gate_count, gates.data() + i * gate_count);
    }
    add_recurrence(job, weight, hidden, count, sums.data(), gates.data());
    for (int64_t i = 0; i < count; ++i) {
      advance_state(gates.data() + i * gate_count, width, hidden + i * width, cell + i * width);
      std::copy_n(hidden + i * width, width, job.out + row(i) * width);
    }
    allow_interruption(count * gate_count);
  }
}

inline void run_lstm(const LstmJob& job) {
  const int64_t tiles = ceil_div(job.sequences, int64_t{kTileRows});
  parallel(job.directions * tiles, job.steps * job.width * job.width,
           [&](int64_t begin, int64_t end) {
             for (int64_t task = begin; task < end; ++task) {
               const int64_t first = task % tiles * kTileRows;
               run_tile(job, task / tiles, first, min<int64_t>(kTileRows, job.sequences - first));
             }
           });
}

}  // namespace tpo::CPU_CAPABILITY::convolution
