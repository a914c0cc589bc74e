// Plans a formula's walk over its tensors, and runs it.
#pragma once

#include "ops/common/call.h"

namespace tpo::ops {

// A tensor whose dimension 0 lies at dimension `first` of the index space. It may be absent.
struct Placed {
  const Tensor* tensor;
  int64_t first = 0;

  Placed(const Tensor& tensor, int64_t first = 0)
      : tensor(tensor.defined() ? &tensor : nullptr), first(first) {}
  Placed(const OptionalTensor& tensor, int64_t first = 0) : tensor(pointer(tensor)), first(first) {}
};

using Places = std::initializer_list<Placed>;

// Walks the shape of `lead` in the order of its strides. Outputs of that size must be dense in the
// same order. At most one output may be smaller: it is summed, and then multiplied by `scale`.
Map plan_map(const Call& call, const Tensor& lead, at::ScalarType dtype, Places inputs,
             Places outputs, double scale = 1);

template <class F>
void apply_formula(Call& call, const F& formula, const Tensor& lead, at::ScalarType dtype,
                   Places inputs, Places outputs, double scale = 1) {
  if (lead.numel() == 0) {
    for (const Placed& output : outputs) {
      if (output.tensor) output.tensor->fill_(0 * scale);  // NaN for a mean over nothing
    }
    return;
  }
  const Map map = plan_map(call, lead, dtype, inputs, outputs, scale);
  if constexpr (kHasKernels<SumJob<F>>) {
    if (map.summed >= 0) return call.launch(SumJob<F>{formula, map});
  }
  TORCH_INTERNAL_ASSERT(map.summed < 0, call.name, ": list its formula as StoredOrSummed");
  call.launch(MapJob<F>{formula, map});
}

}  // namespace tpo::ops
