// Compiles the map and sum kernels for every formula that is not a loss.
#include "cuda/map/sum.cuh"
#include "jobs/formulas.h"

namespace tpo::cuda {

void sum_parts(const Map& map, Context& context) {
  const math::Scale identity{{}, /*factor=*/1};
  run(SumJob<math::Scale>{.formula = identity, .map = map}, context);
}

static const bool registered = register_formulas(ElementwiseJobs{});

}  // namespace tpo::cuda
