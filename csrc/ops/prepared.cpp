// PreparedRun, which makes a stretch of an optimised model's calls in one call from Python.
// prepared/plan.h explains runs and plans. It is the CPU's, and ops/launched has a GPU's.
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/record_function.h>

#include <list>

#include "ops/common/runs.h"
#include "prepared/plan.h"

namespace tpo::ops {
namespace {

using prepared::Buffer, prepared::List, prepared::Plan, prepared::Value, prepared::View;

constexpr size_t kMostPlans = 64;
// A thread keeps an arena of up to this size between calls, since fresh pages cost as much as the
// work on them.
constexpr size_t kMostKeptBytes = 256 << 20;
thread_local Tensor kept_arena;

bool is_float32_on_cpu(const Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat;
}

View view_of(const Tensor& tensor, int64_t buffer) {
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  return {{buffer}, {sizes.begin(), sizes.end()}, {strides.begin(), strides.end()}};
}

// The memory of one call, and the work in it. It needs no GIL.
class Execution {
 public:
  // `tensors` are those of the given buffers.
  Execution(const Plan& plan, std::vector<Tensor> tensors)
      : plan_(plan), tensors_(std::move(tensors)) {}

  void run() {
    RECORD_FUNCTION("torch_paddle_ops::prepared_run", c10::ArrayRef<const c10::IValue>{});
    const Tensor on_cpu = tensors_.back();
    Call call("prepared_run", {&on_cpu});
    // Taking it keeps it from a signal handler that calls a model.
    Tensor arena = std::move(kept_arena);
    if (!arena.defined() || arena.numel() < plan_.arena_floats) {
      arena.reset();
      arena = call.empty({plan_.arena_floats}, at::kFloat);
    }
    const std::vector<float*> pointers = point_buffers(call, arena.mutable_data_ptr<float>());
    const prepared::Memory memory{pointers.data(), at::get_num_threads()};
    for (const prepared::Step& step : plan_.steps) {
      RECORD_FUNCTION(step.name, std::vector<c10::IValue>{at::IntArrayRef(step.sizes)});
      step.launch(memory, call);
    }
    if (arena.nbytes() <= kMostKeptBytes) kept_arena = std::move(arena);
  }

  py::object to_python(const Value& value) const {
    if (value.is<int64_t>()) return py::int_(value.integer());
    if (value.is<List>()) {
      py::list items;
      for (const Value& item : value.as<List>()) items.append(to_python(item));
      return items;
    }
    const View& view = value.as<View>();
    const Tensor& whole = tensors_[view.address.buffer];
    const at::AutoDispatchBelowADInplaceOrView as_a_tensor_of_its_own;
    return py::cast(
        whole.as_strided(view.sizes, view.strides, whole.storage_offset() + view.address.offset));
  }

 private:
  std::vector<float*> point_buffers(const Call& call, float* arena) {
    tensors_.resize(plan_.buffers.size());
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const Buffer& buffer = plan_.buffers[i];
      if (buffer.kind != Buffer::kResult) continue;
      tensors_[i] = buffer.holds_int64 ? call.empty({buffer.floats / 2}, at::kLong)
                                       : call.empty({buffer.floats}, at::kFloat);
    }
    std::vector<float*> pointers(tensors_.size());
    for (size_t i = 0; i < pointers.size(); ++i) pointers[i] = start_of(i, arena);
    return pointers;
  }

  float* start_of(int64_t index, float* arena) const {
    if (index == Buffer::kArena) return arena;
    const Tensor& own = tensors_[index];
    if (own.defined()) return static_cast<float*>(const_cast<void*>(own.const_data_ptr()));
    const Buffer& buffer = plan_.buffers[index];
    return start_of(buffer.host, arena) + buffer.place;
  }

  const Plan& plan_;
  std::vector<Tensor> tensors_;
};

// The GIL guards its cache.
class PreparedRun {
 public:
  // An instruction is a name and its arguments. The last two lists are for a ModelWatch.
  PreparedRun(const py::list& instructions, const py::list& results, const py::list& expected,
              const py::list& hooks)
      : watch_(expected, hooks) {
    try {
      for (const py::handle each : instructions) {
        const auto [name, arguments] = each.cast<std::pair<std::string, py::list>>();
        instructions_.push_back({prepared::find_rule(name), from_python(arguments).as<List>()});
        prepared::require(instructions_.back().rule);
      }
      results_ = from_python(results).as<List>();
    } catch (const prepared::Declined&) {
      instructions_.clear();
    }
  }

  // The list of results, or None if the ordinary calls must run, or NotImplemented if it is stale.
  py::object call(const py::tuple& inputs) {
    if (!runs_are_possible(inputs) || at::autocast::is_autocast_enabled(at::kCPU))
      return py::none();
    if (is_stale()) return py::reinterpret_borrow<py::object>(Py_NotImplemented);
    if (instructions_.empty() || watch_.has_hooks()) return py::none();
    std::vector<Tensor> tensors = weights_;
    std::vector<int64_t> key;
    for (const py::handle each : inputs) {
      if (PyLong_CheckExact(each.ptr())) {
        key.insert(key.end(), {-1, each.cast<int64_t>()});
        continue;
      }
      const Tensor* const tensor = as_run_input(each.ptr());
      if (!is_float32_on_cpu(*tensor)) return py::none();
      tensors.push_back(*tensor);
      key.push_back(tensor->dim());
      for (const auto numbers : {tensor->sizes(), tensor->strides()}) {
        key.insert(key.end(), numbers.begin(), numbers.end());
      }
    }
    const std::shared_ptr<const Plan> plan = plan_for(key, inputs);
    if (!plan || tensors.empty()) return py::none();

    Execution execution(*plan, std::move(tensors));
    HANDLE_TH_ERRORS
    const py::gil_scoped_release release;
    execution.run();
    END_HANDLE_TH_ERRORS_PYBIND
    return execution.to_python({plan->results});
  }

  size_t plan_count() const { return plans_.size(); }

 private:
  Value from_python(const py::handle value) {
    return value_from_python<Value>(value, [&](const Tensor& weight) {
      prepared::require(is_float32_on_cpu(weight));
      weights_.push_back(weight);
      return Value{weight_views_.emplace_back(view_of(weight, weights_.size() - 1))};
    });
  }

  bool is_stale() const {
    if (watch_.has_changed()) return true;
    // An assignment to a weight's .data keeps the tensor, and may change all else.
    for (size_t i = 0; i < weights_.size(); ++i) {
      const Tensor& weight = weights_[i];
      if (!is_float32_on_cpu(weight) || (weight.requires_grad() && c10::GradMode::is_enabled()) ||
          !weight.sizes().equals(weight_views_[i].sizes) ||
          !weight.strides().equals(weight_views_[i].strides)) {
        return true;
      }
    }
    return false;
  }

  // Null if the planner declines these inputs. The most recent plan comes first.
  std::shared_ptr<const Plan> plan_for(const std::vector<int64_t>& key, const py::tuple& inputs) {
    const auto found = std::ranges::find(plans_, key, &CachedPlan::first);
    if (found != plans_.end()) {
      plans_.splice(plans_.begin(), plans_, found);
    } else {
      plans_.emplace_front(key, new_plan(inputs));
      if (plans_.size() > kMostPlans) plans_.pop_back();
    }
    return plans_.front().second;
  }

  std::shared_ptr<const Plan> new_plan(const py::tuple& inputs) const {
    List values;
    int64_t buffers = weights_.size();
    for (const py::handle each : inputs) {
      const Tensor* const tensor = as_run_input(each.ptr());
      values.push_back(tensor ? Value{view_of(*tensor, buffers++)} : Value{each.cast<int64_t>()});
    }
    try {
      return std::make_shared<Plan>(prepared::make_plan(instructions_, results_, values, buffers));
    } catch (const prepared::Declined&) {
    } catch (const std::out_of_range&) {  // an argument or an item is missing
    }
    return nullptr;
  }

  using CachedPlan = std::pair<std::vector<int64_t>, std::shared_ptr<const Plan>>;

  ModelWatch watch_;
  std::vector<prepared::Instruction> instructions_;
  List results_;
  std::vector<Tensor> weights_;
  std::vector<View> weight_views_;
  std::list<CachedPlan> plans_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  bindings().push_back([](py::module_& module) {
    module.def("runs_are_possible", runs_are_possible);
    py::class_<PreparedRun>(module, "PreparedRun", py::module_local())
        .def(py::init<const py::list&, const py::list&, const py::list&, const py::list&>())
        .def("call", &PreparedRun::call)
        .def("plan_count", &PreparedRun::plan_count);
  });
}

}  // namespace tpo::ops
