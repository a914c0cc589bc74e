// The epilogue of a product. A thread takes one pack, which may straddle pixels.
#include "cuda/fused/epilogue.cuh"

namespace tpo::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads)
    epilogue_kernel(const EpilogueJob job, const Divider channels) {
  constexpr int N = kPack<T>;
  const int64_t first = global_thread() * N;
  if (first >= job.numel) return;
  const int count = min(job.numel - first, int64_t{N});
  const T* const biases = static_cast<const T*>(job.epilogue.bias);
  const T* const residuals = static_cast<const T*>(job.epilogue.residual);

  Packed<T> sums, bias, residual;
  sums.load_some(static_cast<const T*>(job.sums) + first, count);
  if (residuals) residual.load_some(residuals + first, count);
  if (biases) {
    int64_t channel = channels(first).remainder;
    if (channel + N <= job.channels) {
      bias.load_some(biases + channel, N);
    } else {
      bias.load_each([&](int) {
        if (channel == job.channels) channel = 0;
        return biases + channel++;
      });
    }
  }

  Pack<float, N> values[1] = {sums.values()};
  if (biases) add_to(values[0], bias.values());
  if (residuals) add_to(values[0], residual.values());
  activate_and_scale<T>(job.epilogue, values);
  Packed<T>(values[0]).store_some(static_cast<T*>(job.out) + first, count);
}

}  // namespace

template <>
void run(const EpilogueJob& job, Context& context) {
  visit_float_or_half(job.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    launch_over(epilogue_kernel<T>, ceil_div(job.numel, kPack<T>), context, job,
                Divider(job.channels));
  });
}

}  // namespace tpo::cuda
