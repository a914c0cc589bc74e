// define<function>(library, schema) makes a C++ function an operator. It gets a schema in
// torch.ops, the function as its kernel on both devices, and a binding of the same name in the
// pybind11 module.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

#include <functional>
#include <vector>

namespace tpo::ops {

// Adds one name to the pybind11 module. Schemas are defined while the library loads, before that
// module exists, so their bindings wait in a list.
using Binding = std::function<void(py::module_&)>;
std::vector<Binding>& bindings();

// The part of define() that does not depend on the signature. Returns the operator's name.
std::string register_operator(torch::Library& library, const std::string& schema,
                              torch::CppFunction&& cpu, torch::CppFunction&& cuda);

// Binds a call that goes through the dispatcher. Gradients are the caller's job, so autograd is
// skipped. The function pointer only supplies the signature.
template <class Result, class... Args>
Binding operator_binding(const std::string& name, Result (*)(Args...)) {
  const auto op = c10::Dispatcher::singleton()
                      .findSchemaOrThrow(("torch_paddle_ops::" + name).c_str(), "")
                      .template typed<Result(Args...)>();
  return [name, op](py::module_& module) {
    module.def(name.c_str(), [op](Args... args) {
      // A warning that is an error throws as the block ends. If the result were being returned from
      // inside it, GCC 12 would then destroy that twice.
      Result result;
      // Turns errors and warnings into Python's. That takes the GIL, so it encloses the release.
      HANDLE_TH_ERRORS
      const py::gil_scoped_release release;
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      result = op.call(args...);
      END_HANDLE_TH_ERRORS_PYBIND
      return result;
    });
  };
}

template <auto* Function>
void define(torch::Library& library, const std::string& schema) {
  const std::string name =
      register_operator(library, schema, torch::dispatch(c10::DispatchKey::CPU, Function),
                        torch::dispatch(c10::DispatchKey::CUDA, Function));
  bindings().push_back(operator_binding(name, Function));
}

// Adds a number to the pybind11 module, for a fake (shape-only) kernel in Python that needs it.
void define_constant(const char* name, int64_t value);

}  // namespace tpo::ops
