// The operators of cross entropy. Each checks its arguments, plans a Map that walks the rows, and
// launches one of the jobs in jobs/cross_entropy.h. The parallel_ ones take a shard.
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "ops/common/loss.h"

namespace tpo::ops {
namespace {

// Forward returns its CrossEntropyStatistics as one flat tensor: the arrays that have a number for
// each row, and then the mean factor.
struct StatisticsLayout {
  enum Array { kMax, kSoftmaxFactor, kWeight };
  static constexpr int kPerRow = 2;  // kWeight is left out without class weights
  static constexpr int kPerWeightedRow = 3;

  int64_t rows;
  bool weighted;

  int64_t offset(Array array) const { return array * rows; }
  int64_t mean_factor_offset() const { return (weighted ? kPerWeightedRow : kPerRow) * rows; }
  int64_t size() const { return mean_factor_offset() + 1; }

  // `flat` is contiguous, or undefined.
  CrossEntropyStatistics pointers_into(const Tensor& flat) const {
    if (!flat.defined()) return {};
    char* const data = static_cast<char*>(const_cast<void*>(flat.const_data_ptr()));
    const int64_t item_size = flat.element_size();
    return {.max = data + offset(kMax) * item_size,
            .softmax_factor = data + offset(kSoftmaxFactor) * item_size,
            .weight = weighted ? data + offset(kWeight) * item_size : nullptr,
            .mean_factor = data + mean_factor_offset() * item_size};
  }
};

struct CrossEntropyOptions {
  bool soft;
  int64_t axis;
  double epsilon;
  int64_t reduction;
  bool softmax;
};

// The checked arguments that forward and backward share.
struct ClassRows {
  Call& call;
  const Tensor& input;
  const Tensor& label;
  const CrossEntropyOptions options;
  at::DimVector shape;       // of the input without its classes
  at::DimVector loss_shape;  // before any reduction
  int64_t classes;
  int64_t count;  // of rows
  Tensor weight, prior;

  ClassRows(Call& call, const Tensor& input, const Tensor& label,
            const OptionalTensor& class_weight, const OptionalTensor& class_prior,
            const CrossEntropyOptions& options)
      : call(call), input(input), label(label), options(options) {
    call.floating(input.scalar_type(), "input");
    call.real(label, "label");
    call.expect_axis(input, options.axis);
    check_reduction(call, options.reduction);
    classes = input.size(options.axis);
    shape = at::DimVector(input.sizes());
    shape.erase(shape.begin() + options.axis);
    count = c10::multiply_integers(shape);

    // The loss keeps the class axis, with a size of 1, unless class indices come without it.
    loss_shape = at::DimVector(input.sizes());
    loss_shape[options.axis] = 1;
    if (!options.soft && label.dim() < input.dim()) loss_shape = shape;
    call.expect_shape(label, options.soft ? input.sizes() : at::IntArrayRef(loss_shape), "label");
    weight = per_class(call, class_weight, classes, input.scalar_type(), "weight");
    prior = per_class(call, class_prior, classes, input.scalar_type(), "prior");
  }

  void expect_grad(const Tensor& grad) const {
    const bool reduced = options.reduction != at::Reduction::None;
    call.floating(grad.scalar_type(), "grad");
    call.expect_shape(grad, reduced ? at::IntArrayRef{} : loss_shape, "grad");
  }

  StatisticsLayout statistics_layout() const {
    return {.rows = count, .weighted = weight.defined()};
  }

  // Class 0 of each row. A tensor without the class axis is returned as it is.
  Tensor first_class(const Tensor& tensor) const {
    const bool has_class_axis = tensor.defined() && tensor.dim() == input.dim();
    return has_class_axis ? tensor.select(options.axis, 0) : tensor;
  }

  // Any argument may be undefined. `per_row` is flat, with at least one element for each row, and
  // lends its strides to the input kRowNumber.
  Map plan(const Tensor& per_row, const Tensor& grad, const Tensor& out) const {
    const Tensor logits = first_class(input);
    const Tensor row_number = per_row.defined() ? per_row.narrow(0, 0, count).view(shape) : per_row;
    return plan_map(call, logits, input.scalar_type(),
                    {logits, first_class(label), row_number, first_class(grad)},
                    {first_class(out)});
  }

  CrossEntropyRows job_inputs(const Map& map, ValidLabels valid_labels,
                              int64_t out_stride = 1) const {
    return {.map = map,
            .classes = classes,
            .logit_stride = input.stride(options.axis),
            .label_stride = options.soft ? label.stride(options.axis) : 0,
            .out_stride = out_stride,
            .softmax = options.softmax,
            .soft = options.soft,
            .valid_labels = valid_labels,
            .epsilon = options.epsilon,
            .prior = data_or_null(prior),
            .weight = data_or_null(weight)};
  }

  void raise_if_bad_label(ValidLabels valid) const {
    if (call.bad_label) call.reject_class_index(label, valid.limit, valid.ignore_index);
  }

  Tensor input_gradient(const Tensor& grad, const Tensor& saved_statistics,
                        ValidLabels valid_labels) const {
    expect_grad(grad);
    call.floating(saved_statistics.scalar_type(), "statistics");
    call.expect_shape(saved_statistics, {statistics_layout().size()}, "statistics");
    Tensor out = call.empty_like(input, input.scalar_type());
    if (input.numel() == 0) return out;
    const Tensor statistics =
        saved_statistics.to(at::toOpMathType(input.scalar_type())).contiguous();
    const Map map = plan(statistics, grad, out);
    const CrossEntropyGradJob job{job_inputs(map, valid_labels, out.stride(options.axis)),
                                  statistics_layout().pointers_into(statistics)};
    if (job.needs_label_class_only()) out.zero_();
    call.launch(job);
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
  const ClassRows rows(call, input, label, weight, prior,
                       {soft, axis, epsilon, reduction, softmax});
  const auto valid_labels = ValidLabels::for_all_classes(rows.classes, ignore_index);
  const bool reduced = reduction != at::Reduction::None;
  const bool mean = reduction == at::Reduction::Mean;
  const at::ScalarType dtype = loss_dtype(input.scalar_type(), widen);
  const StatisticsLayout layout = rows.statistics_layout();
  Tensor loss = call.empty(reduced ? at::IntArrayRef{} : rows.loss_shape, dtype);
  Tensor statistics =
      call.empty({keep_statistics ? layout.size() : 0}, at::toOpMathType(input.scalar_type()));
  if (input.numel() == 0) {
    // If there are rows, they have no classes, and so every label must be ignore_index.
    call.bad_label =
        !soft && rows.count > 0 && label.to(at::kDouble).ne(ignore_index).any().item<bool>();
    loss.fill_(mean && rows.count == 0 ? NAN : 0);
    statistics.zero_();
  } else {
    const Tensor kept_statistics = keep_statistics ? statistics : Tensor();
    const Map map = rows.plan(kept_statistics, /*grad=*/{}, /*out=*/reduced ? Tensor() : loss);
    call.launch(CrossEntropyJob{rows.job_inputs(map, valid_labels),
                                layout.pointers_into(kept_statistics),
                                /*total=*/reduced ? loss.mutable_data_ptr() : nullptr,
                                /*total_dtype=*/call.floating(dtype, "the loss"), mean});
  }
  rows.raise_if_bad_label(valid_labels);
  return {std::move(loss), std::move(statistics)};
}

Tensor cross_entropy_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                              const OptionalTensor& weight, const OptionalTensor& prior,
                              const Tensor& statistics, bool soft, int64_t axis, double epsilon,
                              int64_t ignore_index, int64_t reduction, bool softmax) {
  Call call("cross_entropy_backward",
            {&input, &label, &grad, &statistics, pointer(weight), pointer(prior)});
  const ClassRows rows(call, input, label, weight, prior,
                       {soft, axis, epsilon, reduction, softmax});
  return rows.input_gradient(grad, statistics,
                             ValidLabels::for_all_classes(rows.classes, ignore_index));
}

// Returns each row's sums over one shard. ValidLabels::for_shard says what a label may be.
Tensor parallel_cross_entropy(const Tensor& input, const Tensor& label,
                              const OptionalTensor& weight, const OptionalTensor& prior, bool soft,
                              int64_t axis, double epsilon, bool softmax) {
  Call call("parallel_cross_entropy", {&input, &label, pointer(weight), pointer(prior)});
  const ClassRows rows(call, input, label, weight, prior,
                       {soft, axis, epsilon, at::Reduction::None, softmax});
  const auto valid_labels = ValidLabels::for_shard(rows.classes);
  const at::ScalarType dtype = at::toOpMathType(input.scalar_type());
  Tensor row_sums = call.empty({CrossEntropyShardJob::kSumsPerRow, rows.count}, dtype);
  if (input.numel() == 0) {
    // An empty shard adds nothing, and its maxima, the first field, lose to any other shard's.
    row_sums.zero_();
    row_sums[0].fill_(dtype == at::kDouble ? -DBL_MAX : -FLT_MAX);
    return row_sums;
  }
  const Map map = rows.plan(row_sums.view(-1), /*grad=*/{}, /*out=*/{});
  call.launch(
      CrossEntropyShardJob{rows.job_inputs(map, valid_labels), row_sums.mutable_data_ptr()});
  rows.raise_if_bad_label(valid_labels);
  return row_sums;
}

// `statistics` are those of whole rows, which the caller has merged from all shards.
Tensor parallel_cross_entropy_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                                       const OptionalTensor& weight, const OptionalTensor& prior,
                                       const Tensor& statistics, bool soft, int64_t axis,
                                       double epsilon, int64_t reduction, bool softmax) {
  Call call("parallel_cross_entropy_backward",
            {&input, &label, &grad, &statistics, pointer(weight), pointer(prior)});
  const ClassRows rows(call, input, label, weight, prior,
                       {soft, axis, epsilon, reduction, softmax});
  return rows.input_gradient(grad, statistics, ValidLabels::for_shard(rows.classes));
}

// The gradient with respect to a soft label, without class weights.
Tensor cross_entropy_label_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                                    int64_t axis, double epsilon, int64_t reduction, bool softmax) {
  Call call("cross_entropy_label_backward", {&input, &label, &grad});
  const ClassRows rows(call, input, label, /*class_weight=*/{}, /*class_prior=*/{},
                       {/*soft=*/true, axis, epsilon, reduction, softmax});
  rows.expect_grad(grad);
  call.floating(label.scalar_type(), "label");
  Tensor out = call.empty_like(label, label.scalar_type());
  if (input.numel() == 0) return out;

  // The formula takes log(p) as x - max + log_factor.
  const at::ScalarType dtype = input.scalar_type();
  const Tensor zero = at::zeros({}, input.options().dtype(at::kLong));
  Tensor x = input;
  Tensor max = zero;
  Tensor log_factor = zero;
  if (softmax) {
    // The statistics of the real label will not do: their softmax factor includes the label's mass,
    // which may be 0. With class 0 for every label, the factor is 1 / sum(exp(x - max)).
    const Tensor statistics = std::get<1>(cross_entropy(
        input, /*label=*/zero.expand(rows.shape), /*weight=*/{}, /*prior=*/{}, /*soft=*/false, axis,
        /*epsilon=*/0, /*ignore_index=*/-1, at::Reduction::Sum, /*widen=*/false, /*softmax=*/true,
        /*keep_statistics=*/true));
    const auto view_of = [&](StatisticsLayout::Array array) {
      const int64_t offset = rows.statistics_layout().offset(array);
      return statistics.narrow(0, offset, rows.count).view(rows.loss_shape);
    };
    max = view_of(StatisticsLayout::kMax);
    log_factor = view_of(StatisticsLayout::kSoftmaxFactor).log_();
  } else {
    x = input.to(at::toOpMathType(dtype)).log();
  }
  const double scale = (1 - epsilon) / (reduction == at::Reduction::Mean ? rows.count : 1);
  apply_formula(call, math::SoftLabelGrad{{}, scale}, out, dtype, {grad, x, max, log_factor},
                {out});
  return out;
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define_constant("STATISTICS_PER_ROW", StatisticsLayout::kPerRow);
  define_constant("STATISTICS_PER_WEIGHTED_ROW", StatisticsLayout::kPerWeightedRow);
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
  define_constant("SUMS_PER_ROW", CrossEntropyShardJob::kSumsPerRow);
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
