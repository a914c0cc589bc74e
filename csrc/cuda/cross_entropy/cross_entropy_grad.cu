// The backward pass of cross entropy on CUDA. It walks the rows as forward does (short_rows.cuh,
// long_rows.cuh, probability_rows.cuh). With a row's statistics, the gradient of each class stands
// alone, so the threads of a team exchange nothing.
// Uniform means that q is the same for every class.
#include "cuda/cross_entropy/long_rows.cuh"
#include "cuda/cross_entropy/probability_rows.cuh"
#include "cuda/cross_entropy/short_rows.cuh"

namespace tpo::cuda {
namespace {

// What the gradients of one row share: its statistics, times the incoming gradient.
template <class S>
struct RowGrad {
  S max, softmax_factor, weight;
  int64_t label_class;

  __device__ __forceinline__ RowGrad(const Rows<S>& rows, const CrossEntropyStatistics& statistics,
                                     const RowOffsets& offsets)
      : max(load(row_entry<S>(statistics.max, offsets))),
        softmax_factor(load(row_entry<S>(statistics.softmax_factor, offsets))),
        weight(rows.target.weight ? load(row_entry<S>(statistics.weight, offsets)) : S(1)) {
    const Operand& incoming = rows.map.in[In::kGrad];
    const S mean_factor = *static_cast<const S*>(statistics.mean_factor);
    const S grad = load_floating<S>(incoming.data, incoming.dtype, offsets.grad) * mean_factor;
    label_class = rows.label_class(offsets);
    softmax_factor *= grad;
    weight *= grad;
  }

  __device__ __forceinline__ S of_logit(S x, S q) const {
    return label_class < 0 ? S(0) : math::logit_grad(x, q, max, softmax_factor, weight);
  }

  __device__ __forceinline__ S of_probability(S p, S q) const {
    return label_class < 0 ? S(0) : math::probability_grad(p, q, weight);
  }
};

// A block takes a tile. The gradients overwrite its logits, and are then copied out.
template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    short_rows_grad_kernel(const __grid_constant__ Rows<Acc<T>> rows, const ShortRowsPlan plan,
                           const __grid_constant__ CrossEntropyStatistics statistics) {
  using S = Acc<T>;
  __shared__ uint4 memory[kRowTileBytes / sizeof(uint4)];
  T* const logits = reinterpret_cast<T*>(memory);
  const ShortRowsPlan::Tile tile = plan.this_tile(rows);
  const int classes = rows.classes;
  plan.load_logits(logits, rows, tile);

#pragma unroll 1
  for (int row = plan.team.number(); row < tile.rows; row += plan.team.per_block()) {
    const RowOffsets offsets = rows.advanced(tile.first_row, /*dim=*/0, uint32_t(row));
    const RowGrad<S> grad(rows, statistics, offsets);
    const int label_class = grad.label_class;
    plan.for_each_class(logits + row * plan.tile_row_stride, classes, [&](int c, T& x) {
      const S smoothing = Uniform ? rows.target.smoothing : rows.target.smoothing_of(c);
      const S q = c == label_class ? smoothing + rows.target.confidence : smoothing;
      x = cast<T>(grad.of_logit(cast<S>(x), q));
    });
  }
  store_tile(static_cast<T*>(rows.map.out[0].data) + tile.first_row.out, logits,
             plan.runs(tile, classes, rows.out_stride));
}

// A team takes one part of one row.
template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    long_rows_grad_kernel(const __grid_constant__ Rows<Acc<T>> rows, const LongRowsPlan plan,
                          const __grid_constant__ CrossEntropyStatistics statistics) {
  using S = Acc<T>;
  const auto [row, part_number] = plan.row_and_part();
  if (row >= rows.map.numel) return;
  const RowOffsets offsets = rows.offsets_of(row);
  const RowGrad<S> grad(rows, statistics, offsets);
  const RowPart<T, Uniform> part(rows, plan, offsets, part_number);
  T* const out =
      static_cast<T*>(rows.map.out[0].data) + offsets.out + part.first_class * rows.out_stride;

  // The label's class, counted from the start of the part, or -1 if the part does not hold it.
  const int64_t from_start = grad.label_class - part.first_class;
  const bool lacks_label = rows.soft || from_start < 0 || from_start >= plan.part_classes;
  const int label_in_part = lacks_label ? -1 : from_start;

  // The result is a fresh allocation, so packs that are cut by its offset are aligned.
  const bool use_packs = rows.logit_stride == 1 && rows.out_stride == 1;
  part.for_each(use_packs, offsets.out, [&](const auto& classes, const auto& x, const auto& q) {
    using Classes = std::decay_t<decltype(classes)>;
    Pack<S, Classes::kSize> dx;
#pragma unroll
    for (int i = 0; i < Classes::kSize; ++i) {
      const S full_q = classes[i] == label_in_part ? q.v[i] + rows.target.confidence : q.v[i];
      dx.v[i] = grad.of_logit(x.v[i], full_q);
    }
    if constexpr (Classes::kIsPack) {
      Packed<T>(dx).store_whole(out + classes.first);
    } else {
#pragma unroll
      for (int i = 0; i < Classes::kSize; ++i) {
        if (classes.has(i)) store(out + classes[i] * rows.out_stride, cast<T>(dx.v[i]));
      }
    }
  });
}

// A team takes one row.
template <class S>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<S>)
    probability_rows_grad_kernel(const __grid_constant__ Rows<S> rows,
                                 const ProbabilityRowsPlan plan,
                                 const __grid_constant__ CrossEntropyStatistics statistics) {
  if (plan.row() >= rows.map.numel) return;
  const RowOffsets offsets = rows.offsets_of(plan.row());
  const RowGrad<S> grad(rows, statistics, offsets);
  const auto write = [&](int64_t c, S p, S q) {
    if (!rows.soft && c == grad.label_class) q += rows.target.confidence;
    const Operand& out = rows.map.out[0];
    store_scalar(out.data, out.dtype, offsets.out + c * rows.out_stride, grad.of_probability(p, q));
  };
  if (!plan.label_class_only) {
    plan.for_each_class(rows, offsets, write);
  } else if (rows.holds_class(grad.label_class)) {
    // The gradient is 0 at every other class, and the output comes zeroed.
    write(grad.label_class, rows.logit(offsets, grad.label_class), /*q=*/0);
  }
}

template <class T>
void launch_gradient(const CrossEntropyGradJob& job, Context& context) {
  using S = Acc<T>;
  const Rows<S> rows(job);
  const bool uniform = rows.target.uniform;
  if (!job.softmax) {
    const ProbabilityRowsPlan plan(job);
    return launch(probability_rows_grad_kernel<S>, plan.blocks, context, rows, plan,
                  job.statistics);
  }
  if (const auto plan = ShortRowsPlan::for_backward(job, sizeof(T))) {
    const auto kernel =
        uniform ? short_rows_grad_kernel<T, true> : short_rows_grad_kernel<T, false>;
    return launch(kernel, plan->blocks, context, rows, *plan, job.statistics);
  }
  const LongRowsPlan plan(job, kPack<T>);
  const auto kernel = uniform ? long_rows_grad_kernel<T, true> : long_rows_grad_kernel<T, false>;
  launch(kernel, plan.blocks(), context, rows, plan, job.statistics);
}

}  // namespace

template <>
void run(const CrossEntropyGradJob& job, Context& context) {
  Types::visit_floating(job.map.dtype, [&](auto type) {
    launch_gradient<typename decltype(type)::type>(job, context);
  });
}

}  // namespace tpo::cuda
