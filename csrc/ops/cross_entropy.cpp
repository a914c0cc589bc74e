#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "ops/common/loss.h"

namespace tpo::ops {
namespace {

// The checked arguments that forward and backward share.
struct ClassRows {
  Call& call;
  const Tensor &input, &label;
  const bool soft;
  const int64_t axis;
  at::DimVector shape;       // of the input without its classes
  at::DimVector loss_shape;  // unreduced
  int64_t classes, count;
  Tensor weight, prior;

  ClassRows(Call& call, const Tensor& input, const Tensor& label,
            const OptionalTensor& class_weight, const OptionalTensor& class_prior, bool soft,
            int64_t axis, int64_t reduction)
      : call(call), input(input), label(label), soft(soft), axis(axis) {
    call.floating(input.scalar_type(), "input");
    call.real(label, "label");
    call.expect_axis(input, axis);
    check_reduction(call, reduction);
    classes = input.size(axis);
    shape = loss_shape = at::DimVector(input.sizes());
    shape.erase(shape.begin() + axis);
    loss_shape[axis] = 1;
    if (!soft && label.dim() < input.dim()) loss_shape = shape;
    call.expect_shape(label, soft ? input.sizes() : at::IntArrayRef(loss_shape), "label");
    count = c10::multiply_integers(shape);
    weight = per_class(call, class_weight, classes, input.scalar_type(), "weight");
    prior = per_class(call, class_prior, classes, input.scalar_type(), "prior");
  }

  void expect_grad(const Tensor& grad, int64_t reduction) const {
    call.floating(grad.scalar_type(), "grad");
    call.expect_shape(grad, reduction == at::Reduction::None ? loss_shape : at::IntArrayRef{},
                      "grad");
  }

  int64_t statistics_size() const {
    return CrossEntropyRows::statistics_per_row(weight.defined()) * count + 1;
  }

  // Class 0 of each row. A tensor without that dimension is returned as it is.
  Tensor of(const Tensor& tensor) const {
    return tensor.defined() && tensor.dim() == input.dim() ? tensor.select(axis, 0) : tensor;
  }

  // `dense` is contiguous with at least one element a row, or undefined.
  Map plan(const Tensor& dense, const Tensor& grad, const Tensor& out) const {
    const Tensor rows = of(input);
    const Tensor numbers = dense.defined() ? dense.narrow(0, 0, count).view(shape) : dense;
    return plan_map(call, rows, input.scalar_type(), {rows, of(label), numbers, of(grad)},
                    {of(out)});
  }

  CrossEntropyRows job(const Map& map, int64_t out_stride, double epsilon, int64_t ignore_index,
                       bool softmax, const Tensor& statistics, bool is_run = false) const {
    return {map,
            classes,
            input.stride(axis),
            soft ? label.stride(axis) : 0,
            out_stride,
            soft,
            epsilon,
            ignore_index,
            data_or_null(prior),
            data_or_null(weight),
            const_cast<void*>(data_or_null(statistics)),
            softmax,
            is_run};
  }

  Tensor gradient(const Tensor& grad, const Tensor& statistics, double epsilon,
                  int64_t ignore_index, int64_t reduction, bool softmax, bool is_run) const {
    expect_grad(grad, reduction);
    call.floating(statistics.scalar_type(), "statistics");
    call.expect_shape(statistics, {statistics_size()}, "statistics");
    Tensor out = call.empty_like(input, input.scalar_type());
    if (input.numel() == 0) return out;
    const Tensor kept = statistics.to(at::toOpMathType(input.scalar_type())).contiguous();
    const Map map = plan(kept, grad, out);
    const CrossEntropyGradJob work{
        job(map, out.stride(axis), epsilon, ignore_index, softmax, kept, is_run)};
    if (work.picks_only()) out.zero_();
    call.launch(work);
    return out;
  }
};

}  // namespace

std::tuple<Tensor, Tensor> cross_entropy(const Tensor& input, const Tensor& label,
                                         const OptionalTensor& weight, const OptionalTensor& prior,
                                         bool soft, int64_t axis, double epsilon,
                                         int64_t ignore_index, int64_t reduction, bool widen,
                                         bool softmax, bool keep_statistics) {
  Call call("cross_entropy", {&input, &label, pointer(weight), pointer(prior)});
  const ClassRows rows(call, input, label, weight, prior, soft, axis, reduction);
  const bool reduced = reduction != at::Reduction::None, mean = reduction == at::Reduction::Mean;
  const at::ScalarType dtype = loss_dtype(input.scalar_type(), widen);
  Tensor loss = call.empty(reduced ? at::IntArrayRef{} : rows.loss_shape, dtype);
  Tensor statistics = call.empty({keep_statistics ? rows.statistics_size() : 0},
                                 at::toOpMathType(input.scalar_type()));
  if (input.numel() == 0) {
    call.bad_label =
        !soft && rows.count > 0 && label.to(at::kDouble).ne(ignore_index).any().item<bool>();
    loss.fill_(mean && rows.count == 0 ? NAN : 0);
    statistics.zero_();
  } else {
    const Tensor kept = keep_statistics ? statistics : Tensor();
    const Map map = rows.plan(kept, {}, reduced ? Tensor() : loss);
    call.launch(CrossEntropyJob{rows.job(map, 1, epsilon, ignore_index, softmax, kept), mean,
                                reduced ? loss.mutable_data_ptr() : nullptr,
                                call.floating(dtype, "the loss")});
  }
  if (call.bad_label) call.reject_class_index(label, rows.classes, ignore_index);
  return {std::move(loss), std::move(statistics)};
}

Tensor cross_entropy_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                              const OptionalTensor& weight, const OptionalTensor& prior,
                              const Tensor& statistics, bool soft, int64_t axis, double epsilon,
                              int64_t ignore_index, int64_t reduction, bool softmax) {
  Call call("cross_entropy_backward",
            {&input, &label, &grad, &statistics, pointer(weight), pointer(prior)});
  return ClassRows(call, input, label, weight, prior, soft, axis, reduction)
      .gradient(grad, statistics, epsilon, ignore_index, reduction, softmax, false);
}

// The unfinished sums of one run of the classes. A label counts from the start of the run: it is
// the run's length for a class of another run, and -1 for a row to ignore.
Tensor parallel_cross_entropy(const Tensor& input, const Tensor& label,
                              const OptionalTensor& weight, const OptionalTensor& prior, bool soft,
                              int64_t axis, double epsilon, bool softmax) {
  Call call("parallel_cross_entropy", {&input, &label, pointer(weight), pointer(prior)});
  const ClassRows rows(call, input, label, weight, prior, soft, axis, at::Reduction::None);
  const at::ScalarType dtype = at::toOpMathType(input.scalar_type());
  Tensor sums = call.empty({CrossEntropyRows::kSumsPerRow, rows.count}, dtype);
  if (input.numel() == 0) {
    sums.zero_()[0].fill_(dtype == at::kDouble ? -DBL_MAX : -FLT_MAX);
    return sums;
  }
  const Map map = rows.plan(sums.view(-1), {}, {});
  call.launch(CrossEntropyJob{rows.job(map, 1, epsilon, -1, softmax, sums, true)});
  if (call.bad_label) call.reject_class_index(label, rows.classes + 1, -1);
  return sums;
}

Tensor parallel_cross_entropy_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                                       const OptionalTensor& weight, const OptionalTensor& prior,
                                       const Tensor& statistics, bool soft, int64_t axis,
                                       double epsilon, int64_t reduction, bool softmax) {
  Call call("parallel_cross_entropy_backward",
            {&input, &label, &grad, &statistics, pointer(weight), pointer(prior)});
  return ClassRows(call, input, label, weight, prior, soft, axis, reduction)
      .gradient(grad, statistics, epsilon, -1, reduction, softmax, true);
}

// For a soft label, without class weights.
Tensor cross_entropy_label_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                                    int64_t axis, double epsilon, int64_t reduction, bool softmax) {
  Call call("cross_entropy_label_backward", {&input, &label, &grad});
  const ClassRows rows(call, input, label, {}, {}, true, axis, reduction);
  rows.expect_grad(grad, reduction);
  call.floating(label.scalar_type(), "label");
  Tensor out = call.empty_like(label, label.scalar_type());
  if (input.numel() == 0) return out;
  const at::ScalarType dtype = input.scalar_type();
  const Tensor zero = at::zeros({}, input.options().dtype(at::kLong));
  Tensor x = input, max = zero, log_factor = zero;
  if (softmax) {
    // Against a class index, the softmax factor is free of the label's mass, which may be 0.
    const Tensor statistics =
        std::get<1>(cross_entropy(input, zero.expand(rows.shape), {}, {}, false, axis, 0, -1,
                                  at::Reduction::Sum, false, true, true));
    const auto part = [&](int64_t which) {
      return statistics.narrow(0, which * rows.count, rows.count).view(rows.loss_shape);
    };
    max = part(CrossEntropyRows::kMax);
    log_factor = part(CrossEntropyRows::kSoftmaxFactor).log_();
  } else {
    x = input.to(at::toOpMathType(dtype)).log();
  }
  const double scale = (1 - epsilon) / (reduction == at::Reduction::Mean ? rows.count : 1);
  apply_formula(call, math::SoftLabelGrad{{}, scale}, out, dtype, {grad, x, max, log_factor},
                {out});
  return out;
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define_constant("STATISTICS_PER_ROW", CrossEntropyRows::statistics_per_row(false));
  define_constant("STATISTICS_PER_WEIGHTED_ROW", CrossEntropyRows::statistics_per_row(true));
  define<cross_entropy>(
      m,
      "cross_entropy(Tensor input, Tensor label, Tensor? weight, Tensor? prior, bool soft,"
      " int axis, float epsilon, int ignore_index, int reduction, bool widen,"
      " bool softmax, bool keep_statistics) -> (Tensor, Tensor)");
  define<cross_entropy_backward>(
      m,
      "cross_entropy_backward(Tensor grad, Tensor input, Tensor label, Tensor? weight,"
      " Tensor? prior, Tensor statistics, bool soft, int axis, float epsilon, int ignore_index,"
      " int reduction, bool softmax) -> Tensor");
  define_constant("SUMS_PER_ROW", CrossEntropyRows::kSumsPerRow);
  define<parallel_cross_entropy>(
      m,
      "parallel_cross_entropy(Tensor input, Tensor label, Tensor? weight, Tensor? prior,"
      " bool soft, int axis, float epsilon, bool softmax) -> Tensor");
  define<parallel_cross_entropy_backward>(
      m,
      "parallel_cross_entropy_backward(Tensor grad, Tensor input, Tensor label, Tensor? weight,"
      " Tensor? prior, Tensor statistics, bool soft, int axis, float epsilon, int reduction,"
      " bool softmax) -> Tensor");
  define<cross_entropy_label_backward>(
      m,
      "cross_entropy_label_backward(Tensor grad, Tensor input, Tensor label, int axis,"
      " float epsilon, int reduction, bool softmax) -> Tensor");
}

}  // namespace tpo::ops
