#include <c10/util/safe_numerics.h>

#include "ops/common/call.h"

namespace tpo::ops {
namespace {

// The layout of a dense tensor, with one dimension given another size.
struct Resized {
  at::DimVector shape, strides;
  int64_t inner = 1;  // elements under one index of that dimension

  Resized(const Tensor& dense, int64_t axis, int64_t size)
      : shape(dense.sizes()), strides(dense.strides()) {
    const int64_t old_size = max(shape[axis], int64_t{1}), axis_stride = strides[axis];
    shape[axis] = size;
    for (int64_t d = 0; d < dense.dim(); ++d) {
      if (d == axis) continue;
      if (strides[d] < axis_stride || (strides[d] == axis_stride && shape[d] == 1)) {
        inner *= shape[d];
      } else {
        strides[d] = strides[d] / old_size * size;
      }
    }
    strides[axis] = inner;
  }
};

void check_pools(const Call& call, const Tensor& tensor, int64_t groups, int64_t axis) {
  call.expect_axis(tensor, axis);
  TORCH_CHECK_VALUE(groups > 0, call.name, ": groups should be positive, but got ", groups);
}

at::ScalarType index_dtype(int64_t groups) {
  return groups <= Pools::kMaxByteGroups ? at::kByte : at::kLong;
}

}  // namespace

std::tuple<Tensor, Tensor> maxout(const Tensor& x, int64_t groups, int64_t axis, bool keep_index) {
  Call call("maxout", {&x});
  const DType dtype = call.floating(x.scalar_type(), "x");
  check_pools(call, x, groups, axis);
  TORCH_CHECK_VALUE(x.size(axis) % groups == 0, call.name, ": groups should divide the ",
                    x.size(axis), " channels, but got ", groups);
  const Tensor dense = as_dense(call, x);
  const Resized narrow(dense, axis, x.size(axis) / groups);
  Tensor out = call.empty(narrow.shape, narrow.strides, x.scalar_type());
  Tensor index =
      keep_index ? call.empty_like(out, index_dtype(groups)) : call.empty({0}, index_dtype(groups));
  if (out.numel() > 0) {
    call.launch(MaxoutJob{{dtype, out.numel() / narrow.inner, groups, narrow.inner},
                          dense.const_data_ptr(),
                          out.mutable_data_ptr(),
                          keep_index ? index.mutable_data_ptr() : nullptr});
  }
  return {std::move(out), std::move(index)};
}

Tensor maxout_backward(const Tensor& grad, const Tensor& index, int64_t groups, int64_t axis) {
  Call call("maxout_backward", {&grad, &index});
  const DType dtype = call.floating(grad.scalar_type(), "grad");
  check_pools(call, grad, groups, axis);
  call.expect_shape(index, grad.sizes(), "index");
  TORCH_CHECK_TYPE(index.scalar_type() == index_dtype(groups), call.name, ": index should be ",
                   index_dtype(groups), ", but got ", index.scalar_type());
  int64_t numel;
  TORCH_CHECK_VALUE(!c10::mul_overflows(max(grad.numel(), grad.size(axis)), groups, &numel),
                    call.name, ": groups is too large: ", groups);
  const Tensor dense_index = as_dense(call, index);
  const Tensor dense_grad = with_layout_of(call, grad, dense_index);
  const Resized wide(dense_index, axis, grad.size(axis) * groups);
  Tensor grad_x = call.empty(wide.shape, wide.strides, grad.scalar_type());
  if (grad.numel() > 0) {
    call.launch(MaxoutGradJob{{dtype, grad.numel() / wide.inner, groups, wide.inner},
                              dense_grad.const_data_ptr(),
                              dense_index.const_data_ptr(),
                              grad_x.mutable_data_ptr()});
  }
  return grad_x;
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define_constant("MAX_BYTE_GROUPS", Pools::kMaxByteGroups);
  define<maxout>(m, "maxout(Tensor x, int groups, int axis, bool keep_index) -> (Tensor, Tensor)");
  define<maxout_backward>(
      m, "maxout_backward(Tensor grad, Tensor index, int groups, int axis) -> Tensor");
}

}  // namespace tpo::ops
