// Runs a formula over tensors: describes them as a Map (see jobs/map.h), and launches its job.
#pragma once

#include "ops/common/call.h"

namespace tpo::ops {

// An operand, which may be absent. Its dimension 0 lies at dimension `first_dim` of the index
// space, and it is broadcast along every dimension that it lacks or where its size is 1.
struct MapOperand {
  const Tensor* tensor;  // not owned
  int64_t first_dim = 0;

  MapOperand(const Tensor& tensor, int64_t first_dim = 0)
      : tensor(tensor.defined() ? &tensor : nullptr), first_dim(first_dim) {}
  MapOperand(const OptionalTensor& tensor, int64_t first_dim = 0)
      : tensor(pointer(tensor)), first_dim(first_dim) {}
};

using MapOperands = std::initializer_list<MapOperand>;

// The index space is the shape of `domain`, walked in the order of its strides. Its data is not
// read. Outputs of that size must be dense in the same order. At most one output may be smaller: it
// is summed, and then multiplied by `scale`. `dtype` decides the type to compute in.
Map plan_map(const Call& call, const Tensor& domain, at::ScalarType dtype, MapOperands inputs,
             MapOperands outputs, double scale = 1);

// Takes the same arguments as plan_map.
template <class F>
void apply_formula(Call& call, const F& formula, const Tensor& domain, at::ScalarType dtype,
                   MapOperands inputs, MapOperands outputs, double scale = 1) {
  if (domain.numel() == 0) {
    // A sum over nothing is 0. A mean has an infinite scale, which makes it NaN.
    for (const MapOperand& output : outputs) {
      if (output.tensor) output.tensor->fill_(0 * scale);
    }
    return;
  }
  const Map map = plan_map(call, domain, dtype, inputs, outputs, scale);
  if constexpr (kHasKernels<SumJob<F>>) {
    if (map.summed_output != kNoOutput) return call.launch(SumJob<F>{formula, map});
  }
  TORCH_INTERNAL_ASSERT(map.summed_output == kNoOutput, call.name,
                        ": list its formula as StoredOrSummed");
  call.launch(MapJob<F>{formula, map});
}

}  // namespace tpo::ops
