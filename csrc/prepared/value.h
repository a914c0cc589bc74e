// What the planner knows of a run's values. No tensor has any memory yet.
#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>
#include <variant>
#include <vector>

namespace tpo::prepared {

// The run cannot take these shapes or arguments. The ordinary calls then run, or raise.
struct Declined {};

inline void require(bool condition) {
  if (!condition) throw Declined{};
}

using Sizes = c10::SmallVector<int64_t, 6>;

// An element of one of the plan's buffers.
struct Address {
  int64_t buffer = -1;  // or none, for a null pointer
  int64_t offset = 0;
};

// A tensor, which is never empty.
struct View {
  Address address;
  Sizes sizes, strides;

  int64_t rank() const { return sizes.size(); }
  int64_t numel() const;
  // A dimension as torch takes it, counted from the front.
  int64_t dim(int64_t given) const;

  // An *order* lists the dimensions from the one with the largest stride.
  Sizes order() const;
  bool is_dense_in(const Sizes& order) const;

  View permuted(const Sizes& dims) const;
  View narrowed(int64_t dim, int64_t start, int64_t length) const;
  View without(int64_t dim) const;
  View with_new(int64_t dim) const;
  View broadcast_to(const Sizes& shape) const;
  // Whether the same memory can have this shape, which it then takes.
  bool take_shape(const Sizes& shape);
};

Sizes rows_first(int64_t rank);  // the order of a contiguous tensor
inline const Sizes kChannelsLast{0, 2, 3, 1};

// In an instruction's arguments, it stands for an input of the run or for an earlier result.
struct Register {
  int64_t index;
};

// A launched run has torch's tensors where the planner has views.
template <class Tensor>
struct BasicValue {
  using List = std::vector<BasicValue>;

  std::variant<std::monostate, int64_t, double, Tensor, List, Register> held;

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(held);
  }
  template <class T>
  const T& as() const {
    require(is<T>());
    return std::get<T>(held);
  }

  bool is_none() const { return is<std::monostate>(); }
  int64_t integer() const { return as<int64_t>(); }
  double number() const { return is<int64_t>() ? integer() : as<double>(); }

  // Of a list of them, or of one.
  Sizes integers() const {
    if (!is<List>()) return {integer()};
    Sizes numbers;
    for (const BasicValue& item : as<List>()) numbers.push_back(item.integer());
    return numbers;
  }

  // With the value of each register in its place.
  BasicValue resolved(const List& registers) const {
    if (is<Register>()) return registers.at(as<Register>().index);
    if (!is<List>()) return *this;
    List items;
    items.reserve(as<List>().size());
    for (const BasicValue& item : as<List>()) items.push_back(item.resolved(registers));
    return {std::move(items)};
  }
};

using Value = BasicValue<View>;
using List = Value::List;

}  // namespace tpo::prepared
