// How a thread runs the CRF's forward or backward recursion.
//
// It walks several sequences side by side, each in a *slot*. Their steps share one product with the
// factors, which are then read once for all. With few tags, the processor also overlaps their short
// chains of instructions. When a sequence ends, the next one takes its slot.
#pragma once

#include <vector>

#include "cpu/common/denormals.h"
#include "cpu/common/elementary.h"
#include "cpu/crf/tag_loops.h"
#include "cpu/crf/tag_product.h"
#include "math/label_smooth.h"  // for is_class_index

namespace tpo::CPU_CAPABILITY {

// The steps and the labels of one sequence.
class SequenceSteps {
 public:
  SequenceSteps() = default;
  SequenceSteps(const CrfSequences& job, int64_t index)
      : index(index),
        end(job.mask ? job.steps : job.lengths[index]),
        job_(&job),
        mask_(job.mask ? job.mask + position(0) : nullptr) {}

  int64_t index = 0;  // in the batch
  int64_t end = 0;    // there is no step from here on

  int64_t position(int64_t t) const { return job_->position(index, t); }

  bool has(int64_t t) const { return t < end && (!mask_ || mask_[t]); }

  // The next step, or `end`.
  int64_t after(int64_t t) const {
    do ++t;
    while (mask_ && t < end && !mask_[t]);
    return t;
  }

  // The step before, or -1.
  int64_t before(int64_t t) const {
    do --t;
    while (mask_ && t >= 0 && !mask_[t]);
    return t;
  }

  // Returns -1 for a label that is no tag.
  TPO_INLINE int64_t label(int64_t t) const {
    if (job_->label_dtype != DType::I64) return label_of_any_dtype(t);
    const int64_t label = static_cast<const int64_t*>(job_->labels)[position(t)];
    return label >= 0 && label < job_->tags ? label : -1;
  }

 private:
  int64_t label_of_any_dtype(int64_t t) const {
    const double label = Types::visit(job_->label_dtype, [&](auto type) {
      return double(static_cast<const typename decltype(type)::type*>(job_->labels)[position(t)]);
    });
    return math::is_class_index(label, job_->tags) ? int64_t(label) : -1;
  }

  const CrfSequences* job_ = nullptr;
  const uint8_t* mask_ = nullptr;
};

// A slot's covered arrays. They start as zeros.
template <class S>
struct SlotArrays {
  static constexpr int64_t kCount = 5;

  S* vector;   // what the slot multiplies by the factors
  S* product;  // and the result
  S* own[kCount - 2];
};

// Requests the row of `array` that a sequence reaches a few steps from `row`, in the direction 1 or
// -1. The processor does not follow the many streams of all slots by itself.
template <class T>
TPO_INLINE void prefetch_row(const T* array, int64_t row, int64_t row_length, int direction) {
  constexpr int64_t kStepsAhead = 4;
  constexpr int64_t kMostBytes = 512;  // it does follow the rest of a long row
  const int64_t bytes = row_length * sizeof(T);
  prefetch(array, (row + direction * kStepsAhead) * bytes, min(bytes, kMostBytes));
}

// shifted[i,j] for a block of tags j.
template <class S, class Block>
TPO_INLINE Step<S> shifted_from(const CrfSequences& job, int64_t i, const Block& block) {
  const S* const row = static_cast<const S*>(job.transitions) + i * job.tags;
  return block.read(row, -INFINITY) - block.load(static_cast<const S*>(job.column_max));
}

// Runs the sequences [begin, end). make_slot(arrays) gives an object with these methods:
//
//   start(sequence)   works up to the first product that the sequence needs, if it needs any
//   is_running()      whether it needs one
//   take_product()    the first half of a step
//   prepare_next()    the second half, which works up to the next product or the sequence's end
template <class S, class MakeSlot>
void run_in_slots(const CrfSequences& job, const void* factors, int64_t begin, int64_t end,
                  const MakeSlot& make_slot) {
  // Each slot streams through several arrays, so many pay only where the factors outgrow the cache.
  const int64_t most_slots = job.tags > 256 ? 16 : 4;
  const FlushDenormals flush;
  const TagLoops<S> loops{job};
  const int64_t slot_count = min(end - begin, most_slots);
  const int64_t pitch = SlotArrays<S>::kCount * loops.covered_tags;
  const HeapArray<S> memory(slot_count * pitch);
  std::fill_n(memory.data(), slot_count * pitch, S(0));
  const auto array = [&](int64_t slot, int k) {
    return memory.data() + slot * pitch + k * loops.covered_tags;
  };
  std::vector<decltype(make_slot(SlotArrays<S>{}))> slots;
  slots.reserve(slot_count);
  for (int64_t i = 0; i < slot_count; ++i) {
    slots.push_back(make_slot({array(i, 0), array(i, 1), {array(i, 2), array(i, 3), array(i, 4)}}));
  }

  TagProduct<S> product{.depth = job.tags,
                        .columns = loops.covered_tags,
                        .left = array(0, 0),
                        .left_row_stride = pitch,
                        .left_depth_stride = 1,
                        .right = static_cast<const S*>(factors),
                        .right_pitch = job.padded_tags,
                        .out = array(0, 1),
                        .out_pitch = pitch};
  for (int64_t next = begin;;) {
    product.rows = 0;
    for (int64_t i = 0; i < slot_count; ++i) {
      while (!slots[i].is_running() && next < end) slots[i].start(next++);
      if (slots[i].is_running()) product.rows = i + 1;
    }
    if (product.rows == 0) return;
    product.multiply();
    for (auto& slot : slots) {
      if (slot.is_running()) slot.take_product();
    }
    for (auto& slot : slots) {
      if (slot.is_running()) slot.prepare_next();
    }
    allow_interruption(product.rows * loops.step_cost());
  }
}

}  // namespace tpo::CPU_CAPABILITY
