// The padded tables of Viterbi and the CRF on the CPU. A thread takes strips of neighbouring rows
// of the transitions. It writes them in order, and then transposes them while they are in the
// cache.
#include "cpu/common/denormals.h"
#include "cpu/common/elementary.h"
#include "cpu/common/transpose.h"
#include "cpu/crf/tag_loops.h"

namespace tpo::CPU_CAPABILITY {
namespace {

constexpr int64_t kStrip = Sequences::kTagAlignment;

template <class S>
class Tables {
 public:
  explicit Tables(const TagTablesJob& job) : job_(job), padding_(job.column_max ? 0 : -INFINITY) {}

  void write() const {
    write_padded_row(job_.padded_start, job_.start);
    write_padded_row(job_.padded_stop, job_.stop);
    if (job_.column_max) find_column_maxima();
    parallel(job_.padded_tags / kStrip, job_.tags * kStrip, [&](int64_t begin, int64_t end) {
      const FlushDenormals flush(/*on=*/job_.column_max != nullptr);
      for (int64_t first = begin * kStrip; first < end * kStrip; first += kStrip) {
        for (int64_t i = first; i < min(first + kStrip, job_.tags); ++i) write_row(i);
        if (job_.by_target) transpose_strip(first);
      }
    });
  }

 private:
  const S* transitions_from(int64_t i) const {
    return static_cast<const S*>(job_.transitions) + i * job_.tags;
  }
  S* row_of(void* matrix, int64_t i) const {
    return static_cast<S*>(matrix) + i * job_.padded_tags;
  }

  // Writes one value for each tag, and then the padding. Null stands for zeros.
  void write_padded_row(void* to, const void* values) const {
    S* const row = static_cast<S*>(to);
    if (values) {
      std::copy_n(static_cast<const S*>(values), job_.tags, row);
    } else {
      std::fill_n(row, job_.tags, S(0));
    }
    std::fill(row + job_.tags, row + job_.padded_tags, S(-INFINITY));
  }

  void find_column_maxima() const {
    S* const maxima = static_cast<S*>(job_.column_max);
    std::fill_n(maxima, job_.padded_tags, math::kLowest<S>);
    parallel(job_.padded_tags / kStrip, job_.tags * kStrip, [&](int64_t begin, int64_t end) {
      for (int64_t i = 0; i < job_.tags; ++i) {
        for_each_tag_block<S>(begin * kStrip, min(end * kStrip, job_.tags),
                              [&](auto block) TPO_LAMBDA {
                                const Step<S> row = block.read(transitions_from(i), -INFINITY);
                                block.store(maxima, math::update_max(block.load(maxima), row));
                              });
      }
    });
  }

  void write_row(int64_t i) const {
    const S* const column_max = static_cast<const S*>(job_.column_max);
    S* const row = row_of(job_.by_source, i);
    for_each_tag_block<S>(0, job_.tags, [&](auto block) TPO_LAMBDA {
      const Step<S> transitions = block.read(transitions_from(i), -INFINITY);
      block.store(
          row, column_max ? math::scaled_exp(transitions - block.load(column_max)) : transitions);
    });
    std::fill(row + round_up(job_.tags, kLanes<S>), row + job_.padded_tags, padding_);
  }

  // In square tiles, which pass through a buffer where they overhang the last tag.
  void transpose_strip(int64_t first_source) const {
    const int64_t sources = min(kStrip, job_.tags - first_source);
    alignas(kCacheLine) S tile[kStrip * kStrip];
    alignas(kCacheLine) S transposed[kStrip * kStrip];
    std::fill(tile + sources * kStrip, tile + kStrip * kStrip, padding_);
    for (int64_t first_target = 0; first_target < job_.tags; first_target += kStrip) {
      for (int64_t i = 0; i < sources; ++i) {
        copy_run(tile + i * kStrip, row_of(job_.by_source, first_source + i) + first_target,
                 kStrip);
      }
      rows_to_columns(transposed, /*pitch=*/kStrip, tile, /*rows=*/kStrip, /*columns=*/kStrip);
      for (int64_t j = 0; j < min(kStrip, job_.tags - first_target); ++j) {
        copy_run(row_of(job_.by_target, first_target + j) + first_source, transposed + j * kStrip,
                 kStrip);
      }
    }
  }

  const TagTablesJob& job_;
  const S padding_;  // of the matrix
};

}  // namespace

template <>
void run(const TagTablesJob& job, Context&) {
  if (job.dtype == DType::F64) {
    Tables<double>(job).write();
  } else {
    Tables<float>(job).write();
  }
}

}  // namespace tpo::CPU_CAPABILITY
