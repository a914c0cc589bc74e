#include "cuda/cross_entropy_rows.cuh"

namespace tpo::cuda {
namespace {

template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kMinResidentBlocks)
    cross_entropy_grad_kernel(const __grid_constant__ Rows<Acc<T>> rows) {
  using S = Acc<T>;
  constexpr int N = kPack<T>;
  const auto [part, row_block] = rows.row_blocks(blockIdx.x);
  const int64_t row = row_block * rows.team.per_block() + rows.team.number(),
                count = rows.map.numel;
  if (row >= count) return;
  const RowOffsets at = rows.locate(row);
  const int64_t own = rows.class_of(at);
  const Operand& upstream = rows.map.in[In::kGrad];
  const S grad = load_floating<S>(upstream.data, upstream.dtype, at.grad) *
                 rows.statistics[Statistic::kStatistics * count];
  const S max = rows.statistics[Statistic::kMax * count + at.number];
  const S factor = grad * rows.statistics[Statistic::kSoftmaxFactor * count + at.number];
  const S weight = grad * rows.statistics[Statistic::kWeight * count + at.number];
  T* out = static_cast<T*>(rows.map.out[0].data) + at.out;

  const int shift = rows.out_stride == 1 ? at.out % N : 0;
  for_each_pack<T>(rows, at, part, shift, [&](Span span, Pack<S, N> x) {
    Pack<S, N> q = splat<N>(rows.target.smoothing);
    if constexpr (!Uniform) q = rows.template q_of<T, N>(at, span);
    if (!rows.soft && uint64_t(own - span.first) < N) {
#pragma unroll
      for (int i = 0; i < N; ++i) q.v[i] += int(own - span.first) == i ? rows.target.keep : S(0);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      x.v[i] = own < 0 ? S(0) : math::logit_grad(x.v[i], q.v[i], max, factor, weight);
    }
    store_some(out + span.first * rows.out_stride, cast_pack<T>(x), span.count, rows.out_stride);
  });
}

}  // namespace

template <>
void run(const CrossEntropyGradJob& job, Context& context) {
  Types::visit_floating(job.map.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const Rows<Acc<T>> rows(job, kPack<T>);
    launch(rows.target.uniform ? cross_entropy_grad_kernel<T, true>
                               : cross_entropy_grad_kernel<T, false>,
           rows.row_blocks.size * rows.parts, context, rows);
  });
}

}  // namespace tpo::cuda
