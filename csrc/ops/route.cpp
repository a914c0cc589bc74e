// Which route a call takes, from its tensors and the state of the thread. _route.py acts on it.
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "ops/define.h"

namespace tpo::ops {
namespace {

// A later one overrules an earlier one.
enum Route {
  kKernel,     // plain CPU or CUDA tensors, and no gradient needed
  kAutograd,   // the same, with a gradient
  kTraced,     // under make_fx, export or fake mode
  kReference,  // torch.func, forward mode, jit.trace, DTensor, or a device without kernels
};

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

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define_constant("KERNEL", kKernel);
  define_constant("AUTOGRAD", kAutograd);
  define_constant("TRACED", kTraced);
  define_constant("REFERENCE", kReference);
  bindings().push_back(
      [](py::module_& module) { PyModule_AddFunctions(module.ptr(), plain_methods); });
}

}  // namespace tpo::ops
