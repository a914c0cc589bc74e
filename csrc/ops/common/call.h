// Call does what every operator needs around its kernel: it guards the device, checks arguments,
// allocates, and launches a job. An operator makes one on its stack.
//
// The checks in ops/ keep a direct torch.ops call safe. The public functions check first, in
// Python, so that their errors are the same whether or not a kernel runs.
#pragma once

#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <optional>
#include <tuple>
#include <vector>

#include "jobs/cpu_only.h"
#include "jobs/cuda_only.h"
#include "jobs/formulas.h"
#include "jobs/own_loops.h"
#include "ops/common/define.h"

namespace tpo::ops {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using GradPair = std::tuple<OptionalTensor, OptionalTensor>;

template <class Job>
constexpr bool kHasKernels =
    LossJobs::has<Job> || ElementwiseJobs::has<Job> || OwnLoopJobs::has<Job> ||
    CpuOnlyJobs::has<Job> || CudaOnlyJobs::has<Job>;

// CPU outputs of at least this many bytes ask Linux for huge pages.
constexpr size_t kHugePagesFrom = 4 << 20;

// Whether kernels compute on this dtype.
inline bool is_floating(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kDouble || dtype == at::kHalf ||
         dtype == at::kBFloat16;
}

class Call final : public Context {
 public:
  // Checks that all tensors are on the device of the first. Null pointers are skipped.
  Call(const char* name, std::initializer_list<const Tensor*> tensors);

  const char* const name;  // of the operator, which starts each error message

  // The checks. `argument` is what the error message calls the tensor.

  // The dtype of a tensor, which must be floating, an integer or bool.
  DType real(const Tensor& tensor, const char* argument) const;
  // The same for a dtype that kernels must compute on.
  DType floating(at::ScalarType dtype, const char* argument) const;
  void expect_axis(const Tensor& tensor, int64_t axis) const;
  void expect_shape(const Tensor& tensor, at::IntArrayRef shape, const char* argument) const;
  // Checks that a tensor is a vector of `size` integers, and returns it as dense int64.
  Tensor counts(const Tensor& tensor, int64_t size, const char* argument) const;

  // Uninitialised tensors on the call's device.
  Tensor empty(at::IntArrayRef shape, at::ScalarType dtype) const;
  Tensor empty(at::IntArrayRef shape, at::IntArrayRef strides, at::ScalarType dtype) const;
  Tensor empty_like(const Tensor& model, at::ScalarType dtype) const;

  void* scratch(size_t bytes) override;

  // Runs a job's kernel on the call's device.
  template <class Job>
  void launch(const Job& job) {
    static_assert(kHasKernels<Job>, "add the job to jobs/formulas.h or jobs/own_loops.h");
    static const KernelSlot& slot = kernel_slots().at(typeid(Job).name());
    const auto kernel = device_.is_cpu() ? slot.cpu : slot.cuda;
    TORCH_CHECK_NOT_IMPLEMENTED(kernel, name, ": no kernel for ", device_);
    reinterpret_cast<Kernel<Job>>(kernel)(job, *this);
  }

  // Raises IndexError for the first label that is neither a class nor `ignored`.
  [[noreturn]] void reject_class_index(const Tensor& label, int64_t classes,
                                       std::optional<int64_t> ignored = {}) const;

 private:
  const c10::Device device_;
  c10::OptionalDeviceGuard guard_;
  std::vector<Tensor> scratch_;
};

// Null if the tensor is absent or undefined.
inline const Tensor* pointer(const OptionalTensor& tensor) {
  return tensor && tensor->defined() ? &*tensor : nullptr;
}

// Exempts a CPU tensor from Call's device check. It is for small tensors of counts, which may stay
// on the CPU beside tensors on a GPU.
inline const Tensor* unless_on_cpu(const Tensor* tensor) {
  return tensor && tensor->is_cpu() ? nullptr : tensor;
}

inline const void* data_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr() : nullptr;
}

// For an error message: the first value where a mask is set, with enough digits to identify it.
std::string first_where(const Tensor& tensor, const Tensor& mask);

// Checks an optional vector of one value for each class, and returns it dense and in the type that
// `dtype` is computed in. If it is absent, the result is undefined.
Tensor per_class(const Call& call, const OptionalTensor& values, int64_t classes,
                 at::ScalarType dtype, const char* argument);

// `tensor`, or a copy if it has gaps or overlaps.
inline Tensor as_dense(const Call& call, const Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return tensor;
  return call.empty_like(tensor, tensor.scalar_type()).copy_(tensor);
}

// `tensor` with the strides of `model`, which is dense; copied only if they differ.
Tensor with_layout_of(const Call& call, const Tensor& tensor, const Tensor& model);

}  // namespace tpo::ops
