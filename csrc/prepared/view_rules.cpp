// The instructions that work on sizes, or that give elements another shape or place.
#include <algorithm>

#include "prepared/planner.h"

namespace tpo::prepared {
namespace {

// (x, dim)
Value size(Planner&, const List& args) {
  const View& x = args.at(0).as<View>();
  return {x.sizes[x.dim(args.at(1).integer())]};
}

// (size, taps, stride), as in runtime/padding.py
Value same_padding(Planner&, const List& args) {
  const int64_t size = args.at(0).integer(), stride = args.at(2).integer();
  require(size > 0 && stride > 0);
  const int64_t total = max(args.at(1).integer() - 1 - (size - 1) % stride, int64_t{0});
  return {List{{total / 2}, {total - total / 2}}};
}

View reshaped(Planner& planner, View x, Sizes shape) {
  int64_t known = 1;
  for (const int64_t size : shape) {
    require(size == -1 || (size > 0 && size <= x.numel() / known));
    known *= std::abs(size);
  }
  const int64_t open = std::ranges::count(shape, -1);
  require(open <= 1 && (open ? x.numel() % known == 0 : x.numel() == known));
  std::ranges::replace(shape, -1, x.numel() / known);
  if (x.take_shape(shape)) return x;

  // A map gets its channels last, as the next convolution wants, if that takes only one copy.
  if (shape.size() == 4) {
    const int64_t channels = shape[1], row = shape[3] * channels;
    View map{{}, shape, {shape[2] * row, 1, row, channels}};
    if (map.take_shape(x.sizes)) {
      const View result = planner.allocate(shape, kChannelsLast);
      map.address = result.address;
      planner.copy(x, map);
      return result;
    }
  }
  x = planner.dense(x, rows_first(x.rank()));
  require(x.take_shape(shape));
  return x;
}

// (x, shape)
Value reshape(Planner& planner, const List& args) {
  return {reshaped(planner, planner.tensor(args.at(0)), args.at(1).integers())};
}

// (x, first, last)
Value flatten(Planner& planner, const List& args) {
  const View& x = planner.tensor(args.at(0));
  const int64_t first = x.dim(args.at(1).integer()), last = x.dim(args.at(2).integer());
  require(first <= last);
  Sizes shape = x.sizes;
  shape.erase(shape.begin() + first, shape.begin() + last);
  shape[first] = -1;
  return {reshaped(planner, x, shape)};
}

// (x, dims)
Value permute(Planner& planner, const List& args) {
  return {planner.tensor(args.at(0)).permuted(args.at(1).integers())};
}

// (x, dim)
Value squeeze(Planner& planner, const List& args) {
  const View& x = planner.tensor(args.at(0));
  const int64_t dim = x.dim(args.at(1).integer());
  return {x.sizes[dim] == 1 ? x.without(dim) : x};
}

// (x, dim)
Value unsqueeze(Planner& planner, const List& args) {
  const View& x = planner.tensor(args.at(0));
  return {x.with_new(x.with_new(0).dim(args.at(1).integer()))};
}

// (x, shape)
Value expand(Planner& planner, const List& args) {
  const View& x = planner.tensor(args.at(0));
  Sizes shape = args.at(1).integers();
  for (int64_t from_end = -int64_t(shape.size()); from_end < 0; ++from_end) {
    int64_t& size = shape.end()[from_end];
    if (size == -1) size = x.sizes[x.dim(from_end)];
    require(size > 0 && size < kMostSize);
  }
  return {x.broadcast_to(shape)};
}

// (x, an index for each of its first dimensions). That is a number, or a slice as (start, stop).
Value index(Planner& planner, const List& args) {
  const List& indices = args.at(1).as<List>();
  if (args.at(0).is<List>()) return args.at(0).as<List>().at(indices.at(0).integer());
  View x = planner.tensor(args.at(0));
  int64_t dim = 0;
  for (const Value& each : indices) {
    const int64_t size = x.sizes[x.dim(dim)];
    const auto from_front = [&](const Value& given) {
      return given.integer() < 0 ? given.integer() + size : given.integer();
    };
    if (each.is<int64_t>()) {
      x = x.narrowed(dim, from_front(each), 1).without(dim);
      continue;
    }
    const auto bound = [&](int position, int64_t otherwise) {
      const Value& given = each.as<List>().at(position);
      return given.is_none() ? otherwise : std::clamp(from_front(given), int64_t{0}, size);
    };
    x = x.narrowed(dim++, bound(0, 0), bound(1, size) - bound(0, 0));
  }
  return {x};
}

// (x, sizes, dim)
Value split(Planner& planner, const List& args) {
  const View& x = planner.tensor(args.at(0));
  const int64_t dim = x.dim(args.at(2).integer());
  List parts;
  int64_t start = 0;
  for (const Value& length : args.at(1).as<List>()) {
    parts.push_back({x.narrowed(dim, start, length.integer())});
    start += length.integer();
  }
  require(start == x.sizes[dim]);
  return {parts};
}

// (x, count, dim), for equal parts.
Value chunk(Planner& planner, const List& args) {
  const int64_t whole = size(planner, {args.at(0), args.at(2)}).integer();
  const int64_t count = args.at(1).integer();
  require(count > 0 && count <= whole);
  return split(planner, {args.at(0), {List(count, {whole / count})}, args.at(2)});
}

// (tensors, dim)
Value join(Planner& planner, const List& args) {
  const List& parts = args.at(0).as<List>();
  const View& first = planner.tensor(parts.at(0));
  const int64_t dim = first.dim(args.at(1).integer());
  Sizes shape = first.sizes, order = rows_first(first.rank());
  shape[dim] = 0;
  for (const Value& each : parts) {
    const View& part = planner.tensor(each);
    require(part.rank() == first.rank());
    shape[dim] += part.sizes[dim];
    if (part.rank() == 4 && (part.strides[1] == 1 || part.sizes[1] == 1)) order = kChannelsLast;
  }
  const View out = planner.allocate(shape, order);
  int64_t start = 0;
  for (const Value& each : parts) {
    const View place = out.narrowed(dim, start, each.as<View>().sizes[dim]);
    require(place.sizes == each.as<View>().sizes);
    planner.copy(each.as<View>(), place);
    start += place.sizes[dim];
  }
  return {out};
}

// (x, amounts as F.pad takes them, mode, value)
Value pad(Planner& planner, const List& args) {
  enum Mode { kConstant, kReflect, kReplicate };
  const View& x = planner.tensor(args.at(0));
  const Sizes amounts = args.at(1).integers();
  const int64_t mode = args.at(2).integer();
  require(mode >= kConstant && mode <= kReplicate && amounts.size() % 2 == 0);
  Sizes shape = x.sizes;
  for (size_t i = 0; i < amounts.size(); ++i) {
    require(amounts[i] >= 0 && amounts[i] < kMostSize);
    shape[x.dim(-1 - int64_t(i / 2))] += amounts[i];
  }
  const View out = planner.allocate(shape, x.order());

  // The part of `out` that lies within `x` along the dimensions of amounts[first] and later.
  const auto inner_part = [&](size_t first) {
    View part = out;
    for (size_t i = first; i < amounts.size(); i += 2) {
      const int64_t dim = x.rank() - 1 - i / 2;
      part = part.narrowed(dim, amounts[i], x.sizes[dim]);
    }
    return part;
  };
  planner.copy(x, inner_part(0));
  for (size_t i = 0; i < amounts.size(); ++i) {
    if (amounts[i] == 0) continue;
    const int64_t dim = x.rank() - 1 - i / 2, before = amounts[i / 2 * 2];
    const int64_t edge = i % 2 ? before + x.sizes[dim] - 1 : before, outwards = i % 2 ? 1 : -1;
    const View part = inner_part(i / 2 * 2 + 2);
    const auto slice = [&](int64_t distance) {
      return part.narrowed(dim, edge + outwards * distance, 1);
    };
    if (mode == kReflect) {
      require(amounts[i] < x.sizes[dim]);
      for (int64_t k = 1; k <= amounts[i]; ++k) planner.copy(slice(-k), slice(k));
      continue;
    }
    const View margin = part.narrowed(dim, i % 2 ? edge + 1 : 0, amounts[i]);
    const View source = mode == kConstant ? planner.tensor(args.at(3)) : slice(0);
    planner.copy(source.broadcast_to(margin.sizes), margin);
  }
  return {out};
}

// (y, x). It gives y, and declines if runtime/normalization.py would double the map x.
Value if_many_pixels(Planner& planner, const List& args) {
  const View& x = planner.tensor(args.at(1));
  require(x.rank() == 4 && x.sizes[2] * x.sizes[3] > 1);
  return {planner.tensor(args.at(0))};
}

// (x, side), as in runtime/fused.py
Value channels_to_pixels(Planner& planner, const List& args) {
  const View x = planner.tensor(args.at(0)).permuted(kChannelsLast);
  const int64_t side = args.at(1).integer();
  const int64_t images = x.sizes[0], height = x.sizes[1], width = x.sizes[2];
  const View squares = reshaped(planner, x, {images, height, width, side, side, -1});
  const View pixels = planner.dense(squares.permuted({0, 1, 3, 2, 4, 5}), rows_first(6));
  const View map = reshaped(planner, pixels, {images, height * side * width * side, -1});
  return {reshaped(planner, map, {images, height * side, width * side, -1}).permuted({0, 3, 1, 2})};
}

// (x)
Value contiguous(Planner& planner, const List& args) {
  const View& x = args.at(0).as<View>();
  if (x.is_dense_in(rows_first(x.rank()))) return {x};
  return {planner.dense(planner.tensor(args.at(0)), rows_first(x.rank()))};
}

// (x)
Value channels_last(Planner& planner, const List& args) {
  return {planner.dense(planner.tensor(args.at(0)), kChannelsLast)};
}

// (x)
Value same(Planner& planner, const List& args) {
  return {planner.tensor(args.at(0))};
}

}  // namespace

Rules view_rules() {
  return {
      {"size", size},
      {"size_arithmetic", [](Planner&, const List& args) { return Value{size_arithmetic(args)}; }},
      {"same_padding", same_padding},
      {"reshape", reshape},
      {"flatten", flatten},
      {"permute", permute},
      {"squeeze", squeeze},
      {"unsqueeze", unsqueeze},
      {"expand", expand},
      {"index", index},
      {"split", split},
      {"chunk", chunk},
      {"join", join},
      {"pad", pad},
      {"if_many_pixels", if_many_pixels},
      {"channels_to_pixels", channels_to_pixels},
      {"contiguous", contiguous},
      {"channels_last", channels_last},
      {"same", same}};
}

}  // namespace tpo::prepared
