#include "cuda/cross_entropy/long_rows.cuh"
#include "cuda/cross_entropy/probability_rows.cuh"
#include "cuda/cross_entropy/short_rows.cuh"

namespace tpo::cuda {
namespace {

// What a row's gradients share.
template <class S>
struct RowGrad {
  S max, softmax_factor, weight;
  int64_t own;

  __device__ __forceinline__ RowGrad(const Rows<S>& rows, const RowOffsets& at)
      : max(load(rows.statistic(Statistic::kMax, at))),
        softmax_factor(load(rows.statistic(Statistic::kSoftmaxFactor, at))),
        weight(rows.target.weight ? load(rows.statistic(Statistic::kWeight, at)) : S(1)) {
    const Operand& upstream = rows.map.in[In::kGrad];
    const S mean_factor = *rows.mean_factor;
    const S grad = load_floating<S>(upstream.data, upstream.dtype, at.grad) * mean_factor;
    own = rows.class_of(at);
    softmax_factor *= grad, weight *= grad;
  }

  __device__ __forceinline__ S operator()(S x, S q) const {
    return own < 0 ? S(0) : math::logit_grad(x, q, max, softmax_factor, weight);
  }
};

// The gradients take the place of the logits in the tile.
template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    short_rows_grad_kernel(const __grid_constant__ Rows<Acc<T>> rows, const ShortRows plan) {
  using S = Acc<T>;
  __shared__ uint4 memory[kRowTileBytes / 16];
  T* const logits = reinterpret_cast<T*>(memory);
  const ShortRows::Tile tile = plan.tile(rows);
  const int classes = rows.classes;
  start_loading(logits, static_cast<const T*>(rows.map.in[In::kLogits].data) + tile.first.logits,
                plan.runs(tile, classes, rows.logit_stride));
  finish_loading();

#pragma unroll 1
  for (int row = plan.team.number(); row < tile.rows; row += plan.team.per_block()) {
    const RowGrad<S> grad(rows, rows.moved(tile.first, 0, uint32_t(row)));
    const int own = grad.own;
    plan.for_each_class(logits + row * plan.row_step, classes, [&](int c, T& x) {
      const S under = Uniform ? rows.target.smoothing : rows.target.under(c);
      x = cast<T>(grad(cast<S>(x), c == own ? under + rows.target.keep : under));
    });
  }
  store_tile(static_cast<T*>(rows.map.out[0].data) + tile.first.out, logits,
             plan.runs(tile, classes, rows.out_stride));
}

template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    long_rows_grad_kernel(const __grid_constant__ Rows<Acc<T>> rows, const LongRows plan) {
  using S = Acc<T>;
  const auto [row, part_number] = plan.place();
  if (row >= rows.map.numel) return;
  const RowOffsets at = rows.locate(row);
  const RowGrad<S> grad(rows, at);
  const RowPart<T, Uniform> part(rows, plan, at, part_number);
  const int64_t in_part = grad.own - part.first_class;
  const int own = rows.soft || in_part < 0 || in_part >= plan.part_classes ? -1 : in_part;
  T* const out =
      static_cast<T*>(rows.map.out[0].data) + at.out + part.first_class * rows.out_stride;

  // The result is a fresh allocation, so packs that are cut by its offset are aligned.
  const bool in_packs = rows.logit_stride == 1 && rows.out_stride == 1;
  part.for_each(in_packs, at.out, [&](const auto& classes, auto x, const auto& q) {
    using Classes = std::decay_t<decltype(classes)>;
#pragma unroll
    for (int i = 0; i < Classes::kSize; ++i) {
      x.v[i] = grad(x.v[i], classes[i] == own ? q.v[i] + rows.target.keep : q.v[i]);
    }
    if constexpr (Classes::kWhole) {
      Packed<T>(x).store_whole(out + classes.first);
    } else {
#pragma unroll
      for (int i = 0; i < Classes::kSize; ++i) {
        if (classes.has(i)) store(out + classes[i] * rows.out_stride, cast<T>(x.v[i]));
      }
    }
  });
}

template <class S>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<S>)
    probability_rows_grad_kernel(const __grid_constant__ Rows<S> rows, const ProbabilityRows plan) {
  if (plan.row() >= rows.map.numel) return;
  const RowOffsets at = rows.locate(plan.row());
  const RowGrad<S> grad(rows, at);
  const auto write = [&](int64_t c, S p, S q) {
    if (!rows.soft && c == grad.own) q += rows.target.keep;
    const Operand& out = rows.map.out[0];
    store_scalar(out.data, out.dtype, at.out + c * rows.out_stride,
                 grad.own < 0 ? S(0) : math::probability_grad(p, q, grad.weight));
  };
  if (!plan.picks_only) return plan.for_each(rows, at, write);
  if (grad.own >= 0 && grad.own < rows.classes) write(grad.own, rows.logit(at, grad.own), 0);
}

}  // namespace

template <>
void run(const CrossEntropyGradJob& job, Context& context) {
  Types::visit_floating(job.map.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const Rows<Acc<T>> rows(job);
    const bool uniform = rows.target.uniform;
    if (!job.softmax) {
      const ProbabilityRows cut(job);
      return launch(probability_rows_grad_kernel<Acc<T>>, cut.blocks, context, rows, cut);
    }
    if (const auto plan = ShortRows::plan(job, sizeof(T), true)) {
      return launch(uniform ? short_rows_grad_kernel<T, true> : short_rows_grad_kernel<T, false>,
                    plan->blocks, context, rows, *plan);
    }
    const LongRows cut(job, kPack<T>);
    launch(uniform ? long_rows_grad_kernel<T, true> : long_rows_grad_kernel<T, false>, cut.blocks(),
           context, rows, cut);
  });
}

}  // namespace tpo::cuda
