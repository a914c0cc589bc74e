// The sizes that both kinds of run work out alike.
#pragma once

#include "core/dtype.h"
#include "prepared/value.h"

namespace tpo::prepared {

constexpr int64_t kMostSize = int64_t{1} << 31;  // so that no product of two overflows
constexpr int64_t kMostPixels = 1 << 24;         // along an axis, each of which a float can number

// (operator, a, b), where the operator is 0 to 3 for +, -, * and //.
template <class Arguments>
int64_t size_arithmetic(const Arguments& args) {
  const int64_t op = args.at(0).integer(), a = args.at(1).integer(), b = args.at(2).integer();
  require(max(a, b) < kMostSize && min(a, b) > -kMostSize);
  if (op < 3) return op == 0 ? a + b : op == 1 ? a - b : a * b;
  require(a >= 0 && b > 0);
  return a / b;
}

// The new size of a map's axis 0 or 1, for the arguments of the instruction `resize`.
template <class Arguments>
int64_t resized(int64_t old_size, int axis, const Arguments& args, bool is_nearest) {
  const bool has_factors = args.at(2).is_none();
  const int64_t given = args.at(2 + has_factors).template as<Arguments>().at(axis).integer();
  require(given > 0 && max(given, old_size) < kMostPixels);
  const int64_t size = has_factors ? given * old_size : given;
  // For one pixel, Paddle and torch read different places.
  require(size < kMostPixels && (size > 1 || is_nearest));
  return size;
}

}  // namespace tpo::prepared
