// Defining an operator gives it a schema, a kernel for each device, and a pybind11 binding.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

#include <functional>
#include <vector>

namespace tpo::ops {

// Schemas are defined while the library loads, before there is a module to bind them in.
using Binding = std::function<void(py::module_&)>;
std::vector<Binding>& bindings();

// Returns the operator's name.
std::string register_operator(torch::Library& library, const std::string& schema,
                              torch::CppFunction&& cpu, torch::CppFunction&& cuda);

// A call through the dispatcher. Gradients are the caller's job, so autograd is skipped.
template <class Result, class... Args>
Binding binding(const std::string& name, Result (*)(Args...)) {
  const auto op = c10::Dispatcher::singleton()
                      .findSchemaOrThrow(("torch_paddle_ops::" + name).c_str(), "")
                      .template typed<Result(Args...)>();
  return [name, op](py::module_& module) {
    module.def(name.c_str(), [op](Args... args) {
      const py::gil_scoped_release release;
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      return op.call(args...);
    });
  };
}

template <auto* Function>
void define(torch::Library& library, const std::string& schema) {
  const auto on = [](c10::DispatchKey key) { return torch::dispatch(key, Function); };
  const std::string name =
      register_operator(library, schema, on(c10::DispatchKey::CPU), on(c10::DispatchKey::CUDA));
  bindings().push_back(binding(name, Function));
}

// For a number that a fake needs.
void define_constant(const char* name, int64_t value);

}  // namespace tpo::ops
