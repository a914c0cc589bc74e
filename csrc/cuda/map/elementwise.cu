#include "cuda/map/sum.cuh"
#include "jobs/formulas.h"

namespace tpo::cuda {

void sum_values(const Map& map, Context& context) {
  run(SumJob<math::Scale>{{{}, 1}, map}, context);
}

static const bool registered = register_formulas(ElementwiseJobs{});

}  // namespace tpo::cuda
