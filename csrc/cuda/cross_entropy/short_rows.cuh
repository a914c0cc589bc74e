// How the cross entropy kernels walk rows of a few classes, with class indices for labels.
//
// A block copies a tile of rows to shared memory in whole sectors. From there one thread, or a
// small team, reads a whole row, with no scattered access to global memory. The tile keeps the
// order that the logits have in memory. That is row-major for (N, C), and planar for (N, C, H, W),
// where each class has a plane of consecutive rows.
#pragma once

#include <optional>

#include "cuda/common/stage.cuh"
#include "cuda/cross_entropy/cross_entropy_rows.cuh"

namespace tpo::cuda {

// Small enough that registers, and not this, limit the blocks on an H100's multiprocessor.
constexpr int kRowTileBytes = 25 << 10;

struct ShortRowsPlan {
  bool planar;
  Team team;  // the threads that share a row
  int tile_rows;
  int plane_bits;  // if planar, tile_rows is 1 << plane_bits
  int tile_row_stride, tile_class_stride;
  Divider tiles_along_dim0;  // a tile's rows are consecutive in dimension 0 of the Map
  int64_t blocks;

  // Both return nothing if the rows do not suit this walk.
  static std::optional<ShortRowsPlan> for_forward(const CrossEntropyRows& job, int item_size) {
    if (!suits(job, item_size)) return std::nullopt;
    return ShortRowsPlan(job, item_size);
  }

  // The gradient leaves through the same tile, so it must be laid out like the logits.
  static std::optional<ShortRowsPlan> for_backward(const CrossEntropyRows& job, int item_size) {
    if (job.map.out[0].stride[0] != row_stride(job)) return std::nullopt;
    if (!is_planar(job) && job.out_stride != 1) return std::nullopt;
    return for_forward(job, item_size);
  }

  struct Tile {
    RowOffsets first_row;
    int rows;
  };

  template <class S>
  __device__ __forceinline__ Tile this_tile(const Rows<S>& rows) const {
    const auto [outer, tile_number] = tiles_along_dim0.narrow(blockIdx.x);
    const int64_t first = int64_t(tile_number) * tile_rows;
    return {rows.advanced(rows.offsets_of(outer, /*first_dim=*/1), /*dim=*/0, first),
            int(min<int64_t>(tile_rows, rows.map.size[0] - first))};
  }

  // The contiguous stretches of global memory that make up a tile.
  __device__ __forceinline__ Runs runs(const Tile& tile, int classes, int64_t class_stride) const {
    return planar ? Runs{classes, tile.rows, class_stride, plane_bits}
                  : Runs::one(tile.rows * classes);
  }

  // Copies the tile's logits to shared memory. Every thread of the block calls it.
  template <class T>
  __device__ __forceinline__ void load_logits(T* to, const Rows<Acc<T>>& rows,
                                              const Tile& tile) const {
    const T* logits = static_cast<const T*>(rows.map.in[In::kLogits].data) + tile.first_row.logits;
    start_loading(to, logits, runs(tile, rows.classes, rows.logit_stride));
    finish_loading();
  }

  // Calls body(class, logit) for each of this thread's classes in a row of the tile.
  template <class T, class Body>
  __device__ __forceinline__ void for_each_class(T* row, int classes, const Body& body) const {
    const int step = team.size();
    const int step_bytes = step * tile_class_stride * sizeof(T);
    int c = team.member();
    int remaining = (classes - c + step - 1) >> (team.high - team.low);  // divided by `step`
    char* address = reinterpret_cast<char*>(row + c * tile_class_stride);
    const auto visit = [&](int count) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        body(c, *reinterpret_cast<T*>(address));
        c += step;
        address += step_bytes;
      }
    };
    // The remainder is unrolled too, because it is often the whole row.
#pragma unroll 1
    for (; remaining >= 8; remaining -= 8) visit(8);
    if (remaining & 4) visit(4);
    if (remaining & 2) visit(2);
    if (remaining & 1) visit(1);
  }

 private:
  static int64_t row_stride(const CrossEntropyRows& job) {
    return job.map.in[In::kLogits].stride[0];
  }

  static bool is_planar(const CrossEntropyRows& job) { return row_stride(job) == 1; }

  static bool suits(const CrossEntropyRows& job, int item_size) {
    constexpr int kSectorBytes = 32;
    const int64_t row_bytes = job.classes * item_size;
    const bool fills_a_warp = row_bytes <= kRowTileBytes / kWarp && job.map.size[0] >= kWarp;
    if (job.soft || !fills_a_warp) return false;
    if (is_planar(job)) return true;
    const bool row_major = job.logit_stride == 1 && row_stride(job) == job.classes;
    // Rows of whole sectors would conflict in a few banks, and are read well without any copy.
    return row_major && row_bytes % kSectorBytes != 0;
  }

  static int64_t max_tile_rows(const CrossEntropyRows& job, int item_size) {
    const int64_t fit_shared_memory = kRowTileBytes / (job.classes * item_size);
    // Few rows make small tiles, to spread over the GPU.
    const int64_t spread_over_gpu = max<int64_t>(job.map.numel / (kWantedBlocks / 2), kThreads);
    // Rounded down to a power of 2, this still covers dimension 0.
    const int64_t cover_dim0 = 2 * job.map.size[0] - 1;
    const int64_t pack_per_thread = kThreads * sizeof(uint4) / item_size;  // the limit of Runs
    return min(min(fit_shared_memory, spread_over_gpu), min(cover_dim0, pack_per_thread));
  }

  ShortRowsPlan(const CrossEntropyRows& job, int item_size) : planar(is_planar(job)) {
    const int64_t max_rows = max_tile_rows(job, item_size);
    plane_bits = bits_for(max_rows + 1) - 1;  // log2, rounded down
    // Threads share a row only if the tile has fewer rows than the block has threads.
    const int team_bits = max(kThreadBits - plane_bits, 0);
    // In both layouts, neighbouring threads read neighbouring elements of the tile.
    if (planar) {
      team = {kThreadBits - team_bits, kThreadBits};
      tile_rows = 1 << plane_bits;
      tile_row_stride = 1;
      tile_class_stride = tile_rows;
    } else {
      team = {0, team_bits};
      tile_rows = max_rows - max_rows % team.per_block();
      tile_row_stride = job.classes;
      tile_class_stride = 1;
    }
    tiles_along_dim0 = Divider(ceil_div(job.map.size[0], tile_rows));
    blocks = job.map.numel / job.map.size[0] * tiles_along_dim0.size;
  }
};

}  // namespace tpo::cuda
