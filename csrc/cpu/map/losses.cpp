// Compiles the map and sum loops for the losses and their gradients.
#include "cpu/common/elementary.h"
#include "cpu/map/sum.h"
#include "jobs/formulas.h"

namespace tpo::CPU_CAPABILITY {

void register_losses() {
  register_formulas(LossJobs{});
}

}  // namespace tpo::CPU_CAPABILITY
