// The jobs that only the CPU has a loop for. On a GPU, torch's own libraries do most of this work.
#pragma once

#include "core/registry.h"
#include "jobs/attention.h"
#include "jobs/between.h"
#include "jobs/convolution.h"
#include "jobs/lstm.h"

namespace tpo {

using CpuOnlyJobs = JobList<ConvolutionJob, LstmJob, AttentionJob, StridedJob, ActivationJob,
                            RowJob, InstanceNormJob, PoolJob, ResizeJob>;

}  // namespace tpo
