// The loops of jobs/between.h. They share a file, since torch's headers are most of its build time.
#include "cpu/between/instance_norm.h"
#include "cpu/between/pool.h"
#include "cpu/between/resize.h"
#include "cpu/between/rows.h"
#include "cpu/between/strided.h"

namespace tpo::CPU_CAPABILITY {

template <>
void run(const StridedJob& job, Context&) {
  between::run_strided(job);
}

template <>
void run(const ActivationJob& job, Context&) {
  parallel(ceil_div(job.count, kTile), kTile, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kTile, count = min(end * kTile, job.count) - first;
    with_activation(job.finish, [&](const auto& activate) {
      map_floats(job.x + first, job.out + first, count, activate);
    });
  });
}

template <>
void run(const RowJob& job, Context&) {
  parallel(job.rows, 2 * job.columns,
           [&](int64_t begin, int64_t end) { between::run_rows(job, begin, end); });
}

template <>
void run(const InstanceNormJob& job, Context&) {
  between::run_instance_norm(job);
}

template <>
void run(const PoolJob& job, Context&) {
  between::run_pool(job);
}

template <>
void run(const ResizeJob& job, Context&) {
  between::run_resize(job);
}

}  // namespace tpo::CPU_CAPABILITY
