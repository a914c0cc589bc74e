#include "ops/common/map.h"

namespace tpo::ops {
namespace {

int64_t stride_along(const Placed& placed, int64_t dim) {
  const int64_t own = dim - placed.first;
  if (!placed.tensor || own < 0 || own >= placed.tensor->dim()) return 0;
  return placed.tensor->sizes()[own] == 1 ? 0 : placed.tensor->strides()[own];
}

// The dimensions longer than 1, innermost first. Expanded ones go outermost.
at::DimVector walk_order(const Tensor& lead) {
  const at::IntArrayRef sizes = lead.sizes(), strides = lead.strides();
  at::DimVector order;
  for (int64_t d = lead.dim() - 1; d >= 0; --d) {
    if (sizes[d] == 1) continue;
    auto at = order.end();
    while (at != order.begin() && uint64_t(strides[at[-1]] - 1) > uint64_t(strides[d] - 1)) --at;
    order.insert(at, d);
  }
  return order;
}

}  // namespace

Map plan_map(const Call& call, const Tensor& lead, at::ScalarType dtype, Places inputs,
             Places outputs, double scale) {
  Map map;
  map.rank = 0;
  map.numel = lead.numel();
  map.dtype = call.floating(dtype, "the result");
  map.summed = -1;
  map.scale = scale;
  for (Operand& input : map.in) input.data = nullptr;
  for (Operand& output : map.out) output.data = nullptr;

  c10::SmallVector<std::pair<const Placed*, Operand*>, kMaxInputs + kMaxOutputs> operands;
  const auto add = [&](const Placed& placed, Operand& operand) {
    operand.data = placed.tensor ? const_cast<void*>(placed.tensor->const_data_ptr()) : nullptr;
    operand.dtype = placed.tensor ? call.real(*placed.tensor, "every operand") : map.dtype;
    operands.emplace_back(&placed, &operand);
  };
  for (size_t k = 0; k < inputs.size(); ++k) add(inputs.begin()[k], map.in[k]);
  for (size_t k = 0; k < outputs.size(); ++k) {
    const Placed& output = outputs.begin()[k];
    add(output, map.out[k]);
    if (output.tensor && output.tensor->numel() < map.numel) map.summed = k;
  }

  for (const int64_t dim : walk_order(lead)) {
    const int last = map.rank - 1;
    bool merges = last >= 0;
    for (const auto& [placed, operand] : operands) {
      merges = merges && stride_along(*placed, dim) == operand->stride[last] * map.size[last];
    }
    if (merges) {
      map.size[last] *= lead.sizes()[dim];
      continue;
    }
    TORCH_CHECK_VALUE(map.rank < kMaxRank, call.name, ": the operands have more than ", kMaxRank,
                      " dimensions that cannot be merged; make them contiguous");
    for (const auto& [placed, operand] : operands) {
      operand->stride[map.rank] = stride_along(*placed, dim);
    }
    map.size[map.rank++] = lead.sizes()[dim];
  }
  if (map.rank == 0) {
    for (const auto& [placed, operand] : operands) operand->stride[0] = 1;
    map.size[map.rank++] = 1;
  }
  return map;
}

}  // namespace tpo::ops
