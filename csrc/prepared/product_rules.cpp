// The instructions of the fused layers, and of attention.
#include "jobs/attention.h"
#include "jobs/convolution.h"
#include "prepared/planner.h"

namespace tpo::prepared {
namespace {

constexpr int64_t kPanel = ConvolutionJob::kPanel;

// The first arguments of both fused layers.
enum { kInput, kResidual, kWeight, kBias, kActivation, kCoefficients, kWinograd, kWindow };

Address packed(Planner& planner, const Value& value, const Sizes& shape) {
  const View& tensor = planner.tensor(value);
  require(tensor.sizes == shape && tensor.is_dense_in(rows_first(tensor.rank())));
  return tensor.address;
}

// `job` has its sizes, and the weights have been checked against those.
Value add_product(Planner& planner, const char* name, const List& args, ConvolutionJob job,
                  const View& x, const View& out, const Sizes& order, Address winograd = {}) {
  Address residual;
  if (!args.at(kResidual).is_none()) {
    require(planner.tensor(args.at(kResidual)).sizes == out.sizes);
    residual = planner.dense(args.at(kResidual).as<View>(), order).address;
  }
  const int64_t activation = args.at(kActivation).integer();
  require(activation >= 0 && activation < int64_t(Activation::kCount));
  const Address weight = args.at(kWeight).as<View>().address;
  const Address bias = packed(planner, args.at(kBias), {job.out_channels});
  const Address coefficients = packed(planner, args.at(kCoefficients), {4});
  planner.add(name, out, {x.address, residual}, job,
              [=, x = x.address, out = out.address](ConvolutionJob& job, const Memory& at) {
                job.threads = at.threads;
                job.x = at(x), job.residual = at(residual), job.out = at(out);
                job.weight = at(weight), job.winograd = at(winograd), job.bias = at(bias);
                // load_state_dict may have changed them.
                const float* const numbers = at(coefficients);
                job.finish = {Activation(activation), numbers[0], numbers[1], numbers[2],
                              numbers[3]};
              });
  return {out};
}

// The distance between the rows of `x`, which is copied unless they are evenly spaced.
int64_t make_rows(Planner& planner, View& x, const Sizes& order) {
  const int64_t columns = x.sizes[order.back()];
  View matrix = x.permuted(order);
  const bool has_rows = matrix.take_shape({x.numel() / columns, columns});
  if (has_rows && matrix.strides[1] == 1 && matrix.strides[0] >= columns) return matrix.strides[0];
  x = planner.dense(x, order);
  return columns;
}

Value linear(Planner& planner, const List& args) {
  View x = planner.tensor(args.at(kInput));
  const int64_t inputs = x.sizes[x.dim(-1)], outputs = planner.tensor(args.at(kBias)).numel();
  packed(planner, args.at(kWeight), {ceil_div(outputs, kPanel), inputs, kPanel});
  const Sizes order = rows_first(x.rank());
  ConvolutionJob job{.in_channels = inputs, .out_channels = outputs};
  job.take_rows(x.numel() / inputs, make_rows(planner, x, order));
  Sizes shape = x.sizes;
  shape.back() = outputs;
  return add_product(planner, "linear", args, job, x, planner.allocate(shape, order), order);
}

Value conv2d(Planner& planner, const List& args) {
  View x = planner.tensor(args.at(kInput));
  const View& weight = planner.tensor(args.at(kWeight));
  const Sizes window = args.at(kWindow).integers();
  require(x.rank() == 4 && window.size() == 6 && (weight.rank() == 3 || weight.rank() == 5));
  ConvolutionJob job{.images = x.sizes[0],
                     .in_channels = x.sizes[1],
                     .out_channels = planner.tensor(args.at(kBias)).numel(),
                     .is_depthwise = weight.rank() == 3};
  const auto axis = [&](int dim) {
    ConvolutionJob::Axis axis{.in = x.sizes[2 + dim],
                              .taps = weight.sizes[dim + !job.is_depthwise],
                              .stride = window[dim],
                              .padding = window[2 + dim],
                              .dilation = window[4 + dim]};
    require(axis.is_valid() && axis.fits());
    axis.out = axis.pixels_that_fit();
    return axis;
  };
  job.down = axis(0), job.across = axis(1);

  const int64_t panels = ceil_div(job.out_channels, kPanel);
  Address winograd;
  if (job.is_depthwise) {
    require(job.in_channels == job.out_channels);
    packed(planner, args.at(kWeight), {job.down.taps, job.across.taps, job.in_channels});
  } else {
    packed(planner, args.at(kWeight),
           {panels, job.down.taps, job.across.taps, job.in_channels, kPanel});
  }
  if (!args.at(kWinograd).is_none()) {
    require(job.suits_winograd());
    const Sizes shape{ConvolutionJob::kWinogradPoints, panels, job.in_channels, kPanel};
    winograd = packed(planner, args.at(kWinograd), shape);
  }

  const bool may_stay_planar = winograd.buffer < 0 && job.may_have_channels_first();
  if (may_stay_planar && !x.is_dense_in(kChannelsLast) && x.is_dense_in(rows_first(4))) {
    job.channel_stride = job.down.in * job.across.in, job.pixel_stride = 1;
  } else if (job.is_pointwise()) {
    job.channel_stride = 1, job.pixel_stride = make_rows(planner, x, kChannelsLast);
  } else {
    x = planner.dense(x, kChannelsLast);
    job.channel_stride = 1, job.pixel_stride = job.in_channels;
  }
  const Sizes shape{job.images, job.out_channels, job.down.out, job.across.out};
  const char* const name = job.is_depthwise     ? "depthwise"
                           : job.is_pointwise() ? "pointwise"
                                                : "convolution";
  const View out = planner.allocate(shape, kChannelsLast);
  return add_product(planner, name, args, job, x, out, kChannelsLast, winograd);
}

// (query, key, value, mask, scale), as in runtime/attention.py
Value attend(Planner& planner, const List& args) {
  const auto with_rows = [&](const View& x) {
    require(x.rank() == 4);
    return x.strides[3] == 1 ? x : planner.dense(x, rows_first(4));
  };
  const View query = with_rows(planner.tensor(args.at(0)));
  const View key = with_rows(planner.tensor(args.at(1)));
  const View value = with_rows(planner.tensor(args.at(2)));
  AttentionJob job{.sequences = query.sizes[0],
                   .heads = query.sizes[1],
                   .queries = query.sizes[2],
                   .keys = key.sizes[2],
                   .key_size = query.sizes[3],
                   .value_size = value.sizes[3],
                   .scale = float(args.at(4).number())};
  const auto shape = [&](int64_t rows, int64_t columns) {
    return Sizes{job.sequences, job.heads, rows, columns};
  };
  require(key.sizes == shape(job.keys, job.key_size));
  require(value.sizes == shape(job.keys, job.value_size));
  View mask{{}, {}, Sizes(4, 0)};
  if (!args.at(3).is_none()) {
    mask = with_rows(planner.tensor(args.at(3)).broadcast_to(shape(job.queries, job.keys)));
  }
  // The heads lie side by side, as the next layer wants them.
  const View out = planner.allocate(shape(job.queries, job.value_size), {0, 2, 1, 3});

  planner.add("attention", out, {query.address, key.address, value.address, mask.address}, job,
              [=](AttentionJob& job, const Memory& at) {
                const auto point = [&](auto& matrices, const View& x) {
                  matrices = {at(x.address), x.strides[0], x.strides[1], x.strides[2]};
                };
                point(job.query, query), point(job.key, key), point(job.value, value);
                point(job.mask, mask), point(job.out, out);
              });
  return {out};
}

}  // namespace

Rules product_rules() {
  return {{"linear", linear}, {"conv2d", conv2d}, {"attend", attend}};
}

}  // namespace tpo::prepared
