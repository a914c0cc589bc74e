// Sharing a loop among torch's threads, and stopping it on Ctrl-C.
//
// Work is counted in elements of a cheap elementwise loop. Each thread looks for an interruption
// after every so many, and if there is one, an exception unwinds its part of the loop.
#pragma once

#include "core/dtype.h"

namespace tpo::CPU_CAPABILITY {

// Elements that are worth waking another thread for.
constexpr int64_t kGrain = 32768;

// Counts work that this thread has done, and throws if the call was interrupted. parallel() calls
// it between items, so a loop needs it only where a single item may take long.
void allow_interruption(int64_t elements);

using RangeFunction = void (*)(const void* body, int64_t begin, int64_t end);
void run_on_threads(int64_t count, int64_t cost, RangeFunction function, const void* body);

// Runs body(begin, end) over [0, count) on torch's threads, each of which may call it several
// times. Each item has `cost` elements, which decides how many items are worth a thread.
template <class Body>
void parallel(int64_t count, int64_t cost, const Body& body) {
  const RangeFunction call = [](const void* body, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(body))(begin, end);
  };
  run_on_threads(count, cost, call, &body);
}

}  // namespace tpo::CPU_CAPABILITY
