// The padded tables of Viterbi and the CRF on the CPU. A thread takes strips of neighbouring
// columns of the transitions. It finds their maxima, and then copies the strip in square tiles,
// each of which stays in the cache while it is written both ways.
#include "cpu/common/transpose.h"
#include "math/crf.h"

namespace tpo::CPU_CAPABILITY {
namespace {

constexpr int64_t kSide = Sequences::kTagAlignment;  // of a tile, and the width of a strip

// Writes one value for each tag, and then the padding. Null stands for zeros.
template <class S>
void write_padded_row(const TagTablesJob& job, void* to, const void* values) {
  S* const row = static_cast<S*>(to);
  if (values) {
    std::copy_n(static_cast<const S*>(values), job.tags, row);
  } else {
    std::fill_n(row, job.tags, S(0));
  }
  std::fill(row + job.tags, row + job.padded_tags, S(-INFINITY));
}

// The transitions into the kSide targets from `first_target` on, some of which may be padding.
template <class S>
class Strip {
 public:
  Strip(const TagTablesJob& job, int64_t first_target)
      : job_(job), first_target_(first_target), targets_(min(kSide, job.tags - first_target)) {}

  void write() {
    if (job_.column_max) find_shifts();
    for (int64_t source = 0; source < job_.tags; source += kSide) write_tile(source);
  }

 private:
  const S* transitions_from(int64_t source) const {
    return static_cast<const S*>(job_.transitions) + source * job_.tags + first_target_;
  }

  // Sets shifts_, and the strip's part of column_max.
  void find_shifts() {
    S maxima[kSide];
    std::fill_n(maxima, kSide, S(-INFINITY));
    for (int64_t source = 0; source < job_.tags; ++source) {
      const S* const row = transitions_from(source);
      for (int64_t j = 0; j < targets_; ++j) maxima[j] = math::update_max(maxima[j], row[j]);
    }
    for (int64_t j = 0; j < targets_; ++j) shifts_[j] = math::column_shift(maxima[j]);
    S* const column_max = static_cast<S*>(job_.column_max) + first_target_;
    std::copy_n(shifts_, targets_, column_max);
    std::fill(column_max + targets_, column_max + kSide, S(-INFINITY));
  }

  void write_tile(int64_t first_source) const {
    const int64_t sources = min(kSide, job_.tags - first_source);
    const int64_t pitch = job_.padded_tags;
    S* const by_source = static_cast<S*>(job_.by_source) + first_source * pitch + first_target_;
    S* const by_target = static_cast<S*>(job_.by_target) + first_target_ * pitch + first_source;

    alignas(kCacheLine) S tile[kSide * kSide];
    std::fill_n(tile, kSide * kSide, S(-INFINITY));
    for (int64_t i = 0; i < sources; ++i) {
      const S* const row = transitions_from(first_source + i);
      for (int64_t j = 0; j < targets_; ++j) tile[i * kSide + j] = row[j] - shifts_[j];
      std::copy_n(tile + i * kSide, kSide, by_source + i * pitch);
    }

    alignas(kCacheLine) S transposed[kSide * kSide];
    rows_to_columns(transposed, /*pitch=*/kSide, tile, /*rows=*/kSide, /*columns=*/kSide);
    for (int64_t j = 0; j < targets_; ++j) {
      std::copy_n(transposed + j * kSide, kSide, by_target + j * pitch);
    }
  }

  const TagTablesJob& job_;
  const int64_t first_target_;
  const int64_t targets_;  // without the padding
  S shifts_[kSide] = {};
};

template <class S>
void write_tables(const TagTablesJob& job) {
  write_padded_row<S>(job, job.padded_start, job.start);
  write_padded_row<S>(job, job.padded_stop, job.stop);
  parallel(job.padded_tags / kSide, job.tags * kSide, [&](int64_t begin, int64_t end) {
    for (int64_t strip = begin; strip < end; ++strip) Strip<S>(job, strip * kSide).write();
  });
}

}  // namespace

template <>
void run(const TagTablesJob& job, Context&) {
  if (job.dtype == DType::F64) {
    write_tables<double>(job);
  } else {
    write_tables<float>(job);
  }
}

}  // namespace tpo::CPU_CAPABILITY
