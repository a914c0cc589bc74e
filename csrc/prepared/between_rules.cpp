// The instructions that have a job of jobs/between.h.
#include <algorithm>

#include "prepared/planner.h"

namespace tpo::prepared {
namespace {

template <class Enum>
Enum choice(const Value& value, Enum last) {
  require(value.integer() >= 0 && value.integer() <= int64_t(last));
  return Enum(value.integer());
}

// For a job whose only pointers are `x` and `out`.
template <class Job>
Value add_simple(Planner& planner, const char* name, const Job& job, const View& x,
                 const View& out) {
  planner.add(name, out, {x.address}, job,
              [x = x.address, out = out.address](Job& job, const Memory& at) {
                job.x = at(x), job.out = at(out);
              });
  return {out};
}

// It takes the memory of `x`, unless a later step reads that.
View result_in_place(Planner& planner, const View& x, const Sizes& order) {
  const View out = planner.allocate(x.sizes, order);
  planner.allow_in_place(x, out);
  return out;
}

// (operator, a, b)
Value arithmetic(Planner& planner, const List& args) {
  const View &a = planner.tensor(args.at(1)), &b = planner.tensor(args.at(2));
  Sizes shape = a.rank() > b.rank() ? a.sizes : b.sizes;
  for (int64_t from_end = -min(a.rank(), b.rank()); from_end < 0; ++from_end) {
    shape.end()[from_end] = max(a.sizes.end()[from_end], b.sizes.end()[from_end]);
  }
  // As in torch, the result lies like an operand.
  const Sizes order = a.sizes == shape   ? a.order()
                      : b.sizes == shape ? b.order()
                                         : rows_first(shape.size());
  const View out = planner.allocate(shape, order);
  if (a.address.buffer != b.address.buffer) {
    planner.allow_in_place(b, out);
    planner.allow_in_place(a, out);
  }
  planner.combine(choice(args.at(0), StridedJob::kDivide), a.broadcast_to(shape),
                  b.broadcast_to(shape), out);
  return {out};
}

// (x, activation, alpha, beta)
Value activate(Planner& planner, const List& args) {
  const Sizes order = planner.tensor(args.at(0)).order();
  const View x = planner.dense(args.at(0).as<View>(), order);
  const Finish finish{choice(args.at(1), Activation(int(Activation::kCount) - 1)),
                      float(args.at(2).number()), float(args.at(3).number())};
  return add_simple(planner, "activation", ActivationJob{x.numel(), finish}, x,
                    result_in_place(planner, x, order));
}

// The order of `x`, with this dimension moved to the end.
Sizes order_ending_in(const View& x, int64_t dim) {
  Sizes order = x.order();
  std::ranges::stable_partition(order, [&](int64_t each) { return each != dim; });
  return order;
}

// (x, dim)
Value softmax(Planner& planner, const List& args) {
  const View& given = planner.tensor(args.at(0));
  const int64_t dim = given.dim(args.at(1).integer());
  const Sizes order = order_ending_in(given, dim);
  const View x = planner.dense(given, order);
  const RowJob job{RowJob::kSoftmax, x.numel() / x.sizes[dim], x.sizes[dim]};
  return add_simple(planner, "softmax", job, x, result_in_place(planner, x, order));
}

// For a norm, whose arguments are (x, weight, bias, epsilon). `x` lies densely in `order`.
template <class Job>
Value add_norm(Planner& planner, const char* name, const List& args, Job job, const View& x,
               const Sizes& order) {
  const auto vector = [&](int position) {
    require(planner.tensor(args.at(position)).sizes == Sizes{x.sizes[order.back()]});
    return planner.dense(args.at(position).as<View>(), {0}).address;
  };
  const Address weight = vector(1), bias = vector(2);
  const View out = result_in_place(planner, x, order);
  job.epsilon = args.at(3).number();
  planner.add(name, out, {x.address, weight, bias}, job,
              [=, x = x.address, out = out.address](Job& job, const Memory& at) {
                job.x = at(x), job.weight = at(weight), job.bias = at(bias), job.out = at(out);
              });
  return {out};
}

// Over the last dimension.
Value layer_norm(Planner& planner, const List& args) {
  const Sizes order = rows_first(planner.tensor(args.at(0)).rank());
  const View x = planner.dense(args.at(0).as<View>(), order);
  const int64_t columns = x.sizes[x.dim(-1)];
  const RowJob job{RowJob::kLayerNorm, x.numel() / columns, columns};
  return add_norm(planner, "layer_norm", args, job, x, order);
}

Value instance_norm(Planner& planner, const List& args) {
  const View x = planner.dense(planner.tensor(args.at(0)), kChannelsLast);
  const InstanceNormJob job{x.sizes[0], x.sizes[2] * x.sizes[3], x.sizes[1]};
  require(job.pixels > 1);
  return add_norm(planner, "instance_norm", args, job, x, kChannelsLast);
}

View pooled(Planner& planner, const View& given, bool takes_maximum, const PoolJob::Axis& down,
            const PoolJob::Axis& across) {
  const View x = planner.dense(given, kChannelsLast);
  const View out = planner.allocate({x.sizes[0], x.sizes[1], down.out, across.out}, kChannelsLast);
  add_simple(planner, "pool", PoolJob{takes_maximum, x.sizes[0], x.sizes[1], down, across}, x, out);
  return out;
}

// (x, size)
Value adaptive_avg_pool(Planner& planner, const List& args) {
  const View& x = planner.tensor(args.at(0));
  const Sizes size = args.at(1).integers();
  require(x.rank() == 4 && size.size() == 2 && max(size[0], size[1]) < kMostPixels);
  return {pooled(planner, x, false, {x.sizes[2], size[0]}, {x.sizes[3], size[1]})};
}

// (x, takes_maximum, taps, stride, before, after, ceil_mode, counts_padding, is_paddles)
// Paddle's and torch's windows differ only where this declines torch's. runtime/pooling.py has
// more.
Value pool(Planner& planner, const List& args) {
  const View& x = planner.tensor(args.at(0));
  require(x.rank() == 4);
  const auto axis = [&](int dim) {
    const auto option = [&](int position, int64_t least) {
      const int64_t value = args.at(position).as<List>().at(dim).integer();
      require(value >= least && value < kMostPixels);
      return value;
    };
    PoolJob::Axis axis{x.sizes[2 + dim], 0, option(2, 1), option(3, 1), option(4, 0)};
    axis.margin = args.at(7).integer() ? axis.padding : 0;
    const int64_t overhang = args.at(6).integer() ? axis.stride - 1 : 0;
    const int64_t travel = axis.in + axis.padding + option(5, 0) - axis.taps + overhang;
    require(args.at(8).integer() ? travel > -axis.stride : travel >= 0);
    axis.out = max(travel, int64_t{0}) / axis.stride + 1;
    // No window may lie wholly in the padding.
    require(axis.padding < axis.taps && (axis.out - 1) * axis.stride - axis.padding < axis.in);
    return axis;
  };
  return {pooled(planner, x, args.at(1).integer(), axis(0), axis(1))};
}

// (x, operator, dims, keeps_dims). It takes one dimension, or for a mean or a maximum a map's last
// two.
Value reduce(Planner& planner, const List& args) {
  const View& given = planner.tensor(args.at(0));
  const RowJob::Operator op = choice(args.at(1), RowJob::kArgmax);
  const Sizes dims = args.at(2).integers();
  const bool keeps_dims = args.at(3).integer();
  if (dims.size() != 1) {
    require(given.rank() == 4 && dims == Sizes{2, 3} &&
            (op == RowJob::kMean || op == RowJob::kMax));
    const View out =
        pooled(planner, given, op == RowJob::kMax, {given.sizes[2], 1}, {given.sizes[3], 1});
    return {keeps_dims ? out : out.without(3).without(2)};
  }
  const int64_t dim = given.dim(dims[0]);
  const Sizes order = order_ending_in(given, dim);
  const View x = planner.dense(given, order);
  Sizes shape = x.sizes;
  shape[dim] = 1;
  const View out = planner.allocate(shape, order, op == RowJob::kArgmax);
  add_simple(planner, "reduce", RowJob{op, out.numel(), x.sizes[dim]}, x, out);
  return {keeps_dims ? out : out.without(dim)};
}

// (x, method, size, whole factors), of which the last two have one that is None.
Value resize(Planner& planner, const List& args) {
  const View x = planner.dense(planner.tensor(args.at(0)), kChannelsLast);
  const auto method = choice(args.at(1), ResizeJob::kLinearByCorners);
  const auto new_size = [&](int dim) {
    return resized(x.sizes[2 + dim], dim, args, method == ResizeJob::kNearest);
  };
  const ResizeJob job{method,     x.sizes[0],  x.sizes[1], x.sizes[2],
                      x.sizes[3], new_size(0), new_size(1)};
  const View out =
      planner.allocate({job.images, job.channels, job.height, job.width}, kChannelsLast);
  return add_simple(planner, "resize", job, x, out);
}

}  // namespace

Rules between_rules() {
  return {{"arithmetic", arithmetic},
          {"activate", activate},
          {"softmax", softmax},
          {"layer_norm", layer_norm},
          {"instance_norm", instance_norm},
          {"adaptive_avg_pool", adaptive_avg_pool},
          {"pool", pool},
          {"reduce", reduce},
          {"resize", resize}};
}

}  // namespace tpo::prepared
