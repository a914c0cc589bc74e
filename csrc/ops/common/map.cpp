// Builds a Map: sorts the dimensions by stride, and merges neighbours where every operand allows.
#include "ops/common/map.h"

namespace tpo::ops {
namespace {

// An operand's stride along a dimension of the index space, which is 0 where it is broadcast.
int64_t stride_along(const MapOperand& source, int64_t dim) {
  const int64_t tensor_dim = dim - source.first_dim;
  if (!source.tensor || tensor_dim < 0 || tensor_dim >= source.tensor->dim()) return 0;
  return source.tensor->sizes()[tensor_dim] == 1 ? 0 : source.tensor->strides()[tensor_dim];
}

// The dimensions longer than 1, innermost first, by a stable insertion sort.
at::DimVector walk_order(const Tensor& domain) {
  const at::IntArrayRef sizes = domain.sizes();
  const at::IntArrayRef strides = domain.strides();
  // A stride of 0 wraps around to the largest key, so expanded dimensions go outermost.
  const auto sort_key = [&](int64_t d) { return uint64_t(strides[d] - 1); };
  at::DimVector order;
  for (int64_t d = domain.dim() - 1; d >= 0; --d) {
    if (sizes[d] == 1) continue;
    auto position = order.end();
    while (position != order.begin() && sort_key(position[-1]) > sort_key(d)) --position;
    order.insert(position, d);
  }
  return order;
}

// Each tensor, with the entry of the Map that describes it.
using OperandList =
    c10::SmallVector<std::pair<const MapOperand*, Operand*>, kMaxInputs + kMaxOutputs>;

// Whether `dim` continues the Map's outermost dimension so far, in every operand.
bool merges_with_last(const Map& map, const OperandList& operands, int64_t dim) {
  if (map.rank == 0) return false;
  const int last = map.rank - 1;
  for (const auto& [source, operand] : operands) {
    if (stride_along(*source, dim) != operand->stride[last] * map.size[last]) return false;
  }
  return true;
}

// Sets the Map's rank and sizes, and the strides of its operands.
void plan_dimensions(const Call& call, const Tensor& domain, const OperandList& operands,
                     Map& map) {
  map.rank = 0;
  for (const int64_t dim : walk_order(domain)) {
    const int64_t size = domain.sizes()[dim];
    if (merges_with_last(map, operands, dim)) {
      map.size[map.rank - 1] *= size;
      continue;
    }
    TORCH_CHECK_VALUE(map.rank < kMaxRank, call.name, ": the operands have more than ", kMaxRank,
                      " dimensions that cannot be merged; make them contiguous");
    for (const auto& [source, operand] : operands) {
      operand->stride[map.rank] = stride_along(*source, dim);
    }
    map.size[map.rank++] = size;
  }
  if (map.rank == 0) {
    // A single element is one dense dimension of size 1.
    for (const auto& [source, operand] : operands) operand->stride[0] = 1;
    map.size[map.rank++] = 1;
  }
}

}  // namespace

Map plan_map(const Call& call, const Tensor& domain, at::ScalarType dtype, MapOperands inputs,
             MapOperands outputs, double scale) {
  Map map;
  map.numel = domain.numel();
  map.dtype = call.floating(dtype, "the result");
  map.summed_output = kNoOutput;
  map.scale = scale;
  for (Operand& input : map.in) input.data = nullptr;
  for (Operand& output : map.out) output.data = nullptr;

  OperandList operands;
  const auto add = [&](const MapOperand& source, Operand& operand) {
    operand.data = source.tensor ? const_cast<void*>(source.tensor->const_data_ptr()) : nullptr;
    operand.dtype = source.tensor ? call.real(*source.tensor, "every operand") : map.dtype;
    operands.emplace_back(&source, &operand);
  };
  for (size_t k = 0; k < inputs.size(); ++k) add(inputs.begin()[k], map.in[k]);
  for (size_t k = 0; k < outputs.size(); ++k) {
    const MapOperand& output = outputs.begin()[k];
    add(output, map.out[k]);
    if (output.tensor && output.tensor->numel() < map.numel) map.summed_output = k;
  }
  plan_dimensions(call, domain, operands, map);
  return map;
}

}  // namespace tpo::ops
