// Fetches the logits or labels that a loop will read next, while its arithmetic runs.
#pragma once

#include "cpu/common/vec.h"
#include "jobs/map.h"

namespace tpo::CPU_CAPABILITY {

template <class S>
class Prefetcher {
 public:
  // Starts `offset` elements into the operand. That may be past its end, so the address is computed
  // as an integer.
  Prefetcher(const Operand& operand, int64_t offset)
      : item_size_(is_half(operand.dtype) ? 2 : sizeof(S)),
        start_(reinterpret_cast<uintptr_t>(operand.data) + offset * item_size_) {}

  // Requests a step of elements, `i` elements after the start.
  TPO_INLINE void fetch_step(int64_t i) const {
    prefetch<Cache::kSecondLevel>(reinterpret_cast<const void*>(start_), i * item_size_,
                                  kStep<S> * sizeof(S));
  }

 private:
  static bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

  int64_t item_size_;  // only a guess for a label of another dtype, which costs time at worst
  uintptr_t start_;
};

}  // namespace tpo::CPU_CAPABILITY
