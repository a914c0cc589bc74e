// The operators, as registered under torch_paddle_ops::. Each serves every device.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

namespace tpo::ops {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using GradPair = std::tuple<OptionalTensor, OptionalTensor>;

// A loss takes `reduction` as in at::Reduction. With `widen`, half inputs give a float32 loss.

Tensor modified_huber_loss(const Tensor& input, const Tensor& label, int64_t reduction, bool widen);
Tensor modified_huber_loss_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                                    int64_t reduction);

Tensor margin_rank_loss(const Tensor& left, const Tensor& right, const Tensor& label, double margin,
                        int64_t reduction, bool widen);
GradPair margin_rank_loss_backward(const Tensor& grad, const Tensor& left, const Tensor& right,
                                   const Tensor& label, double margin, int64_t reduction,
                                   bool need_left, bool need_right);

Tensor label_smooth(const Tensor& label, const OptionalTensor& prior, double epsilon,
                    at::ScalarType dtype);
Tensor label_smooth_backward(const Tensor& grad, double epsilon, at::ScalarType dtype);
Tensor label_smooth_indices(const Tensor& label, const OptionalTensor& prior, double epsilon,
                            int64_t classes, at::ScalarType dtype);

Tensor log_loss(const Tensor& input, const Tensor& label, double epsilon, int64_t reduction,
                bool widen);
Tensor log_loss_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                         double epsilon, int64_t reduction);

Tensor sigmoid_focal_loss(const Tensor& logit, const Tensor& label,
                          const OptionalTensor& normalizer, double alpha, double gamma,
                          int64_t reduction, bool widen);
Tensor sigmoid_focal_loss_backward(const Tensor& grad, const Tensor& logit, const Tensor& label,
                                   const OptionalTensor& normalizer, double alpha, double gamma,
                                   int64_t reduction);

Tensor hardsigmoid(const Tensor& x, double slope, double offset);
Tensor hardsigmoid_backward(const Tensor& grad, const Tensor& x, double slope, double offset);

using Elementwise = Tensor(const Tensor& x, const Tensor& y, int64_t axis);
using LinearBackward = GradPair(const Tensor& grad, c10::SymIntArrayRef x_shape,
                                c10::SymIntArrayRef y_shape, int64_t axis, bool need_x,
                                bool need_y);
using ProductBackward = GradPair(const Tensor& grad, const Tensor& x, const Tensor& y, int64_t axis,
                                 bool need_x, bool need_y);
Elementwise elementwise_add, elementwise_sub, elementwise_mul, elementwise_div;
LinearBackward elementwise_add_backward, elementwise_sub_backward;
ProductBackward elementwise_mul_backward, elementwise_div_backward;

// Channels below first_end read the frame before, and those from there to second_end the one after.
Tensor temporal_shift(const Tensor& x, int64_t frames, int64_t first_end, int64_t second_end,
                      int64_t axis);
Tensor temporal_shift_backward(const Tensor& grad, int64_t frames, int64_t first_end,
                               int64_t second_end, int64_t axis);

std::tuple<Tensor, Tensor> maxout(const Tensor& x, int64_t groups, int64_t axis, bool keep_index);
Tensor maxout_backward(const Tensor& grad, const Tensor& index, int64_t groups, int64_t axis);

std::tuple<Tensor, Tensor> cross_entropy(const Tensor& input, const Tensor& label,
                                         const OptionalTensor& weight, const OptionalTensor& prior,
                                         bool soft, int64_t axis, double epsilon,
                                         int64_t ignore_index, int64_t reduction, bool widen,
                                         bool keep_statistics);
Tensor cross_entropy_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                              const OptionalTensor& weight, const OptionalTensor& prior,
                              const Tensor& statistics, bool soft, int64_t axis, double epsilon,
                              int64_t ignore_index, int64_t reduction);

}  // namespace tpo::ops
