// The samples of a deformable convolution, and their gradients. Vectors run along the channels.
#include "jobs/deformed_taps.h"

#include <vector>

#include "cpu/common/vec.h"

namespace tpo::CPU_CAPABILITY {
namespace {

using math::kCorners;

struct Divider {
  int64_t size;

  struct Result {
    int64_t quotient, remainder;
  };

  explicit Divider(int64_t size) : size(size) {}
  Result operator()(int64_t n) const { return {n / size, n % size}; }
};

// Calls body(its number, the sample) on torch's threads. A corner outside the image reads zeros.
template <class S, class Body>
void for_each_sample(const DeformedTaps& taps, const Body& body) {
  constexpr int64_t kCostOfLocating = 64;
  const math::SampleNumbering<Divider> place_of(taps.down, taps.across, taps.runs);
  const std::vector<S> zeros(taps.run_channels);
  parallel(taps.samples(), taps.run_channels + kCostOfLocating, [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number) {
      LocatedSample<S> sample(taps, place_of(number));
      for (const S*& corner : sample.corners) corner = corner ? corner : zeros.data();
      body(number, sample);
    }
  });
}

// Calls body(i, load) along a run, where load(row) gives a V of that row's channels from i on. A V
// is a vector where one fits, and then a scalar, since many runs are too short for a Step.
template <class S, class Body>
TPO_INLINE void for_each_part(int64_t channels, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes<S> <= channels; i += kLanes<S>) {
    body(i, [&](const S* row) TPO_LAMBDA { return Vec<S>::loadu(row + i); });
  }
  for (; i < channels; ++i) body(i, [&](const S* row) TPO_LAMBDA { return row[i]; });
}

template <class S, class V>
TPO_INLINE void store_part_of_run(S* to, const V& values) {
  if constexpr (math::is_scalar<V>) {
    *to = values;
  } else {
    values.store(to);
  }
}

template <class S>
void take_samples(const DeformedSamplesJob& job) {
  const int64_t channels = job.taps.run_channels;
  for_each_sample<S>(job.taps, [&](int64_t number, const LocatedSample<S>& sample) {
    S* const out = static_cast<S*>(job.samples) + number * channels;
    S weights[kCorners];
    for (int corner = 0; corner < kCorners; ++corner) weights[corner] = sample.weight(corner);
    for_each_part<S>(channels, [&](int64_t i, const auto& load) TPO_LAMBDA {
      using V = decltype(load(out));
      V sum = V(weights[0]) * load(sample.corners[0]);
      for (int corner = 1; corner < kCorners; ++corner) {
        sum = math::multiply_add(V(weights[corner]), load(sample.corners[corner]), sum);
      }
      store_part_of_run(out + i, sum);
    });
  });
}

template <class S>
void find_offset_grad(const DeformedOffsetGradJob& job) {
  const int64_t channels = job.taps.run_channels;
  for_each_sample<S>(job.taps, [&](int64_t number, const LocatedSample<S>& sample) {
    const S* const grad = static_cast<const S*>(job.grad) + number * channels;
    Vec<S> lanes[kCorners] = {S(0), S(0), S(0), S(0)};
    S dots[kCorners] = {};
    for_each_part<S>(channels, [&](int64_t, const auto& load) TPO_LAMBDA {
      for (int corner = 0; corner < kCorners; ++corner) {
        auto& sum = std::get<decltype(load(grad))&>(std::tie(lanes[corner], dots[corner]));
        sum = math::multiply_add(load(grad), load(sample.corners[corner]), sum);
      }
    });
    for (int corner = 0; corner < kCorners; ++corner) dots[corner] += sum_lanes(lanes[corner]);
    job.write(number, sample, dots);
  });
}

template <class S>
void gather_pixel(const DeformedInputGradJob& job, int64_t image, int64_t row, int64_t column,
                  S* out) {
  const int64_t channels = job.taps.run_channels;
  for (int64_t run = 0; run < job.taps.runs; ++run, out += channels) {
    std::fill_n(out, channels, S(0));
    job.for_each_reader<S>(image, row, column, run, [&](S weight, const S* grad) {
      for_each_part<S>(channels, [&](int64_t i, const auto& load) TPO_LAMBDA {
        using V = decltype(load(out));
        store_part_of_run(out + i, math::multiply_add(V(weight), load(grad), load(out)));
      });
    });
  }
}

template <class S>
void find_input_grad(const DeformedInputGradJob& job) {
  const DeformedTaps& taps = job.taps;
  const int64_t height = taps.down.in, width = taps.across.in;
  const int64_t pixels = taps.images * height * width, channels = taps.runs * taps.run_channels;
  const int64_t cost = channels + ceil_div(taps.samples(), pixels) * kCorners * taps.run_channels;
  parallel(pixels, cost, [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      gather_pixel(job, pixel / width / height, pixel / width % height, pixel % width,
                   static_cast<S*>(job.grad_x) + pixel * channels);
    }
  });
}

}  // namespace

template <>
void run(const DeformedSamplesJob& job, Context&) {
  job.taps.visit_type([&]<class S>(Type<S>) { take_samples<S>(job); });
}

template <>
void run(const DeformedOffsetGradJob& job, Context&) {
  job.taps.visit_type([&]<class S>(Type<S>) { find_offset_grad<S>(job); });
}

template <>
void run(const DeformedInputGradJob& job, Context&) {
  job.taps.visit_type([&]<class S>(Type<S>) { find_input_grad<S>(job); });
}

}  // namespace tpo::CPU_CAPABILITY
