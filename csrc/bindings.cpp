// The pybind11 module. Each file of ops/ has already said what it adds.
#include <torch/csrc/Exceptions.h>

#include "core/instruction_set.h"
#include "ops/common/define.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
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
