// The pybind11 module, and the only file that sees Python.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include "cpu/select.h"
#include "ops/ops.h"

namespace tpo {
namespace {

// The values of the constants in _operator.py. A later one overrules an earlier one.
enum Route { kKernel, kAutograd, kTraced, kReference };

using c10::DispatchKey;
using c10::DispatchKeySet;

Route route_of_thread() {
  constexpr DispatchKeySet transforms(
      {DispatchKey::Tracer, DispatchKey::VmapMode, DispatchKey::FuncTorchDynamicLayerFrontMode});
  const DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  if (included.has_any(transforms)) return kReference;
  if (included.has(DispatchKey::PreDispatch)) return kTraced;
  if (included.has(DispatchKey::Python)) {
    // A user's own mode is no reason to leave the kernels: it sees them as it sees torch's.
    using Mode = c10::impl::TorchDispatchModeKey;
    for (const Mode mode : {Mode::FAKE, Mode::PROXY, Mode::FUNCTIONAL}) {
      if (c10::impl::TorchDispatchModeTLS::get_mode(mode)) return kTraced;
    }
  }
  return kKernel;
}

Route route_of_tensor(const at::Tensor& tensor, Route thread) {
  constexpr DispatchKeySet wrappers(
      {DispatchKey::Batched, DispatchKey::FuncTorchBatched, DispatchKey::FuncTorchGradWrapper});
  constexpr DispatchKeySet stand_ins({DispatchKey::Python, DispatchKey::Functionalize});
  const DispatchKeySet keys = tensor.key_set();
  if (keys.has_any(wrappers)) return kReference;
  if (keys.has_any(stand_ins)) return thread == kTraced ? kTraced : kReference;
  if (!(tensor.is_cpu() || tensor.is_cuda()) || tensor._fw_grad(0).defined()) return kReference;
  return tensor.requires_grad() && c10::GradMode::is_enabled() ? kAutograd : kKernel;
}

// Every call of an operator passes here, so it skips pybind11's argument handling.
PyObject* route(PyObject*, PyObject* const* args, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  const Route thread = route_of_thread();
  Route route = thread;
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (PyObject_TypeCheck(args[i], reinterpret_cast<PyTypeObject*>(THPVariableClass))) {
      route = std::max(route, route_of_tensor(THPVariable_Unpack(args[i]), thread));
    }
  }
  return PyLong_FromLong(route);
  END_HANDLE_TH_ERRORS
}

PyMethodDef plain_methods[] = {
    {"route", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(route)), METH_FASTCALL},
    {}};

// Binds a call through the dispatcher. Gradients are the caller's job, so autograd is skipped.
template <class Result, class... Args>
void bind(py::module_& module, const char* name, Result (*)(Args...)) {
  const auto op = c10::Dispatcher::singleton()
                      .findSchemaOrThrow(c10::str("torch_paddle_ops::", name).c_str(), "")
                      .template typed<Result(Args...)>();
  module.def(name, [op](Args... args) {
    const py::gil_scoped_release release;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return op.call(args...);
  });
}

}  // namespace
}  // namespace tpo

#define TPO_BIND(name) tpo::bind(module, #name, decltype(&tpo::ops::name){})
#define TPO_BIND_WITH_GRAD(name) TPO_BIND(name), TPO_BIND(name##_backward)

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const c10::Error&) {
      torch::translate_exception_to_python(error);
    }
  });
  PyModule_AddFunctions(module.ptr(), tpo::plain_methods);
  module.attr("instruction_set") = tpo::instruction_set();
#ifdef WITH_CUDA
  module.attr("has_cuda") = true;
#else
  module.attr("has_cuda") = false;
#endif

  TPO_BIND_WITH_GRAD(cross_entropy);
  TPO_BIND_WITH_GRAD(elementwise_add);
  TPO_BIND_WITH_GRAD(elementwise_div);
  TPO_BIND_WITH_GRAD(elementwise_mul);
  TPO_BIND_WITH_GRAD(elementwise_sub);
  TPO_BIND_WITH_GRAD(hardsigmoid);
  TPO_BIND_WITH_GRAD(label_smooth);
  TPO_BIND_WITH_GRAD(log_loss);
  TPO_BIND_WITH_GRAD(margin_rank_loss);
  TPO_BIND_WITH_GRAD(maxout);
  TPO_BIND_WITH_GRAD(modified_huber_loss);
  TPO_BIND_WITH_GRAD(sigmoid_focal_loss);
  TPO_BIND_WITH_GRAD(temporal_shift);
  TPO_BIND(label_smooth_indices);
}
