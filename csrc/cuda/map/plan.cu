// The host side of the map and sum loops: which path each operand takes, and the shape of the grid.
// walk.cuh and sum.cuh define the terms.
#include "cuda/map/sum.cuh"

namespace tpo::cuda {
namespace {

// Fewer packs are not worth a thread, and more would cost a float32 sum its accuracy.
constexpr int64_t kMinPacksPerThread = 4;
constexpr int64_t kMaxPacksPerThread = 32;

Layout find_layout(const Map& map, const Operand& input) {
  if (!input.data) return Layout::Uniform;
  bool dense = true;
  bool uniform = true;
  int64_t dense_stride = 1;
  for (int d = 0; d < map.rank; ++d) {
    dense &= input.stride[d] == dense_stride;
    uniform &= input.stride[d] == 0;
    dense_stride *= map.size[d];
  }
  if (uniform) return Layout::Uniform;
  return dense ? Layout::Dense : Layout::Strided;
}

// When many short rows are summed to one, as in a channels-last image, `pack` of them are joined so
// that they fill whole packs. A joined row then holds that many partial sums for every column,
// which the second pass adds up. Returns how many rows to join, which is 1 in every other case.
int64_t rows_to_join(const Map& map, bool keeps_columns, int pack) {
  constexpr int64_t kMinRows = 4096;
  if (map.rank != 2 || !keeps_columns) return 1;
  const int64_t columns = map.size[0];
  const int64_t rows = map.size[1];
  const bool wastes_packs = columns <= kWarp && columns % pack != 0;
  const bool can_join = rows % pack == 0 && rows >= kMinRows;
  return wastes_packs && can_join ? pack : 1;
}

}  // namespace

Walk::Walk(const Map& map, int inputs, int label_input) : rank(max(map.rank, 3)), numel(map.numel) {
  for (int d = 0; d < rank; ++d) size[d] = Divider(d < map.rank ? map.size[d] : 1);
  for (int k = 0; k < inputs; ++k) {
    const Operand& input = map.in[k];
    const Layout layout = find_layout(map, input);
    in[k] = {input, layout};
    for (int d = map.rank; d < rank; ++d) in[k].stride[d] = 0;
    has_strided_input |= layout == Layout::Strided;
    const bool is_byte_label = k == label_input && input.dtype == DType::U8;
    has_other_dtype |= layout != Layout::Uniform && !is_byte_label && input.dtype != map.dtype;
  }
  for (int k = 0; k < kMaxOutputs; ++k) {
    out[k] = {};
    if (k == map.summed_output || !map.out[k].data) continue;
    out[k] = {.data = map.out[k].data, .dtype = map.out[k].dtype};
    has_other_dtype |= out[k].dtype != map.dtype;
  }
}

SumPlan::SumPlan(const Map& map, int pack, Context& context, std::optional<Map>& second_pass)
    : summed_output(map.summed_output), scale(map.scale) {
  const Operand& out = map.out[summed_output];
  keeps_columns = out.stride[0] != 0;
  target = out.data;
  target_dtype = out.dtype;
  column_stride = out.stride[0];

  const int64_t joined_rows = rows_to_join(map, keeps_columns, pack);
  row_length = map.size[0] * joined_rows;
  list_dims(map, pack, joined_rows);
  choose_team();
  const int64_t parts = cut_into_parts();
  if (parts > 1 || joined_rows > 1) {
    second_pass = plan_second_pass(map, pack, parts, joined_rows, context);
  }
}

// Fills `dims`, and counts the groups and their packs.
void SumPlan::list_dims(const Map& map, int pack, int64_t joined_rows) {
  const Operand& out = map.out[summed_output];
  // Appends the kept dimensions or the summed ones, and returns the product of their sizes.
  const auto append_dims = [&](bool kept) {
    int64_t product = 1;
    int64_t position_stride = 1;
    for (int d = 0; d < map.rank; ++d) {
      int64_t size = map.size[d];
      if (d == 0) size = row_length;
      if (d == 1) size /= joined_rows;
      const bool is_kept = out.stride[d] != 0;
      if (is_kept == kept) {
        const int64_t unit = d == 0 ? pack : 1;
        const int64_t units = ceil_div(size, unit);
        dims[rank++] = {.size = Divider(units),
                        .position_stride = position_stride * unit,
                        .target_stride = out.stride[d] * unit};
        product *= units;
      }
      position_stride *= size;
    }
    return product;
  };
  groups = append_dims(/*kept=*/true);
  kept_rank = rank;
  packs_per_group = append_dims(/*kept=*/false);
}

// Neighbouring threads must take neighbouring packs, so that their loads coalesce.
void SumPlan::choose_team() {
  if (keeps_columns) {
    // Neighbouring packs are in different groups. So the low bits of a thread's index pick among up
    // to a warp's worth of groups, and a team takes the high bits.
    const int group_bits = bits_for(min<int64_t>(groups, kWarp));
    const int wanted_bits = bits_for(ceil_div(packs_per_group, kMinPacksPerThread));
    const int team_bits = min(wanted_bits, kThreadBits - group_bits);
    team = {.low = kThreadBits - team_bits, .high = kThreadBits};
  } else {
    // Neighbouring packs are in one group, so a team is neighbouring threads. It is at most a warp
    // if that already fills the GPU.
    const bool warps_suffice = groups >= kWantedBlocks * (kThreads / kWarp);
    const int max_team_size = warps_suffice ? kWarp : kThreads;
    team = {.low = 0, .high = bits_for(min<int64_t>(packs_per_group, max_team_size))};
  }
}

// Cuts the groups into enough parts to fill the GPU, and sizes the grid. Returns how many parts a
// group has.
int64_t SumPlan::cut_into_parts() {
  blocks_per_part = Divider(ceil_div(groups, team.per_block()));
  const int64_t wanted_parts = ceil_div(kWantedBlocks, blocks_per_part.size);
  const int64_t wanted_packs = ceil_div(packs_per_group, team.size() * wanted_parts);
  const int64_t packs_per_thread = min(max(wanted_packs, kMinPacksPerThread), kMaxPacksPerThread);
  packs_per_part = team.size() * packs_per_thread;
  const int64_t parts = ceil_div(packs_per_group, packs_per_part);
  blocks = blocks_per_part.size * parts;
  return parts;
}

// Sends this pass's sums to scratch memory, and returns the Map that sums them into the output.
// They lie there densely: first the kept dimensions, and then one dimension of partial sums.
Map SumPlan::plan_second_pass(const Map& map, int pack, int64_t parts, int64_t joined_rows,
                              Context& context) {
  const Operand& out = map.out[summed_output];
  Map next{};
  next.numel = 1;
  next.dtype = map.dtype == DType::F64 ? DType::F64 : DType::F32;
  next.out[0] = out;
  next.summed_output = 0;
  next.scale = map.scale;
  const auto append_dim = [&](int64_t size, int64_t out_stride) {
    next.size[next.rank] = size;
    next.in[0].stride[next.rank] = next.numel;
    next.out[0].stride[next.rank] = out_stride;
    next.numel *= size;
    ++next.rank;
  };
  for (int d = 0; d < map.rank; ++d) {
    if (out.stride[d] == 0) continue;
    dims[next.rank].target_stride = next.numel * (d == 0 ? pack : 1);
    append_dim(map.size[d], out.stride[d]);
  }
  part_stride = next.numel * joined_rows;
  append_dim(parts * joined_rows, /*out_stride=*/0);

  const size_t element_bytes = next.dtype == DType::F64 ? sizeof(double) : sizeof(float);
  target = context.scratch(next.numel * element_bytes);
  target_dtype = next.dtype;
  column_stride = 1;
  scale = 1;
  next.in[0].data = target;
  next.in[0].dtype = next.dtype;
  return next;
}

}  // namespace tpo::cuda
