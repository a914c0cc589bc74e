// The basics of every CPU kernel: loading and storing a Step (see step.h) in any floating type,
// looping over steps, and reducing across lanes.
//
// A loop body is a generic lambda, body(i, count). For a full step `count` is the tag Whole, and
// for a partial one it is the number of elements. Loads and stores are overloaded on it, so the
// code for full steps has no test for the tail. The lanes past `count` are called spare.
#pragma once

#include <ATen/cpu/vec/functional.h>

#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "cpu/common/parallel.h"
#include "cpu/common/prefetch.h"
#include "cpu/common/run.h"
#include "cpu/common/step.h"
#include "math/primitives.h"

namespace tpo::CPU_CAPABILITY {

using Types = TypeTable<c10::Half, c10::BFloat16>;

// Elements in a tile: a block of work whose buffers should stay in the first-level cache.
constexpr int64_t kTile = 2048;

// Elements in a vector and in a step, once values stored as T are widened to Acc<T>.
template <class T>
constexpr int64_t kLanes = Vec<Acc<T>>::size();
template <class T>
constexpr int64_t kStep = 2 * kLanes<T>;

template <class T>
TPO_INLINE Step<Acc<T>> load_step(const T* from) {
  if constexpr (std::is_same_v<T, Acc<T>>) {
    return {Vec<T>::loadu(from), Vec<T>::loadu(from + kLanes<T>)};
  } else {
    Step<float> step;
    at::vec::load_to_float(from, step.lo, step.hi);
    return step;
  }
}

template <class T>
TPO_INLINE void store_step(T* to, const Step<Acc<T>>& step) {
  if constexpr (std::is_same_v<T, Acc<T>>) {
    step.lo.store(to);
    step.hi.store(to + kLanes<T>);
  } else {
    at::vec::convert_from_float<T>(step.lo, step.hi).store(to);
  }
}

// With much arithmetic between its loads, an Intel core has too few of them in flight. An AMD core
// keeps up by itself, and is slowed by the extra instructions.
inline bool gains_from_reading_ahead() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

// Prefetches the step that a loop over dense memory will soon reach.
template <class T>
TPO_INLINE void read_ahead(const T* step) {
  constexpr int64_t kBytesAhead = 2048;
  prefetch(step, kBytesAhead, kStep<T> * sizeof(T));
}

// Loads fewer elements than a step. The spare lanes repeat the first element, so they raise no
// maximum and hold no bad label.
template <class T>
__attribute__((noinline)) Step<Acc<T>> load_part(const T* from, int64_t count) {
  T padded[kStep<T>];
  std::fill_n(padded, kStep<T>, from[0]);
  std::memcpy(padded, from, count * sizeof(T));
  return load_step(padded);
}

template <class T>
__attribute__((noinline)) void store_part(T* to, Step<Acc<T>> step, int64_t count) {
  T padded[kStep<T>];
  store_step(padded, step);
  std::memcpy(to, padded, count * sizeof(T));
}

// The `count` of a full step.
struct Whole {};

template <class T>
TPO_INLINE Step<Acc<T>> load_step(const T* from, Whole) {
  return load_step(from);
}

template <class T>
TPO_INLINE Step<Acc<T>> load_step(const T* from, int64_t count) {
  return load_part(from, count);
}

template <class T>
TPO_INLINE void store_step(T* to, const Step<Acc<T>>& step, Whole) {
  store_step(to, step);
}

template <class T>
TPO_INLINE void store_step(T* to, const Step<Acc<T>>& step, int64_t count) {
  store_part(to, step, count);
}

template <class S>
TPO_INLINE Step<S> clear_spare_lanes(const Step<S>& step, Whole) {
  return step;
}

// 0, 1, 2 and so on.
template <class S>
TPO_INLINE Step<S> lane_numbers() {
  return {Vec<S>::arange(S(0), S(1)), Vec<S>::arange(S(kLanes<S>), S(1))};
}

template <class S>
TPO_INLINE Step<S> clear_spare_lanes(const Step<S>& step, int64_t count) {
  return step & (lane_numbers<S>() < Step<S>(count));
}

// For the lanes of an overlapping last step that the step before it has already covered.
template <class S>
TPO_INLINE Step<S> clear_first_lanes(const Step<S>& step, int64_t count, S value = 0) {
  return math::where(lane_numbers<S>() < Step<S>(count), Step<S>(value), step);
}

// Calls body(i, Whole) for each whole step of [begin, end), then body(i, count) for the tail.
template <class T, class Body>
TPO_INLINE void for_each_step(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
  for (; i + kStep<T> <= end; i += kStep<T>) body(i, Whole{});
  if (i < end) body(i, end - i);
}

// Covers [0, n) with whole steps only, by moving the last one back to overlap the one before it.
// So n must be at least a step, and the body must tolerate seeing an element twice.
template <class T, class Body>
TPO_INLINE void for_each_whole_step(int64_t n, Body&& body) {
  const int64_t last = n - kStep<T>;
  for (int64_t i = 0;; i = min(i + kStep<T>, last)) {
    body(i, Whole{});
    if (i == last) return;
  }
}

// The same for any n: less than a step is one partial step.
template <class T, class Body>
TPO_INLINE void cover_with_steps(int64_t n, Body&& body) {
  if (n < kStep<T>) {
    body(0, n);
  } else {
    for_each_whole_step<T>(n, body);
  }
}

// Combines all lanes into one value. `combine` must accept two vectors, and two scalars.
template <class S, class Combine>
TPO_INLINE S reduce_lanes(const Vec<S>& v, const Combine& combine) {
  if constexpr (std::is_same_v<S, float>) {
    return at::vec::vec_reduce_all<S>(combine, v);
  } else {
    S lanes[kLanes<S>];  // torch's reduction of doubles goes through memory for each lane
    v.store(lanes);
    for (int half = kLanes<S> / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) lanes[i] = combine(lanes[i], lanes[i + half]);
    }
    return lanes[0];
  }
}

template <class S>
TPO_INLINE S sum_lanes(const Vec<S>& v) {
  return reduce_lanes(v, [](const auto& a, const auto& b) { return a + b; });
}

template <class S>
TPO_INLINE S sum_lanes(const Step<S>& step) {
  return sum_lanes(step.lo + step.hi);
}

// No lane may be NaN.
template <class S>
TPO_INLINE S max_lane(const Step<S>& step) {
  return reduce_lanes(clamp_min(step.lo, step.hi),
                      [](const auto& a, const auto& b) { return math::at_least(a, b); });
}

// Whether a mask is set in any lane. A set lane is a NaN, so it is first turned into 1.
template <class S>
TPO_INLINE bool any_lane(const Step<S>& mask) {
  return ((mask.lo | mask.hi) & Vec<S>(1)).zero_mask() != Vec<S>(0).zero_mask();
}

constexpr int64_t round_up(int64_t n, int64_t unit) {
  return ceil_div(n, unit) * unit;
}

}  // namespace tpo::CPU_CAPABILITY
