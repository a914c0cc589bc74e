// How the cross entropy kernels walk any rows of logits, straight from global memory.
//
// A team of threads shares a row. With contiguous classes, a team is made of neighbouring threads,
// which load packs. Otherwise neighbouring threads take neighbouring rows, which is what coalesces
// an (N, C, H, W) map. When there are too few rows to fill the GPU, each is cut into parts that
// different blocks take.
#pragma once

#include "cuda/cross_entropy/cross_entropy_rows.cuh"
#include "cuda/cross_entropy/unaligned_load.cuh"

namespace tpo::cuda {

struct LongRowsPlan {
  Team team;
  int64_t parts;  // of each row
  int part_classes;
  Divider blocks_per_part;  // the blocks that take the same part of all rows

  LongRowsPlan(const CrossEntropyRows& job, int pack_size) : team(choose_team(job, pack_size)) {
    // The minimum pays for a part's set-up. The maximum limits the terms in one thread's sums.
    constexpr int64_t kMinPacksPerThread = 4;
    constexpr int64_t kMaxPacksPerThread = 1024;
    constexpr int64_t kEnoughBlocks = kWantedBlocks / 4;
    blocks_per_part = Divider(ceil_div(job.map.numel, team.per_block()));
    const int64_t packs = ceil_div(job.classes, pack_size);
    const int64_t wanted_parts = ceil_div(kEnoughBlocks, blocks_per_part.size);
    const int64_t wanted_packs = ceil_div(packs, team.size() * wanted_parts);
    const int64_t packs_per_thread = min(max(wanted_packs, kMinPacksPerThread), kMaxPacksPerThread);
    part_classes = pack_size * team.size() * packs_per_thread;
    parts = ceil_div(job.classes, part_classes);
  }

  int64_t blocks() const { return blocks_per_part.size * parts; }

  struct RowAndPart {
    int64_t row, part;
  };

  // What this thread's team takes. The row may be past the last.
  __device__ __forceinline__ RowAndPart row_and_part() const {
    const auto [part, row_block] = blocks_per_part.narrow(blockIdx.x);
    return {int64_t(row_block) * team.per_block() + team.number(), part};
  }

 private:
  // Every `_bits` here is the log2 of a team's size.
  static Team choose_team(const CrossEntropyRows& job, int pack_size) {
    constexpr int64_t kEnoughThreads = kWantedBlocks * kThreads / 8;
    const int64_t rows = job.map.numel;
    const int64_t packs = ceil_div(job.classes, pack_size);
    const int fill_gpu_bits = bits_for(ceil_div(kEnoughThreads, rows));
    const int max_useful_bits = bits_for(packs);

    if (job.logit_stride != 1 && rows >= kWarp) {
      // A warp's lanes take neighbouring rows. If those are too few, the block's warps share them.
      const int bits = fill_gpu_bits == 0 ? 0 : min(max_useful_bits, kThreadBits - kWarpBits);
      return {kThreadBits - bits, kThreadBits};
    }

    // Eight packs a thread pay for a row's set-up, but a team must read whole sectors. A sector is
    // two packs. If the rows start anywhere in a sector, it takes eight threads to waste little.
    constexpr int kPacksPerThread = 8;
    const bool rows_are_whole_sectors = job.classes % (2 * pack_size) == 0;
    const int min_bits = rows_are_whole_sectors ? 1 : 3;
    const int wanted_bits = max(max(bits_for(packs / kPacksPerThread), min_bits), fill_gpu_bits);
    return {0, min(min(wanted_bits, max_useful_bits), kThreadBits)};
  }
};

// A thread takes its classes a few at a time, as one of the next two types. Both give the i-th
// class as [i], counted from the start of the part, and say with has(i) whether it exists.

// A pack of consecutive classes.
template <int N>
struct ClassPack {
  static constexpr int kSize = N;
  static constexpr bool kIsPack = true;

  int first;

  __device__ __forceinline__ bool has(int) const { return true; }
  __device__ __forceinline__ int count() const { return N; }
  __device__ __forceinline__ int operator[](int i) const { return first + i; }
};

// Up to four classes that are in no pack, and are loaded one by one. Such classes are numbered as
// if the packs were cut out of the row.
struct UnpackedClasses {
  static constexpr int kSize = 4;
  static constexpr bool kIsPack = false;

  int first, step, end;           // in that numbering
  int packs_begin, packs_length;  // the classes that were cut out

  __device__ __forceinline__ bool has(int i) const { return first + i * step < end; }
  __device__ __forceinline__ int count() const { return 1 + has(1) + has(2) + has(3); }

  // A class that does not exist repeats the first.
  __device__ __forceinline__ int operator[](int i) const {
    const int number = has(i) ? first + i * step : first;
    return number < packs_begin ? number : number + packs_length;
  }
};

// One thread's share of a part of a row. Uniform means that q is the same for every class.
template <class T, bool Uniform>
class RowPart {
  using S = Acc<T>;
  static constexpr int N = kPack<T>;
  using LogitLoad = UnalignedLoad<Packed<T, N>::kWords>;
  using WideLoad = UnalignedLoad<Packed<S, N>::kWords>;  // for N values of T or of S

 public:
  const int64_t first_class;

  __device__ __forceinline__ RowPart(const Rows<S>& rows, const LongRowsPlan& plan,
                                     const RowOffsets& offsets, int64_t part)
      : first_class(part * plan.part_classes),
        rows_(rows),
        team_(plan.team),
        length_(min<int64_t>(plan.part_classes, rows.classes - first_class)),
        x_(static_cast<const T*>(rows.map.in[In::kLogits].data) + offsets.logits +
           first_class * rows.logit_stride),
        label_offset_(offsets.label + first_class * rows.label_stride) {}

  // Calls body(classes, x, q) until this thread's classes are done. For a class index, q lacks the
  // confidence on the label's class.
  //
  // A pack starts where `row_offset` plus the class is a multiple of N, so that rows of an odd
  // length still move 128 bits at a time.
  template <class Body>
  __device__ __forceinline__ void for_each(bool use_packs, int64_t row_offset,
                                           const Body& body) const {
    const int packs_begin = min(int(-row_offset & (N - 1)), length_);
    const int packs = use_packs ? (length_ - packs_begin) / N : 0;

    // A uniform q takes no loads or registers of its own, which leaves room for a second pack.
    constexpr int kInFlight = Uniform ? 2 : 1;
#pragma unroll 1
    for (int first_pack = team_.member(); first_pack < packs;
         first_pack += kInFlight * team_.size()) {
      LogitLoad x[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        const int pack = first_pack + k * team_.size();
        const int first = packs_begin + pack * N;
        if (pack < packs) x[k].template start<N>(x_ + first, may_overread(first));
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        const int pack = first_pack + k * team_.size();
        if (pack >= packs) continue;
        const ClassPack<N> classes{packs_begin + pack * N};
        const Pack<S, N> q = q_of(classes);
        body(classes, x[k].template finish<N, T>(), q);
      }
    }

    UnpackedClasses unpacked{.first = team_.member(),
                             .step = team_.size(),
                             .end = length_ - packs * N,
                             .packs_begin = packs_begin,
                             .packs_length = packs * N};
#pragma unroll 1
    for (; unpacked.has(0); unpacked.first += unpacked.kSize * unpacked.step) {
      const auto x = gather(x_, rows_.logit_stride, unpacked);
      const auto q = q_of(unpacked);
      body(unpacked, cast_pack<S>(x), q);
    }
  }

  // These two load from an array with one value for each class: the prior or the weights.
  __device__ __forceinline__ Pack<S, N> per_class(const S* values, ClassPack<N> classes) const {
    return load_unaligned(values + first_class, classes);
  }

  __device__ __forceinline__ auto per_class(const S* values, const UnpackedClasses& classes) const {
    return gather(values + first_class, /*stride=*/1, classes);
  }

 private:
  // Whether the part goes on for a pack on both sides of the pack that starts at this class.
  __device__ __forceinline__ bool may_overread(int first) const {
    return first >= N && first + 2 * N <= length_;
  }

  template <class U>
  __device__ __forceinline__ Pack<S, N> load_unaligned(const U* from, ClassPack<N> classes) const {
    WideLoad values;
    values.template start<N>(from + classes.first, may_overread(classes.first));
    return values.template finish<N, U>();
  }

  // Classes that do not exist get the first value, so that they cannot raise a maximum. That is
  // done in a second loop, so that no load waits for the first.
  template <class U>
  static __device__ __forceinline__ auto gather(const U* from, int64_t stride,
                                                const UnpackedClasses& classes) {
    Pack<U, UnpackedClasses::kSize> values;
#pragma unroll
    for (int i = 0; i < classes.kSize; ++i) {
      if (i == 0 || classes.has(i)) values.v[i] = load(from + classes[i] * stride);
    }
#pragma unroll
    for (int i = 1; i < classes.kSize; ++i) {
      values.v[i] = classes.has(i) ? values.v[i] : values.v[0];
    }
    return values;
  }

  template <class Classes>
  __device__ __forceinline__ Pack<S, Classes::kSize> q_of(const Classes& classes) const {
    constexpr int kSize = Classes::kSize;
    const math::SoftTarget<S>& target = rows_.target;
    Pack<S, kSize> q = splat<kSize>(target.smoothing);
    if constexpr (!Uniform) {
      if (target.prior) {
        const Pack<S, kSize> prior = per_class(target.prior, classes);
#pragma unroll
        for (int i = 0; i < kSize; ++i) q.v[i] *= prior.v[i];
      }
      if (rows_.soft) {
        const Pack<S, kSize> y = soft_labels(classes);
#pragma unroll
        for (int i = 0; i < kSize; ++i) {
          q.v[i] = math::multiply_add(target.confidence, y.v[i], q.v[i]);
        }
      }
    }
    return q;
  }

  // Labels of type T or S have a fast path, unless a pack of them is strided.
  template <class Classes>
  __device__ __forceinline__ Pack<S, Classes::kSize> soft_labels(const Classes& classes) const {
    const Operand& label = rows_.map.in[In::kLabel];
    const int64_t stride = rows_.label_stride;
    const auto load_as = [&](auto type) {
      using U = typename decltype(type)::type;
      const U* from = static_cast<const U*>(label.data) + label_offset_;
      if constexpr (Classes::kIsPack) {
        return load_unaligned(from, classes);
      } else {
        return cast_pack<S>(gather(from, stride, classes));
      }
    };
    if (!Classes::kIsPack || stride == 1) {
      if (label.dtype == Types::of<T>) return load_as(Type<T>{});
      if (label.dtype == Types::of<S>) return load_as(Type<S>{});
    }
    return fill_slowly<S, Classes::kSize>(Classes::kSize, [&](int i) {
      return load_scalar<S>(label.data, label.dtype, label_offset_ + classes[i] * stride);
    });
  }

  const Rows<S>& rows_;
  const Team team_;
  const int length_;  // of the part, in classes
  const T* const x_;  // the part's first logit
  const int64_t label_offset_;
};

}  // namespace tpo::cuda
