#include "prepared/value.h"

#include <algorithm>
#include <numeric>

namespace tpo::prepared {

Sizes rows_first(int64_t rank) {
  Sizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

int64_t View::numel() const {
  return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

int64_t View::dim(int64_t given) const {
  require(given >= -rank() && given < rank());
  return given < 0 ? given + rank() : given;
}

Sizes View::order() const {
  // A size of 1 leaves the order open, and what follows usually wants the channels last.
  if (rank() == 4 && is_dense_in(kChannelsLast)) return kChannelsLast;
  Sizes dims = rows_first(rank());
  if (is_dense_in(dims)) return dims;
  std::ranges::stable_sort(dims, [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  return dims;
}

bool View::is_dense_in(const Sizes& order) const {
  int64_t stride = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); stride *= sizes[*dim++]) {
    if (sizes[*dim] > 1 && strides[*dim] != stride) return false;
  }
  return true;
}

View View::permuted(const Sizes& dims) const {
  require(int64_t(dims.size()) == rank());
  View result{address};
  Sizes is_taken(rank(), 0);
  for (const int64_t given : dims) {
    require(!is_taken[dim(given)]++);
    result.sizes.push_back(sizes[dim(given)]);
    result.strides.push_back(strides[dim(given)]);
  }
  return result;
}

View View::narrowed(int64_t dim, int64_t start, int64_t length) const {
  require(start >= 0 && length > 0 && length <= sizes[dim] - start);
  View result = *this;
  result.address.offset += start * strides[dim];
  result.sizes[dim] = length;
  return result;
}

View View::without(int64_t dim) const {
  View result = *this;
  result.sizes.erase(result.sizes.begin() + dim);
  result.strides.erase(result.strides.begin() + dim);
  return result;
}

View View::with_new(int64_t dim) const {
  View result = *this;
  result.sizes.insert(result.sizes.begin() + dim, 1);
  result.strides.insert(result.strides.begin() + dim, dim < rank() ? sizes[dim] * strides[dim] : 1);
  return result;
}

View View::broadcast_to(const Sizes& shape) const {
  const int64_t added = int64_t(shape.size()) - rank();
  require(added >= 0);
  View result{address, shape, Sizes(shape.size(), 0)};
  for (int64_t d = 0; d < rank(); ++d) {
    require(sizes[d] == 1 || sizes[d] == shape[added + d]);
    if (sizes[d] == shape[added + d]) result.strides[added + d] = strides[d];
  }
  return result;
}

// From the last dimension, each new one is cut from a stretch of old ones that is evenly spaced.
bool View::take_shape(const Sizes& shape) {
  Sizes new_strides(shape.size());
  int64_t old = rank(), stretch = 1, stride = 1;
  for (int64_t d = int64_t(shape.size()) - 1; d >= 0; --d) {
    while (stretch % shape[d] != 0) {
      if (old == 0) return false;
      if (sizes[--old] == 1) continue;
      if (stretch == 1) stride = strides[old];
      if (strides[old] != stride * stretch) return false;
      stretch *= sizes[old];
    }
    new_strides[d] = stride;
    stride *= shape[d];
    stretch /= shape[d];
  }
  sizes = shape;
  strides = new_strides;
  return true;
}

}  // namespace tpo::prepared
