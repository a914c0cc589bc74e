#include "cpu/elementary.h"
#include "cpu/sum.h"
#include "jobs/formulas.h"

namespace tpo::CPU_CAPABILITY {

void register_elementwise() {
  register_formulas(ElementwiseJobs{});
}

}  // namespace tpo::CPU_CAPABILITY
