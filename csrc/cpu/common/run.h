// Everything in cpu/ is compiled once an instruction set, in that set's own namespace.
#pragma once

#include "core/registry.h"

namespace tpo::CPU_CAPABILITY {

// The kernel of a job. A loop's file specialises it.
template <class Job>
TPO_MUST_LINK void run(const Job& job, Context& context);

// Nothing here may run before its instruction set is chosen, so no static initialiser calls these.
TPO_MUST_LINK void register_losses();
TPO_MUST_LINK void register_elementwise();

}  // namespace tpo::CPU_CAPABILITY
