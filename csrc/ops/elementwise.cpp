#include "math/elementwise.h"

#include <ATen/ops/result_type.h>

#include "ops/common/map.h"

namespace tpo::ops {
namespace {

std::string as_tuple(at::IntArrayRef shape) {
  return c10::str("(", c10::Join(", ", shape), shape.size() == 1 ? ",)" : ")");
}

// Where x and y lie in the result, by Paddle's axis rule. align() in _broadcast.py is its twin
// for symbolic shapes, and raises the same errors.
struct Alignment {
  at::DimVector shape;
  int64_t x_first = 0, y_first = 0;

  Alignment(const Call& call, at::IntArrayRef x, at::IntArrayRef y, int64_t axis) {
    const bool x_leads = x.size() >= y.size();
    const at::IntArrayRef big = x_leads ? x : y;
    at::IntArrayRef small = x_leads ? y : x;
    shape.assign(big.begin(), big.end());
    if (x == y) return;
    const int64_t rank = big.size(), first = axis == -1 ? rank - small.size() : axis;
    const auto sticks_out = [&] { return first > rank - int64_t(small.size()); };
    while (x.size() != y.size() && sticks_out() && small.size() > 1 && small.back() == 1) {
      small = small.slice(0, small.size() - 1);
    }
    TORCH_CHECK_VALUE(first >= 0 && !sticks_out(), call.name, ": axis should be -1 or from 0 to ",
                      rank - small.size(), " for x of shape ", as_tuple(x), " and y of shape ",
                      as_tuple(y), ", but got ", axis);
    for (size_t d = 0; d < small.size(); ++d) {
      int64_t& size = shape[first + d];
      if (size == 1) size = small[d];
      TORCH_CHECK_VALUE(small[d] == size || small[d] == 1, call.name, ": x of shape ", as_tuple(x),
                        " and y of shape ", as_tuple(y), " do not line up at axis ", axis,
                        ": size ", small[d], " meets size ", size, "; pass the axis of ",
                        as_tuple(big), " at which ", as_tuple(small), " starts");
    }
    (x_leads ? y_first : x_first) = first;
  }
};

at::ScalarType result_dtype(const Call& call, const Tensor& x, const Tensor& y) {
  call.real(x, "x");
  call.real(y, "y");
  const auto dtype = x.scalar_type() == y.scalar_type() ? x.scalar_type() : at::result_type(x, y);
  call.floating(dtype, "x or y");
  return dtype;
}

// A tensor of the result's shape, laid out like the first operand that has that shape.
Tensor empty_result(const Call& call, const Tensor& x, const Tensor& y, at::IntArrayRef shape,
                    at::ScalarType dtype) {
  if (x.sizes() == shape) return call.empty_like(x, dtype);
  if (y.sizes() == shape) return call.empty_like(y, dtype);
  return call.empty(shape, dtype);
}

// A mask that is expanded is cheaper to convert once than wherever it is read.
Tensor converted_mask(const Tensor& operand, const Tensor& result, at::ScalarType dtype) {
  const bool converts = operand.scalar_type() == at::kBool && operand.numel() * 4 <= result.numel();
  return converts ? operand.to(dtype) : operand;
}

template <class F>
Tensor elementwise(const char* name, const Tensor& x, const Tensor& y, int64_t axis) {
  Call call(name, {&x, &y});
  const at::ScalarType dtype = result_dtype(call, x, y);
  const Alignment at(call, x.sizes(), y.sizes(), axis);
  Tensor out = empty_result(call, x, y, at.shape, dtype);
  apply_formula(
      call, F{}, out, dtype,
      {{converted_mask(x, out, dtype), at.x_first}, {converted_mask(y, out, dtype), at.y_first}},
      {out});
  return out;
}

// The gradient of x + y_factor * y, which needs only the operands' shapes.
GradPair add_or_sub_backward(const char* name, const Tensor& grad, c10::SymIntArrayRef x_sizes,
                             c10::SymIntArrayRef y_sizes, int64_t axis, bool need_x, bool need_y,
                             double y_factor) {
  Call call(name, {&grad});
  const at::ScalarType dtype = grad.scalar_type();
  call.floating(dtype, "grad");
  const at::IntArrayRef x = C10_AS_INTARRAYREF_SLOW(x_sizes), y = C10_AS_INTARRAYREF_SLOW(y_sizes);
  const Alignment at(call, x, y, axis);
  call.expect_shape(grad, at.shape, "grad");
  const auto sum_to = [&](at::IntArrayRef shape, int64_t first, double factor) {
    Tensor out = shape == grad.sizes() ? call.empty_like(grad, dtype) : call.empty(shape, dtype);
    // An output that is not summed decides the walk, since it must be written densely.
    const bool summed = out.numel() != grad.numel();
    apply_formula(call, math::Scale{{}, factor}, summed ? grad : out.view(at.shape), dtype, {grad},
                  {{out, first}});
    return OptionalTensor(out);
  };
  return {need_x ? sum_to(x, at.x_first, 1) : std::nullopt,
          need_y ? sum_to(y, at.y_first, y_factor) : std::nullopt};
}

// Both gradients come from one pass, unless both operands were expanded.
template <class Forward, class Grad>
GradPair mul_or_div_backward(const char* name, const Tensor& grad, const Tensor& x, const Tensor& y,
                             int64_t axis, bool need_x, bool need_y) {
  Call call(name, {&grad, &x, &y});
  call.floating(grad.scalar_type(), "grad");
  const at::ScalarType dtype = result_dtype(call, x, y);
  const Alignment at(call, x.sizes(), y.sizes(), axis);
  call.expect_shape(grad, at.shape, "grad");
  const auto is_full = [&](const Tensor& t) { return t.defined() && t.sizes() == grad.sizes(); };
  const auto is_summed = [&](const Tensor& t) { return t.numel() != grad.numel(); };
  const auto grad_for = [&](const Tensor& operand) {
    call.floating(operand.scalar_type(), "an operand with a gradient");
    return is_full(operand) ? empty_result(call, x, y, at.shape, operand.scalar_type())
                            : call.empty(operand.sizes(), operand.scalar_type());
  };
  const auto pass = [&](const Tensor& lead, const Tensor& grad_x, const Tensor& grad_y) {
    // An operand that only the other gradient needs is not read.
    const bool reads_x = grad_y.defined();
    const bool reads_y = grad_x.defined() || std::is_same_v<Grad, math::DivGrad>;
    apply_formula(
        call, Grad{}, lead, dtype,
        {grad, {reads_x ? x : Tensor(), at.x_first}, {reads_y ? y : Tensor(), at.y_first}},
        {{grad_x, at.x_first}, {grad_y, at.y_first}});
  };
  // An output that is not summed decides the walk, since it must be written densely.
  const auto lead_for = [&](const Tensor& out) {
    return !is_summed(out) ? out.view(at.shape) : is_full(x) ? x : is_full(y) ? y : grad;
  };

  const Tensor grad_x = need_x ? grad_for(x) : Tensor(), grad_y = need_y ? grad_for(y) : Tensor();
  if (is_full(grad_x) && !need_y) {
    apply_formula(call, Forward{}, grad_x, dtype,
                  {grad, {converted_mask(y, grad, dtype), at.y_first}}, {grad_x});
  } else if (is_full(grad_x) && (is_full(y) || is_summed(y))) {
    pass(grad_x, grad_x, grad_y);
  } else if (is_full(grad_y) && (!need_x || is_summed(x))) {
    pass(grad_y, grad_x, grad_y);
  } else {
    if (need_x) pass(lead_for(grad_x), grad_x, {});
    if (need_y) pass(lead_for(grad_y), {}, grad_y);
  }
  return {need_x ? OptionalTensor(grad_x) : std::nullopt,
          need_y ? OptionalTensor(grad_y) : std::nullopt};
}

}  // namespace

Tensor elementwise_add(const Tensor& x, const Tensor& y, int64_t axis) {
  return elementwise<math::Add>("elementwise_add", x, y, axis);
}

Tensor elementwise_sub(const Tensor& x, const Tensor& y, int64_t axis) {
  return elementwise<math::Sub>("elementwise_sub", x, y, axis);
}

Tensor elementwise_mul(const Tensor& x, const Tensor& y, int64_t axis) {
  return elementwise<math::Mul>("elementwise_mul", x, y, axis);
}

Tensor elementwise_div(const Tensor& x, const Tensor& y, int64_t axis) {
  return elementwise<math::Div>("elementwise_div", x, y, axis);
}

GradPair elementwise_add_backward(const Tensor& grad, c10::SymIntArrayRef x_shape,
                                  c10::SymIntArrayRef y_shape, int64_t axis, bool need_x,
                                  bool need_y) {
  return add_or_sub_backward("elementwise_add_backward", grad, x_shape, y_shape, axis, need_x,
                             need_y, 1);
}

GradPair elementwise_sub_backward(const Tensor& grad, c10::SymIntArrayRef x_shape,
                                  c10::SymIntArrayRef y_shape, int64_t axis, bool need_x,
                                  bool need_y) {
  return add_or_sub_backward("elementwise_sub_backward", grad, x_shape, y_shape, axis, need_x,
                             need_y, -1);
}

GradPair elementwise_mul_backward(const Tensor& grad, const Tensor& x, const Tensor& y,
                                  int64_t axis, bool need_x, bool need_y) {
  return mul_or_div_backward<math::Mul, math::MulGrad>("elementwise_mul_backward", grad, x, y, axis,
                                                       need_x, need_y);
}

GradPair elementwise_div_backward(const Tensor& grad, const Tensor& x, const Tensor& y,
                                  int64_t axis, bool need_x, bool need_y) {
  return mul_or_div_backward<math::Div, math::DivGrad>("elementwise_div_backward", grad, x, y, axis,
                                                       need_x, need_y);
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  const std::string forward = "(Tensor x, Tensor y, int axis) -> Tensor";
  const std::string rest = "int axis, bool need_x, bool need_y) -> (Tensor?, Tensor?)";
  const std::string from_shapes = "(Tensor grad, SymInt[] x_shape, SymInt[] y_shape, " + rest;
  const std::string from_operands = "(Tensor grad, Tensor x, Tensor y, " + rest;
  define<elementwise_add>(m, "elementwise_add" + forward);
  define<elementwise_add_backward>(m, "elementwise_add_backward" + from_shapes);
  define<elementwise_sub>(m, "elementwise_sub" + forward);
  define<elementwise_sub_backward>(m, "elementwise_sub_backward" + from_shapes);
  define<elementwise_mul>(m, "elementwise_mul" + forward);
  define<elementwise_mul_backward>(m, "elementwise_mul_backward" + from_operands);
  define<elementwise_div>(m, "elementwise_div" + forward);
  define<elementwise_div_backward>(m, "elementwise_div_backward" + from_operands);
}

}  // namespace tpo::ops
