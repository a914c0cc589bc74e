// Launching kernels, and the index arithmetic that they share. Every block has kThreads threads and
// the grid is one-dimensional. The caller has set the device and found its current stream.
#pragma once

#include <cuda_runtime.h>

#undef NDEBUG  // which would hide __assert_fail
#include <cassert>
#include <stdexcept>
#include <string>

#include "core/dtype.h"
#include "core/registry.h"

// A device-side assert whose message need not be a literal.
#define TPO_DEVICE_CHECK(condition, message) \
  if (!(condition)) __assert_fail(message, __FILE__, __LINE__, "torch_paddle_ops")

namespace tpo::cuda {

constexpr int kWarpBits = 5;
constexpr int kWarp = 1 << kWarpBits;
constexpr unsigned kWholeWarp = 0xffffffffu;  // as a mask of lanes
constexpr int kThreadBits = 8;
constexpr int kThreads = 1 << kThreadBits;
// The second argument of __launch_bounds__: the blocks that must fit one SM. Three blocks allow 80
// registers a thread, and two allow 128. Without a bound, ptxas spills a few registers to reach an
// occupancy of its own choosing.
template <class T>
constexpr int kResidentBlocks = sizeof(T) == 8 ? 2 : 3;
// Enough blocks to fill the largest GPUs. It is a constant so that no sum depends on the card.
constexpr int64_t kWantedBlocks = 2048;

// The host side of a job's kernels. A loop's file specialises it.
template <class Job>
TPO_MUST_LINK void run(const Job& job, Context& context);

// Launches on the context's stream, and throws if that fails.
template <class... Params, class... Args>
void launch(void (*kernel)(Params...), int64_t blocks, const Context& context,
            const Args&... args) {
  if (blocks > INT32_MAX) throw std::length_error("torch_paddle_ops: too large for one CUDA grid");
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(kThreads);
  config.stream = static_cast<cudaStream_t>(context.stream);
  const cudaError_t error = cudaLaunchKernelEx(&config, kernel, args...);
  if (error != cudaSuccess) {
    cudaGetLastError();  // so that torch's next call does not report it again
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(error));
  }
}

// Launches a thread for each of `items`, rounded up to whole blocks.
template <class... Params, class... Args>
void launch_over(void (*kernel)(Params...), int64_t items, const Context& context,
                 const Args&... args) {
  launch(kernel, ceil_div(items, kThreads), context, args...);
}

// This thread's index in the whole grid.
__device__ __forceinline__ int64_t global_thread() {
  return int64_t(blockIdx.x) * kThreads + threadIdx.x;
}

// The first lane that is set in a ballot, or -1 if there is none.
__device__ __forceinline__ int lowest_lane(unsigned lanes) {
  return __ffs(lanes) - 1;
}

// log2(n), rounded up.
inline int bits_for(int64_t n) {
  int bits = 0;
  while ((uint64_t{1} << bits) < uint64_t(n)) ++bits;
  return bits;
}

// Divides a non-negative int64 by a fixed size with a multiplication and a shift, after Granlund
// and Montgomery. The host builds it, and a kernel calls it:
//
//   const auto [quotient, remainder] = divider(n);
struct Divider {
  int64_t size;  // the divisor
  uint64_t magic;
  uint32_t narrow_magic;
  int shift;

  Divider() = default;
  explicit Divider(int64_t size) : size(size), shift(bits_for(size)) {
    const unsigned __int128 excess = (uint64_t{1} << shift) - uint64_t(size);
    magic = uint64_t((excess << 64) / uint64_t(size)) + 1;
    narrow_magic = shift > 31 ? 0 : uint32_t((excess << 32) / uint64_t(size)) + 1;
  }

  template <class Int>
  struct Result {
    Int quotient;
    Int remainder;
  };

  // For n below 2^31, which takes a quarter of the instructions.
  __device__ __forceinline__ Result<uint32_t> narrow(uint32_t n) const {
    const uint32_t quotient = (__umulhi(n, narrow_magic) + n) >> min(shift, 31);
    return {quotient, n - quotient * uint32_t(size)};
  }

  __device__ __forceinline__ Result<int64_t> operator()(int64_t n) const {
    if (n <= INT32_MAX) {
      const auto [quotient, remainder] = narrow(n);
      return {quotient, remainder};
    }
    const int64_t quotient = (__umul64hi(n, magic) + uint64_t(n)) >> shift;
    return {quotient, n - quotient * size};
  }
};

}  // namespace tpo::cuda
