// The cross entropy walk for any rows, straight from global memory.
//
// With dense classes a team is made of neighbouring threads, which take packs. Otherwise
// neighbouring threads take neighbouring rows, which is what coalesces an (N, C, H, W) map. When
// there are too few rows to fill the GPU, each is cut into parts.
#pragma once

#include "cuda/cross_entropy/cross_entropy_rows.cuh"
#include "cuda/cross_entropy/shifted.cuh"

namespace tpo::cuda {

struct LongRows {
  Team team;
  int64_t parts;
  int part_classes;
  Divider row_blocks;

  LongRows(const CrossEntropyRows& job, int pack) {
    const int64_t packs = ceil_div(job.classes, pack), rows = job.map.numel;
    const int bits_to_fill = bits_for(ceil_div(kWantedBlocks * kThreads / 8, rows));
    if (job.logit_stride == 1 || rows < kWarp) {
      // Eight packs a thread pay for a row's set-up, but a team must read whole sectors.
      const int least = job.classes % (2 * pack) == 0 ? 1 : 3;
      const int bits = max(max(bits_for(packs / 8), least), bits_to_fill);
      team = {0, min(min(bits, bits_for(packs)), kThreadBits)};
    } else {
      team = {kThreadBits - (bits_to_fill == 0 ? 0 : min(bits_for(packs), 3)), kThreadBits};
    }
    row_blocks = Divider(ceil_div(rows, team.per_block()));
    const int64_t wanted_parts = ceil_div(kWantedBlocks / 4, row_blocks.size);
    const int64_t packs_each = ceil_div(packs, team.size() * wanted_parts);
    part_classes = pack * team.size() * min<int64_t>(max<int64_t>(packs_each, 4), 1024);
    parts = ceil_div(job.classes, part_classes);
  }

  int64_t blocks() const { return row_blocks.size * parts; }

  struct Place {
    int64_t row, part;
  };

  __device__ __forceinline__ Place place() const {
    const auto [part, row_block] = row_blocks.narrow(blockIdx.x);
    return {int64_t(row_block) * team.per_block() + team.number(), part};
  }
};

// A pack of consecutive classes, counted from the start of a part.
template <int N>
struct ClassPack {
  static constexpr int kSize = N;
  static constexpr bool kWhole = true;

  int first;

  __device__ __forceinline__ bool has(int) const { return true; }
  __device__ __forceinline__ int count() const { return N; }
  __device__ __forceinline__ int operator[](int i) const { return first + i; }
};

// A thread's next few of the classes that are in no pack: those before `gap`, and after its end.
struct LooseClasses {
  static constexpr int kSize = 4;
  static constexpr bool kWhole = false;

  int first, step, end, gap, gap_length;

  __device__ __forceinline__ bool has(int i) const { return first + i * step < end; }
  __device__ __forceinline__ int count() const { return 1 + has(1) + has(2) + has(3); }
  __device__ __forceinline__ int operator[](int i) const {
    const int number = has(i) ? first + i * step : first;
    return number < gap ? number : number + gap_length;
  }
};

// One thread's share of a part of a row. Uniform means that q is the same for every class.
template <class T, bool Uniform>
class RowPart {
  using S = Acc<T>;
  static constexpr int N = kPack<T>;
  static constexpr int kWideWords = Packed<S, N>::kWords;

 public:
  const int64_t first_class;

  __device__ __forceinline__ RowPart(const Rows<S>& rows, const LongRows& plan,
                                     const RowOffsets& at, int64_t part)
      : first_class(part * plan.part_classes),
        rows_(rows),
        team_(plan.team),
        length_(min<int64_t>(plan.part_classes, rows.classes - first_class)),
        x_(static_cast<const T*>(rows.map.in[In::kLogits].data) + at.logits +
           first_class * rows.logit_stride),
        label_at_(at.label + first_class * rows.label_stride) {}

  // Calls body(classes, x, q), where q lacks a class index's share. Packs are cut where `offset`
  // plus the class is a multiple of their size, so that rows of an odd length still load 128 bits.
  template <class Body>
  __device__ __forceinline__ void for_each(bool in_packs, int64_t offset, const Body& body) const {
    const int head = min(int(-offset & (N - 1)), length_);
    const int packs = in_packs ? (length_ - head) / N : 0;

    constexpr int kInFlight = Uniform ? 2 : 1;
#pragma unroll 1
    for (int pack = team_.member(); pack < packs; pack += kInFlight * team_.size()) {
      Shifted<4> x[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        const int first = head + (pack + k * team_.size()) * N;
        if (pack + k * team_.size() < packs) x[k].template start<N>(x_ + first, is_inner(first));
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        if (pack + k * team_.size() >= packs) continue;
        const ClassPack<N> classes{head + (pack + k * team_.size()) * N};
        const Pack<S, N> q = q_of(classes);
        body(classes, x[k].template finish<N, T>(), q);
      }
    }

    LooseClasses loose{team_.member(), team_.size(), length_ - packs * N, head, packs * N};
#pragma unroll 1
    for (; loose.has(0); loose.first += loose.kSize * loose.step) {
      const auto x = gather(x_, rows_.logit_stride, loose);
      const auto q = q_of(loose);
      body(loose, cast_pack<S>(x), q);
    }
  }

  // From the prior or the weights.
  __device__ __forceinline__ Pack<S, N> per_class(const S* values, ClassPack<N> classes) const {
    Shifted<kWideWords> shifted;
    shifted.template start<N>(values + first_class + classes.first, is_inner(classes.first));
    return shifted.template finish<N, S>();
  }

  __device__ __forceinline__ auto per_class(const S* values, const LooseClasses& classes) const {
    return gather(values + first_class, 1, classes);
  }

 private:
  __device__ __forceinline__ bool is_inner(int first) const {
    return first >= N && first + 2 * N <= length_;
  }

  template <class U>
  static __device__ __forceinline__ auto gather(const U* from, int64_t stride,
                                                const LooseClasses& classes) {
    Pack<U, LooseClasses::kSize> values;
#pragma unroll
    for (int i = 0; i < classes.kSize; ++i) {
      if (i == 0 || classes.has(i)) values.v[i] = load(from + classes[i] * stride);
    }
#pragma unroll
    for (int i = 1; i < classes.kSize; ++i)
      values.v[i] = classes.has(i) ? values.v[i] : values.v[0];
    return values;
  }

  template <class Classes>
  __device__ __forceinline__ Pack<S, Classes::kSize> q_of(const Classes& classes) const {
    constexpr int M = Classes::kSize;
    Pack<S, M> q = splat<M>(rows_.target.smoothing);
    if constexpr (!Uniform) {
      if (rows_.target.prior) {
        const Pack<S, M> prior = per_class(rows_.target.prior, classes);
#pragma unroll
        for (int i = 0; i < M; ++i) q.v[i] *= prior.v[i];
      }
      if (rows_.soft) {
        const Pack<S, M> y = labels(classes);
#pragma unroll
        for (int i = 0; i < M; ++i) q.v[i] = math::multiply_add(rows_.target.keep, y.v[i], q.v[i]);
      }
    }
    return q;
  }

  template <class Classes>
  __device__ __forceinline__ Pack<S, Classes::kSize> labels(const Classes& classes) const {
    const Operand& label = rows_.map.in[In::kLabel];
    const int64_t stride = rows_.label_stride;
    const auto read_as = [&](auto type) {
      using U = typename decltype(type)::type;
      const U* from = static_cast<const U*>(label.data) + label_at_;
      if constexpr (Classes::kWhole) {
        Shifted<kWideWords> shifted;
        shifted.template start<N>(from + classes.first, is_inner(classes.first));
        return shifted.template finish<N, U>();
      } else {
        return cast_pack<S>(gather(from, stride, classes));
      }
    };
    if (!Classes::kWhole || stride == 1) {
      if (label.dtype == Types::of<T>) return read_as(Type<T>{});
      if (label.dtype == Types::of<S>) return read_as(Type<S>{});
    }
    return fill_slowly<S, Classes::kSize>(Classes::kSize, [&](int i) {
      return load_scalar<S>(label.data, label.dtype, label_at_ + classes[i] * stride);
    });
  }

  const Rows<S>& rows_;
  const Team team_;
  const int length_;
  const T* const x_;
  const int64_t label_at_;
};

}  // namespace tpo::cuda
