// Runs a grid on the CPU. Each thread of a block is a fiber that runs until it must wait.
//
// A warp gets as far ahead of the others as barriers allow, and the order of warps and lanes flips
// from block to block. So a missing barrier reads stale shared memory, as it may on hardware.
// This file is built without sanitizers, which cannot follow its switches of stack.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {
namespace {

constexpr int kWarp = 32, kMaxThreads = 1024, kStackBytes = 256 << 10;

enum class State { Ready, AtShuffle, AtBarrier, Done };

struct Fiber {
  void* resume_at[5];
  std::unique_ptr<char[]> stack;
  State state;
  int line, lane_xor;
  uint64_t sent, received;
  std::vector<std::pair<uint4*, uint4>> copies;
};

Fiber fibers[kMaxThreads];
Fiber* current;
void* scheduler_at[5];
const std::function<void()>* thread_body;
std::string first_error;
bool backwards = false;
int64_t launches = 0, blocks = 0;

void fail(const std::string& message) {
  if (first_error.empty()) first_error = message;
}

// The builtin jumps, unlike swapcontext, make no system call.
[[noreturn]] __attribute__((noinline)) void jump(void** to) {
  __builtin_longjmp(to, 1);
}

__attribute__((noinline)) void wait_as(State state, int line) {
  current->state = state;
  current->line = line;
  if (!__builtin_setjmp(current->resume_at)) jump(scheduler_at);
}

void fiber_main() {
  for (;;) {
    (*thread_body)();
    if (!current->copies.empty()) fail("a thread ended without waiting for its copies");
    current->copies.clear();
    wait_as(State::Done, 0);
  }
}

__attribute__((noinline)) void resume(int thread) {
  current = &fibers[thread];
  threadIdx = dim3(thread, 0, 0);
  if (__builtin_setjmp(scheduler_at)) return;
  if (current->stack) jump(current->resume_at);
  current->stack.reset(new char[kStackBytes]);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {current->stack.get(), 0, kStackBytes};
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

// Wakes the fibers that wait in `state`, and returns whether there were any. If some do not wait
// at the same line, that is an error; they are woken anyway, so that the grid ends.
bool release(Fiber* group, int size, State state, const char* what) {
  int waiting = 0, line = 0;
  for (Fiber* fiber = group; fiber < group + size; ++fiber) {
    if (fiber->state != state) continue;
    if (waiting++ > 0 && fiber->line != line) fail(std::string("threads diverge at a ") + what);
    line = fiber->line;
    fiber->state = State::Ready;
  }
  if (waiting > 0 && waiting < size) {
    fail(std::string("a thread skipped the ") + what + " at line " + std::to_string(line));
  }
  return waiting > 0;
}

void run_warp(int first, int lanes) {
  Fiber* warp = fibers + first;
  do {
    for (int i = 0; i < lanes; ++i) {
      const int lane = backwards ? lanes - 1 - i : i;
      if (warp[lane].state == State::Ready) resume(first + lane);
    }
    uint64_t votes = 0;
    for (int lane = 0; lane < lanes; ++lane) votes |= (warp[lane].sent & 1) << lane;
    for (int lane = 0; lane < lanes; ++lane) {
      Fiber& fiber = warp[lane];
      if (fiber.state != State::AtShuffle) continue;
      if (lanes < kWarp) fail("a shuffle names lanes that the block lacks");
      fiber.received =
          fiber.lane_xor == kBallot ? votes : warp[(lane ^ fiber.lane_xor) % kWarp].sent;
    }
  } while (release(warp, lanes, State::AtShuffle, "shuffle"));
}

void run_block(int threads) {
  const int warps = (threads + kWarp - 1) / kWarp;
  backwards = !backwards;
  for (int thread = 0; thread < threads; ++thread) fibers[thread].state = State::Ready;
  do {
    for (int i = 0; i < warps; ++i) {
      const int first = (backwards ? warps - 1 - i : i) * kWarp;
      run_warp(first, std::min(kWarp, threads - first));
    }
  } while (release(fibers, threads, State::AtBarrier, "barrier"));
}

}  // namespace

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1) {
    return "only one-dimensional launches are emulated";
  }
  if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > kMaxThreads) {
    return "invalid configuration argument";
  }
  static std::mutex device;
  const std::lock_guard<std::mutex> lock(device);
  ++launches;
  blocks += grid.x;
  gridDim = grid;
  blockDim = block;
  thread_body = &thread;
  first_error.clear();
  for (unsigned index = 0; index < grid.x && first_error.empty(); ++index) {
    blockIdx = dim3(index, 0, 0);
    run_block(block.x);
    finish_requests();
  }
  thread_local std::string reported;
  reported = first_error;
  return reported.empty() ? cudaSuccess : reported.c_str();
}

void barrier(int line) {
  wait_as(State::AtBarrier, line);
}

void start_copy(uint4* to, uint4 value) {
  current->copies.emplace_back(to, value);
}

void finish_copies() {
  for (const auto& [to, value] : current->copies) *to = value;
  current->copies.clear();
}

uint64_t shuffle(unsigned mask, uint64_t bits, int lane_xor, int line) {
  if (mask != 0xffffffffu) fail("only shuffles of a whole warp are emulated");
  current->sent = bits;
  current->lane_xor = lane_xor;
  wait_as(State::AtShuffle, line);
  return current->received;
}

}  // namespace emulation

extern "C" void emulated_assert_fail(const char* message, const char*, unsigned,
                                     const char*) noexcept {
  emulation::fail(std::string("device-side assert triggered: ") + message);
}

extern "C" int64_t emulated_launches() {
  return emulation::launches;
}
extern "C" int64_t emulated_blocks() {
  return emulation::blocks;
}
