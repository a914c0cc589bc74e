// hardsigmoid and its backward, which run the formula in math/hardsigmoid.h.
#include "math/hardsigmoid.h"

#include "ops/common/map.h"

namespace tpo::ops {

Tensor hardsigmoid(const Tensor& x, double slope, double offset) {
  Call call("hardsigmoid", {&x});
  call.floating(x.scalar_type(), "x");
  Tensor out = call.empty_like(x, x.scalar_type());
  const math::Hardsigmoid formula{{}, slope, offset};
  apply_formula(call, formula, /*domain=*/out, x.scalar_type(), {x}, {out});
  return out;
}

Tensor hardsigmoid_backward(const Tensor& grad, const Tensor& x, double slope, double offset) {
  Call call("hardsigmoid_backward", {&x, &grad});
  call.floating(x.scalar_type(), "x");
  call.floating(grad.scalar_type(), "grad");
  call.expect_shape(grad, x.sizes(), "grad");
  Tensor out = call.empty_like(x, x.scalar_type());
  const math::HardsigmoidGrad formula{{}, slope, offset};
  apply_formula(call, formula, /*domain=*/out, x.scalar_type(), {grad, x}, {out});
  return out;
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<hardsigmoid>(m, "hardsigmoid(Tensor x, float slope, float offset) -> Tensor");
  define<hardsigmoid_backward>(
      m, "hardsigmoid_backward(Tensor grad, Tensor x, float slope, float offset) -> Tensor");
}

}  // namespace tpo::ops
