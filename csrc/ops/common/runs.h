// What the two kinds of prepared run share: how one is read from Python, and when it may run.
// models/runtime/_prepared.py builds both.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "ops/common/call.h"
#include "ops/common/route.h"
#include "prepared/value.h"

namespace tpo::ops {

// Null unless it is a plain floating tensor, with some elements, that needs no gradient.
inline const Tensor* as_run_input(PyObject* value) {
  const Tensor* const tensor = as_tensor_for_kernels(value);
  const bool is_plain = tensor && !tensor->is_neg() && !tensor->_is_zerotensor();
  return is_plain && tensor->numel() > 0 ? tensor : nullptr;
}

// False if a tracer or a mode should see each call, or if no run could take these inputs.
inline bool runs_are_possible(const py::tuple& inputs) {
  if (!thread_runs_kernels() || c10::impl::TorchDispatchModeTLS::stack_len() > 0 ||
      at::impl::torch_function_mode_enabled()) {
    return false;
  }
  for (const py::handle each : inputs) {
    if (!PyLong_CheckExact(each.ptr()) && !as_run_input(each.ptr())) return false;
  }
  return true;
}

// A register is a tuple of its index. of_weight(tensor) gives the value that stands for a tensor.
template <class Value, class OfWeight>
Value value_from_python(const py::handle value, const OfWeight& of_weight) {
  if (value.is_none()) return {};
  if (py::isinstance<py::int_>(value)) return {value.cast<int64_t>()};
  if (py::isinstance<py::float_>(value)) return {value.cast<double>()};
  if (py::isinstance<py::tuple>(value)) {
    return {prepared::Register{std::get<0>(value.cast<std::tuple<int64_t>>())}};
  }
  if (py::isinstance<py::list>(value)) {
    typename Value::List items;
    for (const py::handle item : value) items.push_back(value_from_python<Value>(item, of_weight));
    return {std::move(items)};
  }
  const Tensor* const weight = as_run_input(value.ptr());
  prepared::require(weight);
  return of_weight(*weight);
}

// Watches the model that a run was read from.
class ModelWatch {
 public:
  // Each (dict, key, value) of `expected` must hold, where None stands for no entry.
  ModelWatch(const py::list& expected, const py::list& hooks) {
    for (const py::handle each : expected) {
      const auto [dict, key, value] = each.cast<std::tuple<py::dict, py::object, py::object>>();
      expected_.push_back({dict, key, value});
    }
    for (const py::handle each : hooks) hooks_.push_back(each.cast<py::dict>());
  }

  bool has_changed() const {
    return std::ranges::any_of(expected_, [](const Entry& entry) {
      PyObject* const found = PyDict_GetItem(entry.dict.ptr(), entry.key.ptr());
      return (found ? found : Py_None) != entry.value.ptr();
    });
  }

  bool has_hooks() const {
    return std::ranges::any_of(hooks_, [](const py::dict& each) { return !each.empty(); });
  }

 private:
  struct Entry {
    py::dict dict;
    py::object key, value;
  };

  std::vector<Entry> expected_;
  std::vector<py::dict> hooks_;
};

}  // namespace tpo::ops
