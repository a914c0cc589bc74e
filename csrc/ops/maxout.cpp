// The operators of maxout. A dense tensor in any memory format is the (rows, groups, inner) array
// of jobs/maxout.h, so the kernels take it as it is, and the result keeps its format.
#include <c10/util/safe_numerics.h>

#include "ops/common/call.h"

namespace tpo::ops {
namespace {

// The layout of a dense tensor after `axis` is given another size. The dimensions keep their order
// in memory.
struct ResizedLayout {
  at::DimVector shape, strides;
  int64_t inner = 1;  // the number of elements under one index of the axis

  ResizedLayout(const Tensor& dense, int64_t axis, int64_t new_size)
      : shape(dense.sizes()), strides(dense.strides()) {
    const int64_t old_size = max(shape[axis], int64_t{1});
    const int64_t axis_stride = strides[axis];
    shape[axis] = new_size;
    for (int64_t d = 0; d < dense.dim(); ++d) {
      if (d == axis) continue;
      const bool is_inner =
          strides[d] < axis_stride || (strides[d] == axis_stride && shape[d] == 1);
      if (is_inner) {
        inner *= shape[d];
      } else {
        strides[d] = strides[d] / old_size * new_size;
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
  const ResizedLayout layout(dense, axis, x.size(axis) / groups);
  Tensor out = call.empty(layout.shape, layout.strides, x.scalar_type());
  Tensor index =
      keep_index ? call.empty_like(out, index_dtype(groups)) : call.empty({0}, index_dtype(groups));
  if (out.numel() > 0) {
    const Pools pools{.dtype = dtype,
                      .rows = out.numel() / layout.inner,
                      .groups = groups,
                      .inner = layout.inner};
    call.launch(MaxoutJob{.pools = pools,
                          .x = dense.const_data_ptr(),
                          .out = out.mutable_data_ptr(),
                          .index = keep_index ? index.mutable_data_ptr() : nullptr});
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
  // The size of the axis must not overflow either, even if another dimension is empty.
  int64_t numel;
  TORCH_CHECK_VALUE(!c10::mul_overflows(max(grad.numel(), grad.size(axis)), groups, &numel),
                    call.name, ": groups is too large: ", groups);
  const Tensor dense_index = as_dense(call, index);
  const Tensor dense_grad = with_layout_of(call, grad, dense_index);
  const ResizedLayout layout(dense_index, axis, grad.size(axis) * groups);
  Tensor grad_x = call.empty(layout.shape, layout.strides, grad.scalar_type());
  if (grad.numel() > 0) {
    const Pools pools{.dtype = dtype,
                      .rows = grad.numel() / layout.inner,
                      .groups = groups,
                      .inner = layout.inner};
    call.launch(MaxoutGradJob{.pools = pools,
                              .grad = dense_grad.const_data_ptr(),
                              .index = dense_index.const_data_ptr(),
                              .grad_x = grad_x.mutable_data_ptr()});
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
