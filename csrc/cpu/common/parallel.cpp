// Only the thread that called the operator can run Python's signal handlers. If one of them raises,
// that thread tells the others to stop, and the exception is thrown again once all have.
#include "cpu/common/parallel.h"

#include <c10/util/Exception.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

#include "core/registry.h"
#include "cpu/common/denormals.h"

namespace tpo::CPU_CAPABILITY {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int64_t kElementsBetweenLooks = 1 << 24;
// Running the handlers takes the GIL, which another thread may hold for 5 ms.
constexpr auto kTimeBetweenHandlers = 100ms;

// One call of parallel().
struct SharedLoop {
  RangeFunction function;
  const void* body;
  int64_t cost;
  std::atomic<int64_t> unfinished_items;
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> has_failed = false;
  std::exception_ptr first_error;
};

// Unwinds a thread after another has failed.
struct Stopped {};

struct ThreadState {
  const SharedLoop* loop = nullptr;  // the outermost one that the thread is in
  int64_t elements = 0;              // since its last look
  Clock::time_point handlers_due;
};
thread_local ThreadState this_thread;

void look_for_interruption() {
  const SharedLoop* const loop = this_thread.loop;
  if (loop && loop->has_failed) throw Stopped{};
  if (!run_signal_handlers || Clock::now() < this_thread.handlers_due) return;
  this_thread.handlers_due = Clock::now() + kTimeBetweenHandlers;
  const FlushDenormals not_in_python(false);
  run_signal_handlers();
}

void run_body(RangeFunction function, const void* body, int64_t begin, int64_t end) {
  function(body, begin, end);
#ifdef __x86_64__
  _mm_sfence();  // other threads may otherwise miss the body's streaming stores
#endif
}

void run_in_slices(const SharedLoop& loop, int64_t begin, int64_t end) {
  // A slice keeps enough items for a body that works on several at once.
  constexpr int64_t kFewestItems = 16;
  const int64_t slice = max(kElementsBetweenLooks / loop.cost, kFewestItems);
  for (int64_t first = begin; first < end; first += slice) {
    const int64_t items = min(slice, end - first);
    run_body(loop.function, loop.body, first, first + items);
    allow_interruption(items * loop.cost);
  }
}

// At torch's barrier, the caller could not run handlers. So it waits for the others here instead.
void wait_for_other_threads(const SharedLoop& loop) {
  const Clock::time_point began = Clock::now();
  while (loop.unfinished_items > 0) {
    if (Clock::now() - began < kTimeBetweenHandlers) {
      std::this_thread::yield();
    } else {
      look_for_interruption();
      std::this_thread::sleep_for(1ms);
    }
  }
}

void run_share(int64_t begin, int64_t end, void* shared_loop) {
  SharedLoop& loop = *static_cast<SharedLoop*>(shared_loop);
  const SharedLoop* const outer = this_thread.loop;
  if (!outer) this_thread.loop = &loop;
  try {
    run_in_slices(loop, begin, end);
    loop.unfinished_items -= end - begin;
    const bool is_caller = std::this_thread::get_id() == loop.caller;
    if (is_caller && run_signal_handlers) wait_for_other_threads(loop);
  } catch (...) {
    if (!loop.has_failed.exchange(true)) loop.first_error = std::current_exception();
    loop.unfinished_items = 0;
  }
  this_thread.loop = outer;
}

}  // namespace

void allow_interruption(int64_t elements) {
  this_thread.elements += elements;
  if (this_thread.elements < kElementsBetweenLooks) return;
  this_thread.elements = 0;
  look_for_interruption();
}

void run_on_threads(int64_t count, int64_t cost, RangeFunction function, const void* body) {
  const int64_t grain = ceil_div(kGrain, cost);
  if (count <= grain) {
    run_body(function, body, 0, count);
    return allow_interruption(count * cost);
  }
  SharedLoop loop{.function = function, .body = body, .cost = cost, .unfinished_items = count};
  // Not at::parallel_for, which is inline, and under clang would start a second OpenMP runtime.
  const auto error = torch_parallel_for(0, count, grain, run_share, &loop);
  TORCH_CHECK(error == AOTI_TORCH_SUCCESS, "torch_paddle_ops: torch could not run its threads");
  if (loop.first_error) std::rethrow_exception(loop.first_error);
}

}  // namespace tpo::CPU_CAPABILITY
