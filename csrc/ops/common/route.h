// The parts of route.cpp's choice that a prepared run makes too.
#pragma once

#include "ops/common/call.h"

namespace tpo::ops {

// False under a transform or a tracer.
bool thread_runs_kernels();

// Null unless `value` is a dense floating tensor, of no subclass, that needs no gradient.
const at::Tensor* as_tensor_for_kernels(PyObject* value);

}  // namespace tpo::ops
