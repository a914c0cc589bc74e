// The cross entropy walk for class indices over a few classes. A block copies a tile of rows to
// shared memory, where one thread, or a few, can read a whole row without scattered access.
#pragma once

#include <optional>

#include "cuda/common/stage.cuh"
#include "cuda/cross_entropy/cross_entropy_rows.cuh"

namespace tpo::cuda {

// Small enough that registers, and not this, limit the blocks on an H100's multiprocessor.
constexpr int kRowTileBytes = 25 << 10;

struct ShortRows {
  bool in_planes;  // as in (N, C, H, W): the tile holds a run for each class, not for each row
  Team team;
  int tile_rows;
  int pitch_bits;  // in planes, tile_rows is this power of 2
  int row_step, class_step;
  Divider tiles_per_line;  // a line is dimension 0 of the Map
  int64_t blocks;

  // With `writes_logits`, out[0] must be laid out like the logits.
  static std::optional<ShortRows> plan(const CrossEntropyRows& job, int item, bool writes_logits) {
    const Map& map = job.map;
    const int64_t row_stride = map.in[In::kLogits].stride[0], row_bytes = job.classes * item;
    const bool in_planes = row_stride == 1;
    const bool in_rows = job.logit_stride == 1 && row_stride == job.classes;
    const bool same_out = map.out[0].stride[0] == row_stride && (in_planes || job.out_stride == 1);
    if (job.soft || !(in_planes || in_rows) || (writes_logits && !same_out)) return {};
    if (row_bytes > kRowTileBytes / kWarp || map.size[0] < kWarp) return {};
    // Such rows would meet in a few banks, and their sectors are whole without any copy.
    if (!in_planes && row_bytes % 32 == 0) return {};

    ShortRows plan{in_planes};
    // Few rows make small tiles, to spread over the GPU.
    const int64_t spread = max<int64_t>(map.numel / (kWantedBlocks / 2), kThreads);
    const int64_t most = min(min(kRowTileBytes / row_bytes, spread),
                             min<int64_t>(2 * map.size[0] - 1, kThreads * 16 / item));
    plan.pitch_bits = bits_for(most + 1) - 1;
    const int team_bits = max(kThreadBits - plan.pitch_bits, 0);
    plan.team = in_planes ? Team{kThreadBits - team_bits, kThreadBits} : Team{0, team_bits};
    plan.tile_rows = in_planes ? 1 << plan.pitch_bits : most - most % plan.team.per_block();
    plan.row_step = in_planes ? 1 : job.classes;
    plan.class_step = in_planes ? plan.tile_rows : 1;
    plan.tiles_per_line = Divider(ceil_div(map.size[0], plan.tile_rows));
    plan.blocks = map.numel / map.size[0] * plan.tiles_per_line.size;
    return plan;
  }

  struct Tile {
    RowOffsets first;
    int rows;
  };

  template <class S>
  __device__ __forceinline__ Tile tile(const Rows<S>& rows) const {
    const auto [line, number] = tiles_per_line.narrow(blockIdx.x);
    const int64_t first = int64_t(number) * tile_rows;
    return {rows.moved(rows.locate(line, 1), 0, first),
            int(min<int64_t>(tile_rows, rows.map.size[0] - first))};
  }

  __device__ __forceinline__ Runs runs(const Tile& tile, int classes, int64_t class_stride) const {
    return in_planes ? Runs{classes, tile.rows, class_stride, pitch_bits}
                     : Runs::one(tile.rows * classes);
  }

  // Calls body(class, logit) for each of this thread's classes in a row of the tile.
  template <class T, class Body>
  __device__ __forceinline__ void for_each_class(T* row, int classes, const Body& body) const {
    const int step = team.size(), bytes = step * class_step * sizeof(T);
    int c = team.member(), left = (classes - c + step - 1) >> (team.high - team.low);
    char* at = reinterpret_cast<char*>(row + c * class_step);
    const auto next = [&] {
      body(c, *reinterpret_cast<T*>(at));
      c += step, at += bytes;
    };
#pragma unroll 1
    for (; left >= 8; left -= 8) {
#pragma unroll
      for (int i = 0; i < 8; ++i) next();
    }
    if (left & 4) next(), next(), next(), next();
    if (left & 2) next(), next();
    if (left & 1) next();
  }
};

}  // namespace tpo::cuda
