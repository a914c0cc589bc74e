// The host side of the map and sum loops: which path each operand takes, and the shape of the grid.
#include "cuda/map/sum.cuh"

namespace tpo::cuda {

Walk::Walk(const Map& map, int inputs, int label) : rank(max(map.rank, 3)), numel(map.numel) {
  for (int d = 0; d < rank; ++d) size[d] = Divider(d < map.rank ? map.size[d] : 1);
  for (int k = 0; k < inputs; ++k) {
    const Operand& operand = map.in[k];
    bool dense = true, uniform = true;
    for (int64_t d = 0, below = 1; d < map.rank; below *= map.size[d++]) {
      dense &= operand.stride[d] == below;
      uniform &= operand.stride[d] == 0;
    }
    uniform |= !operand.data;
    in[k] = {operand, uniform ? Layout::Uniform : dense ? Layout::Dense : Layout::Strided};
    for (int d = map.rank; d < rank; ++d) in[k].stride[d] = 0;
    has_strided |= in[k].layout == Layout::Strided;
    const bool is_byte_label = k == label && operand.dtype == DType::U8;
    has_other_dtype |= !uniform && !is_byte_label && operand.dtype != map.dtype;
  }
  for (int k = 0; k < kMaxOutputs; ++k) {
    out[k] = {};
    if (k == map.summed || !map.out[k].data) continue;
    out[k] = {map.out[k].data, map.out[k].dtype};
    has_other_dtype |= out[k].dtype != map.dtype;
  }
}

SumPlan::SumPlan(const Map& map, int pack, Context& context, Map& next)
    : summed(map.summed), scale(map.scale) {
  const Operand& out = map.out[map.summed];
  packs_kept = out.stride[0] != 0;
  target = out.data;
  target_dtype = out.dtype;
  lane_stride = out.stride[0];

  // Short rows, as in a channels-last image, are joined until they fill whole packs. Each joined
  // row then holds several partial sums for every column.
  const bool joins = map.rank == 2 && packs_kept && map.size[0] <= kWarp &&
                     map.size[0] % pack != 0 && map.size[1] % pack == 0 && map.size[1] >= 4096;
  const int64_t joined = joins ? pack : 1;
  width = map.size[0] * joined;

  for (const bool kept : {true, false}) {
    for (int64_t d = 0, below = 1; d < map.rank; ++d) {
      const int64_t size = d == 0 ? width : d == 1 ? map.size[1] / joined : map.size[d];
      if ((out.stride[d] != 0) == kept) {
        const int64_t unit = d == 0 ? pack : 1, units = ceil_div(size, unit);
        dims[rank++] = {Divider(units), below * unit, out.stride[d] * unit};
        (kept ? lines : line_length) *= units;
      }
      below *= size;
    }
    if (kept) kept_rank = rank;
  }

  // Neighbouring threads take neighbouring packs, whichever side dimension 0 is on.
  if (packs_kept) {
    const int bits =
        min(bits_for(ceil_div(line_length, 4)), kThreadBits - bits_for(min<int64_t>(lines, kWarp)));
    team = {kThreadBits - bits, kThreadBits};
  } else {
    const bool warps_suffice = lines >= kWantedBlocks * (kThreads / kWarp);
    team = {0, bits_for(min<int64_t>(line_length, warps_suffice ? kWarp : kThreads))};
  }
  line_blocks = Divider(ceil_div(lines, team.per_block()));
  const int64_t wanted_parts = ceil_div(kWantedBlocks, line_blocks.size);
  const int64_t terms = ceil_div(line_length, team.size() * wanted_parts);
  part_length = team.size() * min<int64_t>(max<int64_t>(terms, 4), 32);
  const int64_t parts = ceil_div(line_length, part_length);
  blocks = line_blocks.size * parts;

  next.rank = 0;
  if (parts * joined == 1) return;

  // The partial sums are dense: the kept dimensions, then the parts.
  next.numel = 1;
  next.dtype = map.dtype == DType::F64 ? DType::F64 : DType::F32;
  next.summed = 0;
  next.scale = map.scale;
  next.out[0] = out;
  next.out[1].data = nullptr;
  for (int d = 0; d <= map.rank; ++d) {
    const bool is_parts = d == map.rank;
    if (!is_parts && out.stride[d] == 0) continue;
    if (is_parts) {
      part_stride = next.numel * joined;
    } else {
      dims[next.rank].target_stride = next.numel * (d == 0 ? pack : 1);
    }
    next.size[next.rank] = is_parts ? parts * joined : map.size[d];
    next.in[0].stride[next.rank] = next.numel;
    next.out[0].stride[next.rank] = is_parts ? 0 : out.stride[d];
    next.numel *= next.size[next.rank++];
  }
  target = context.scratch(next.numel * (next.dtype == DType::F64 ? 8 : 4));
  target_dtype = next.dtype;
  lane_stride = 1;
  scale = 1;
  next.in[0].data = target;
  next.in[0].dtype = next.dtype;
}

}  // namespace tpo::cuda
