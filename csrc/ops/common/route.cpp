// Chooses the route of an eager call, from its tensors and the state of the thread. Python would
// take longer to do this than a small kernel takes to run. _core/route.py acts on the answer.
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "ops/common/route.h"

namespace tpo::ops {
namespace {

// Each tensor of a call asks for one of the first five, and the highest wins.
enum Route {
  kKernel,     // plain tensors on a device that has kernels, and no gradient needed
  kAutograd,   // the same, with a gradient
  kNoKernel,   // plain tensors on any other device
  kTraced,     // under make_fx, export or fake mode
  kReference,  // torch.func, forward mode, jit.trace, DTensor, or meta tensors
  kTorch,      // an elementwise call that torch's own operator does as well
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

bool has_kernels_for(const at::Tensor& tensor) {
#ifdef WITH_CUDA
  if (tensor.is_cuda()) return true;
#endif
  return tensor.is_cpu();
}

Route route_of_tensor(const at::Tensor& tensor, Route thread) {
  // What vmap and torch.func.grad wrap their inputs in.
  constexpr DispatchKeySet wrappers(
      {DispatchKey::Batched, DispatchKey::FuncTorchBatched, DispatchKey::FuncTorchGradWrapper});
  // Subclasses that dispatch in Python, such as fake tensors and DTensors, and functional tensors.
  constexpr DispatchKeySet stand_ins({DispatchKey::Python, DispatchKey::Functionalize});
  const DispatchKeySet keys = tensor.key_set();
  if (keys.has_any(wrappers)) return kReference;
  if (keys.has_any(stand_ins)) return thread == kTraced ? kTraced : kReference;
  if (tensor.is_meta() || tensor._fw_grad(0).defined()) return kReference;
  if (!has_kernels_for(tensor)) return kNoKernel;
  return tensor.requires_grad() && c10::GradMode::is_enabled() ? kAutograd : kKernel;
}

bool is_tensor(PyObject* value) {
  return PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(THPVariableClass));
}

// Null unless `value` is a dense floating tensor that the kernels can read.
const at::Tensor* as_plain_floating_tensor(PyObject* value) {
  if (!is_tensor(value)) return nullptr;
  const at::Tensor& tensor = THPVariable_Unpack(value);
  if (tensor.layout() != at::kStrided || tensor.is_nested()) return nullptr;
  if (!is_floating(tensor.scalar_type())) return nullptr;
  return route_of_tensor(tensor, kKernel) <= kAutograd ? &tensor : nullptr;
}

bool is_number(PyObject* value) {
  return PyFloat_CheckExact(value) || PyLong_CheckExact(value);
}

// Empty unless `value` is an int that fits a long.
std::optional<long> as_long(PyObject* value) {
  if (!PyLong_CheckExact(value)) return std::nullopt;
  int overflow = 0;
  const long result = PyLong_AsLongAndOverflow(value, &overflow);
  if (overflow) return std::nullopt;
  return result;
}

bool is_half(const at::Tensor& tensor) {
  return tensor.itemsize() == 2;
}

// With nothing to broadcast, all that our kernel has over torch's is huge pages for a large output.
bool torch_is_as_fast(const at::Tensor& x, const at::Tensor& y) {
  const bool gets_huge_pages = x.is_cpu() && x.nbytes() >= kHugePagesFrom;
  return x.dtype() == y.dtype() && x.sizes() == y.sizes() && !gets_huge_pages;
}

// While a sum's tensors stay in the cache, torch adds up the gradient of a bias faster than our
// kernel does, unless its rows are short. And its own node costs less than a Python Function.
bool torch_trains_bias_faster(const at::Tensor& x, const at::Tensor& y, long axis) {
  constexpr int64_t kFewestElements = 1 << 16, kShortestRow = 64;
  constexpr size_t kMostBytes = 16 << 20;
  if (!x.is_cpu() || x.dtype() != y.dtype() || is_half(x) || !x.is_contiguous()) return false;
  if (x.numel() < kFewestElements || x.nbytes() > kMostBytes) return false;
  const int64_t first = axis == -1 ? x.dim() - y.dim() : axis;
  if (first < 0 || first > x.dim() - y.dim() || y.sizes() != x.sizes().slice(first, y.dim())) {
    return false;
  }
  const int64_t repeats = c10::multiply_integers(x.sizes().slice(first + y.dim()));
  return y.numel() > 1 && (repeats > 1 ? repeats : y.numel()) >= kShortestRow;
}

// The arguments of an elementwise operator, before Python has checked them. ElementwiseRoute in
// ops/_support/arithmetic.py explains the flags.
struct ElementwiseCall {
  PyObject* x;
  PyObject* y;
  PyObject* axis;
  bool torch_matches_half_tensors;
  bool torch_matches_half_and_number;
  bool is_sum;
};

// Decides the usual calls, and is empty for the others, which Python must check first.
std::optional<Route> route_of_elementwise(const ElementwiseCall& call) {
  const std::optional<long> axis = as_long(call.axis);
  if (!axis || route_of_thread() != kKernel) return std::nullopt;
  const bool broadcasts_as_torch = *axis == -1;
  const at::Tensor* x = as_plain_floating_tensor(call.x);
  const at::Tensor* y = as_plain_floating_tensor(call.y);

  if (x && y && x->device() == y->device()) {
    const bool torch_matches = !is_half(*x) || call.torch_matches_half_tensors;
    if (broadcasts_as_torch && torch_matches && torch_is_as_fast(*x, *y)) return kTorch;
    const Route route = std::max(route_of_tensor(*x, kKernel), route_of_tensor(*y, kKernel));
    const bool trains_sum = route == kAutograd && call.is_sum;
    return trains_sum && torch_trains_bias_faster(*x, *y, *axis) ? kTorch : route;
  }
  if (!broadcasts_as_torch) return std::nullopt;
  if (x && is_number(call.y) && (!is_half(*x) || call.torch_matches_half_and_number)) return kTorch;
  if (y && is_number(call.x) && !is_half(*y)) return kTorch;
  return std::nullopt;
}

// Every call of an operator passes through one of these two, so they use Python's own calling
// convention, which is faster than pybind11's.

// route(*arguments)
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

// elementwise_route(the fields of an ElementwiseCall), which gives a route or None
PyObject* elementwise_route(PyObject*, PyObject* const* args, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 6, "elementwise_route() takes x, y, axis and three flags");
  const std::optional<Route> route = route_of_elementwise({
      .x = args[0],
      .y = args[1],
      .axis = args[2],
      .torch_matches_half_tensors = args[3] == Py_True,
      .torch_matches_half_and_number = args[4] == Py_True,
      .is_sum = args[5] == Py_True,
  });
  if (!route) Py_RETURN_NONE;
  return PyLong_FromLong(*route);
  END_HANDLE_TH_ERRORS
}

template <auto* Function>
PyMethodDef fast_call(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Function)),
          METH_FASTCALL};
}

PyMethodDef route_methods[] = {
    fast_call<route>("route"),
    fast_call<elementwise_route>("elementwise_route"),
    {},  // ends the list
};

}  // namespace

bool thread_runs_kernels() {
  return route_of_thread() == kKernel;
}

const at::Tensor* as_tensor_for_kernels(PyObject* value) {
  const at::Tensor* const tensor =
      THPVariable_CheckExact(value) ? as_plain_floating_tensor(value) : nullptr;
  return tensor && route_of_tensor(*tensor, kKernel) == kKernel ? tensor : nullptr;
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define_constant("KERNEL", kKernel);
  define_constant("AUTOGRAD", kAutograd);
  define_constant("NO_KERNEL", kNoKernel);
  define_constant("TRACED", kTraced);
  define_constant("REFERENCE", kReference);
  define_constant("TORCH", kTorch);
  bindings().push_back(
      [](py::module_& module) { PyModule_AddFunctions(module.ptr(), route_methods); });
}

}  // namespace tpo::ops
