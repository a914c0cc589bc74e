// Keeps denormal numbers out of a loop. The exponentials of confident scores would be full of them,
// and an Intel core takes over a hundred cycles for each instruction that meets one.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tpo::CPU_CAPABILITY {

// While it lives, a result of this thread that would be denormal is 0. A denormal input is still
// read as it is. Arm computes on denormals at full speed, so there it does nothing.
class FlushDenormals {
#ifdef __x86_64__
 public:
  explicit FlushDenormals(bool on = true) {
    if (on != was_on_) set(on);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  ~FlushDenormals() {
    if (is_on() != was_on_) set(was_on_);
  }

 private:
  static bool is_on() { return _MM_GET_FLUSH_ZERO_MODE() == _MM_FLUSH_ZERO_ON; }
  static void set(bool on) { _MM_SET_FLUSH_ZERO_MODE(on ? _MM_FLUSH_ZERO_ON : _MM_FLUSH_ZERO_OFF); }

  const bool was_on_ = is_on();
#else
 public:
  explicit FlushDenormals(bool = true) {}
#endif
};

// The same for a loop that is compiled both with and without the need.
template <bool IsNeeded>
struct FlushDenormalsIf {};

template <>
struct FlushDenormalsIf<true> {
  const FlushDenormals flush;
};

}  // namespace tpo::CPU_CAPABILITY
