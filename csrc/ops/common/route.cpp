// Which route a call takes, from its tensors and the state of the thread. _route.py acts on it.
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "ops/common/call.h"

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

bool is_tensor(PyObject* value) {
  return PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(THPVariableClass));
}

// Every call of an operator passes here, so it skips pybind11's argument handling.
PyObject* route(PyObject*, PyObject* const* args, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  const Route thread = route_of_thread();
  Route route = thread;
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (is_tensor(args[i])) {
      route = std::max(route, route_of_tensor(THPVariable_Unpack(args[i]), thread));
    }
  }
  return PyLong_FromLong(route);
  END_HANDLE_TH_ERRORS
}

// The operands of an elementwise operator, as bits.
enum Operands {
  kTensors = 1,  // which the kernels take, eagerly
  // Those for which torch has one kernel to match: f32 or f64, and then shifted for a half type.
  kAlike = 2,  // of one shape and dtype, and too small for huge pages
  kNumberSecond = 4,
  kNumberFirst = 8,
  kHalfShift = 3,
};

// Python would take longer to find this out than torch takes to add two small tensors.
PyObject* operands(PyObject*, PyObject* const* args, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 3, "operands() takes x, y and axis");
  const auto plain = [](PyObject* value) -> const at::Tensor* {
    if (!is_tensor(value)) return nullptr;
    const at::Tensor& tensor = THPVariable_Unpack(value);
    const bool dense = tensor.layout() == at::kStrided && !tensor.is_nested();
    return dense && route_of_tensor(tensor, kKernel) <= kAutograd ? &tensor : nullptr;
  };
  const auto floats = [](const at::Tensor* t) { return t && is_floating(t->scalar_type()); };
  const auto is_number = [](PyObject* v) { return PyFloat_CheckExact(v) || PyLong_CheckExact(v); };
  const at::Tensor *x = plain(args[0]), *y = plain(args[1]), *lead = floats(x) ? x : y;
  int overflow = 1;
  const long axis = PyLong_CheckExact(args[2]) ? PyLong_AsLongAndOverflow(args[2], &overflow) : 0;
  if (!floats(lead) || overflow || route_of_thread() != kKernel) return PyLong_FromLong(0);

  const bool tensors = floats(x) && floats(y) && x->device() == y->device();
  int kind = is_number(args[1]) ? kNumberSecond : is_number(args[0]) ? kNumberFirst : 0;
  if (tensors && x->dtype() == y->dtype() && x->sizes() == y->sizes()) {
    kind = x->nbytes() < kHugePagesFrom ? kAlike : 0;
  }
  if (axis != -1) kind = 0;
  return PyLong_FromLong(tensors * kTensors | kind << (lead->itemsize() == 2 ? kHalfShift : 0));
  END_HANDLE_TH_ERRORS
}

template <auto* Function>
PyMethodDef fast_call(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Function)),
          METH_FASTCALL};
}

PyMethodDef plain_methods[] = {fast_call<route>("route"), fast_call<operands>("operands"), {}};

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define_constant("KERNEL", kKernel);
  define_constant("AUTOGRAD", kAutograd);
  define_constant("TRACED", kTraced);
  define_constant("REFERENCE", kReference);
  define_constant("TENSORS", kTensors);
  define_constant("ALIKE", kAlike);
  define_constant("NUMBER_SECOND", kNumberSecond);
  define_constant("NUMBER_FIRST", kNumberFirst);
  define_constant("HALF_SHIFT", kHalfShift);
  bindings().push_back(
      [](py::module_& module) { PyModule_AddFunctions(module.ptr(), plain_methods); });
}

}  // namespace tpo::ops
