// The entry points of the CPU kernels. Everything in cpu/ is compiled once for each instruction
// set, and the macro CPU_CAPABILITY names that build's namespace: DEFAULT, AVX2 or AVX512.
#pragma once

#include "core/registry.h"

namespace tpo::CPU_CAPABILITY {

// The kernel of a job. A loop's file specialises it.
template <class Job>
TPO_MUST_LINK void run(const Job& job, Context& context);

// These register the map loop's kernels. No static initialiser may call them, because no code of a
// build may run before its instruction set is chosen.
TPO_MUST_LINK void register_losses();
TPO_MUST_LINK void register_elementwise();

}  // namespace tpo::CPU_CAPABILITY
