// Maxout on the CPU. This file picks the element type; the two headers have the loops.
#include "cpu/maxout/pool_gradient.h"
#include "cpu/maxout/pool_maximum.h"

namespace tpo::CPU_CAPABILITY {

template <>
void run(const MaxoutJob& job, Context&) {
  Types::visit_floating(job.pools.dtype,
                        [&](auto type) { pool<typename decltype(type)::type>(job); });
}

template <>
void run(const MaxoutGradJob& job, Context&) {
  Types::visit_floating(job.pools.dtype,
                        [&](auto type) { unpool<typename decltype(type)::type>(job); });
}

}  // namespace tpo::CPU_CAPABILITY
