// label_smooth of one-hot or soft labels, which is a formula for the map loop, and of class
// indices, which has a kernel of its own.
#include "math/label_smooth.h"

#include "ops/common/map.h"

namespace tpo::ops {

Tensor label_smooth(const Tensor& label, const OptionalTensor& prior, double epsilon,
                    at::ScalarType dtype) {
  Call call("label_smooth", {&label, pointer(prior)});
  call.floating(label.scalar_type(), "label");
  call.floating(dtype, "dtype");
  TORCH_CHECK_VALUE(label.dim() > 0, call.name, ": label should have a dimension of classes");
  const int64_t classes = label.size(-1);
  const at::ScalarType widest = c10::promoteTypes(label.scalar_type(), dtype);
  Tensor out = call.empty_like(label, dtype);
  if (pointer(prior)) {
    call.expect_shape(*prior, {classes}, "prior");
    const math::SmoothPrior formula{{}, epsilon};
    const MapOperand along_classes(prior, /*first_dim=*/label.dim() - 1);
    apply_formula(call, formula, /*domain=*/out, widest, {label, along_classes}, {out});
  } else {
    const math::SmoothUniform formula{
        {}, /*label_weight=*/1 - epsilon, /*uniform_share=*/epsilon / classes};
    apply_formula(call, formula, /*domain=*/out, widest, {label}, {out});
  }
  return out;
}

Tensor label_smooth_backward(const Tensor& grad, double epsilon, at::ScalarType dtype) {
  Call call("label_smooth_backward", {&grad});
  call.floating(grad.scalar_type(), "grad");
  call.floating(dtype, "dtype");
  Tensor out = call.empty_like(grad, dtype);
  const at::ScalarType widest = c10::promoteTypes(grad.scalar_type(), dtype);
  const math::Scale formula{{}, /*factor=*/1 - epsilon};
  apply_formula(call, formula, /*domain=*/out, widest, {grad}, {out});
  return out;
}

Tensor label_smooth_indices(const Tensor& label, const OptionalTensor& prior, double epsilon,
                            int64_t classes, at::ScalarType dtype) {
  Call call("label_smooth", {&label, pointer(prior)});
  const DType label_dtype = call.real(label, "label");
  const DType out_dtype = call.floating(dtype, "dtype");
  TORCH_CHECK_VALUE(classes > 0, call.name, ": classes should be positive, but got ", classes);
  const Tensor dense_prior = per_class(call, prior, classes, dtype, "prior");
  at::DimVector shape(label.sizes());
  shape.push_back(classes);
  Tensor out = call.empty(shape, dtype);
  if (label.numel() == 0) return out;
  const Tensor indices = label.contiguous();
  call.launch(SmoothIndicesJob{
      .dtype = out_dtype,
      .label_dtype = label_dtype,
      .rows = label.numel(),
      .classes = classes,
      .epsilon = epsilon,
      .label = indices.const_data_ptr(),
      .prior = data_or_null(dense_prior),
      .out = out.mutable_data_ptr(),
  });
  if (call.bad_label) call.reject_class_index(label, classes);
  return out;
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<label_smooth>(
      m, "label_smooth(Tensor label, Tensor? prior, float epsilon, ScalarType dtype) -> Tensor");
  define<label_smooth_backward>(
      m, "label_smooth_backward(Tensor grad, float epsilon, ScalarType dtype) -> Tensor");
  define<label_smooth_indices>(m,
                               "label_smooth_indices(Tensor label, Tensor? prior, float epsilon,"
                               " int classes, ScalarType dtype) -> Tensor");
}

}  // namespace tpo::ops
