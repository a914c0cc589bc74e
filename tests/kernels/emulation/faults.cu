// Kernels that hardware would reject, to show that the emulation does too.
#include "cuda/common/pack.cuh"

namespace {

using namespace tpo::cuda;

__global__ void nothing() {}

__global__ void skip_barrier() {
  if (threadIdx.x != 40) __syncthreads();
}

__global__ void skip_shuffle() {
  if (threadIdx.x != 7) __shfl_xor_sync(0xffffffffu, 1.f, 1);
}

__global__ void skip_ballot() {
  if (threadIdx.x != 7) __ballot_sync(0xffffffffu, true);
}

__global__ void copy_pack(float* data, int from) {
  store_pack(data, load_pack<4>(data + from));
}

__global__ void copy_with_gaps(float* data) {
  store(data + threadIdx.x, load(data + 8 * threadIdx.x));
}

}  // namespace

// Returns the launch's error, or null.
extern "C" const char* run_fault(const char* name, unsigned blocks, unsigned threads) {
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), nullptr};
  alignas(32) static float gapped[8 * 32];
  const std::string fault = name;
  if (fault == "barrier") return cudaLaunchKernelEx(&config, skip_barrier);
  if (fault == "shuffle") return cudaLaunchKernelEx(&config, skip_shuffle);
  if (fault == "ballot") return cudaLaunchKernelEx(&config, skip_ballot);
  if (fault == "gaps") return cudaLaunchKernelEx(&config, copy_with_gaps, &gapped[0]);
  if (fault == "none") return cudaLaunchKernelEx(&config, nothing);
  return cudaLaunchKernelEx(&config, copy_pack, new float[8](), fault == "misaligned" ? 1 : 8);
}
