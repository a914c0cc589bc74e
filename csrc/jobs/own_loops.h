// Every job that has a loop of its own. Each device must define run() for each, or linking fails.
#pragma once

#include "core/registry.h"
#include "jobs/cross_entropy.h"
#include "jobs/deformed_taps.h"
#include "jobs/label_smooth.h"
#include "jobs/maxout.h"
#include "jobs/nms.h"
#include "jobs/roi_align.h"
#include "jobs/sequences.h"
#include "jobs/temporal_shift.h"
#include "jobs/yolo_box.h"

namespace tpo {

using OwnLoopJobs =
    JobList<CrossEntropyJob, CrossEntropyShardJob, CrossEntropyGradJob, MaxoutJob, MaxoutGradJob,
            SmoothIndicesJob, TemporalShiftJob, NmsJob, DetectionRowsJob, YoloBoxJob, TagTablesJob,
            ViterbiJob, CrfLossJob, CrfGradJob, RoiAlignJob, RoiAlignGradJob, DeformedSamplesJob,
            DeformedOffsetGradJob, DeformedInputGradJob>;

}  // namespace tpo
