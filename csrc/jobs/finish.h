// What follows a product on its way out: activation(x) * scale + shift.
#pragma once

#include "core/dtype.h"

namespace tpo {

// The names in torch_paddle_ops/ops/_support/fused_layers.py are in this order.
enum class Activation {
  kNone,
  kClamp,        // to the range from alpha to beta
  kLeakyRelu,    // with the slope alpha
  kHardsigmoid,  // alpha * x + beta, clamped to the range from 0 to 1
  kHardswish,
  kSigmoid,  // from here on, each has an exponential
  kSilu,
  kGelu,
  kTanh,
  kCount,
};

struct Finish {
  Activation activation = Activation::kNone;
  float alpha = 0, beta = 0, scale = 1, shift = 0;
};

}  // namespace tpo
