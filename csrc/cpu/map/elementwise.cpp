// Compiles the map and sum loops for every formula that is not a loss.
#include "cpu/common/elementary.h"
#include "cpu/map/sum.h"
#include "jobs/formulas.h"

namespace tpo::CPU_CAPABILITY {

void register_elementwise() {
  register_formulas(ElementwiseJobs{});
}

}  // namespace tpo::CPU_CAPABILITY
