// The pybind11 module, torch_paddle_ops._C. Each file of ops/ has listed its bindings while the
// library loaded, and they are added to the module here.
#include <torch/csrc/Exceptions.h>

#include "core/instruction_set.h"
#include "ops/common/define.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  // Raises a c10::Error as the Python exception that torch itself would raise.
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const c10::Error&) {
      torch::translate_exception_to_python(error);
    }
  });
  for (const tpo::ops::Binding& bind : tpo::ops::bindings()) bind(module);
  module.attr("instruction_set") = tpo::instruction_set();
#ifdef WITH_CUDA
  module.attr("has_cuda") = true;
#else
  module.attr("has_cuda") = false;
#endif
}
