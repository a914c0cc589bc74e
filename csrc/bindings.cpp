// The pybind11 module, torch_paddle_ops._C. Each file of ops/ has listed its bindings while the
// library loaded, and they are added to the module here.
#include "core/instruction_set.h"
#include "ops/common/define.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  for (const tpo::ops::Binding& bind : tpo::ops::bindings()) bind(module);
  module.attr("instruction_set") = tpo::instruction_set();
#ifdef WITH_CUDA
  module.attr("has_cuda") = true;
#else
  module.attr("has_cuda") = false;
#endif
}
