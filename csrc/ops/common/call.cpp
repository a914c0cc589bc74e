#include "ops/common/call.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>
#include <sys/mman.h>

#include <charconv>

#include "cuda/common/stream.h"

namespace tpo::ops {
namespace {

// Faulting in a large fresh output 4 KB at a time costs more than computing it.
Tensor with_huge_pages(Tensor tensor) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (tensor.is_cpu() && tensor.nbytes() >= kHugePagesFrom) {
    const auto data = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
    // The whole huge pages that lie inside the tensor.
    const uintptr_t begin = (data + kHugePage - 1) & -kHugePage;
    const uintptr_t end = (data + tensor.nbytes()) & -kHugePage;
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
#endif
  return tensor;
}

std::optional<DType> find_dtype(at::ScalarType dtype) {
  // clang-format off
  switch (dtype) {
    case at::kFloat: return DType::F32;
    case at::kDouble: return DType::F64;
    case at::kHalf: return DType::F16;
    case at::kBFloat16: return DType::BF16;
    case at::kBool: case at::kByte: return DType::U8;
    case at::kChar: return DType::I8;
    case at::kShort: return DType::I16;
    case at::kUInt16: return DType::U16;
    case at::kInt: return DType::I32;
    case at::kUInt32: return DType::U32;
    case at::kLong: return DType::I64;
    case at::kUInt64: return DType::U64;
    default: return std::nullopt;
  }
  // clang-format on
}

}  // namespace

Call::Call(const char* name, std::initializer_list<const Tensor*> tensors)
    : name(name), device_((*tensors.begin())->device()) {
  for (const Tensor* tensor : tensors) {
    TORCH_CHECK(!tensor || tensor->device() == device_, name,
                ": Expected all tensors to be on the same device, but found at least two devices, ",
                device_, " and ", tensor->device());
  }
#ifdef WITH_CUDA
  if (device_.is_cuda()) {
    guard_.reset_device(device_);
    stream = cuda::current_stream();
  }
#endif
}

DType Call::real(const Tensor& tensor, const char* argument) const {
  const auto found = find_dtype(tensor.scalar_type());
  TORCH_CHECK_TYPE(found, name, ": ", argument, " should have a real dtype or bool, but got ",
                   tensor.scalar_type());
  return *found;
}

DType Call::floating(at::ScalarType dtype, const char* argument) const {
  TORCH_CHECK_TYPE(is_floating(dtype), name, ": ", argument,
                   " should be float32, float64, float16 or bfloat16, but got ", dtype);
  return *find_dtype(dtype);
}

void Call::expect_axis(const Tensor& tensor, int64_t axis) const {
  TORCH_CHECK_VALUE(axis >= 0 && axis < tensor.dim(), name, ": axis should be from 0 to ",
                    tensor.dim() - 1, ", but got ", axis);
}

void Call::expect_shape(const Tensor& tensor, at::IntArrayRef shape, const char* argument) const {
  TORCH_CHECK_VALUE(tensor.sizes() == shape, name, ": ", argument, " should have shape ", shape,
                    ", but got ", tensor.sizes());
}

Tensor Call::counts(const Tensor& tensor, int64_t size, const char* argument) const {
  TORCH_CHECK_TYPE(isIntegralType(tensor.scalar_type(), /*includeBool=*/false), name, ": ",
                   argument, " should hold integers, but got ", tensor.scalar_type());
  expect_shape(tensor, {size}, argument);
  // A GPU reads pinned memory later, when the caller may have refilled it, so that is copied now.
  const bool on_other_device = tensor.device() != device_;
  return tensor.to(at::kLong, /*non_blocking=*/false, /*copy=*/on_other_device).contiguous();
}

Tensor Call::empty(at::IntArrayRef shape, at::ScalarType dtype) const {
  return with_huge_pages(at::empty(shape, at::device(device_).dtype(dtype)));
}

Tensor Call::empty(at::IntArrayRef shape, at::IntArrayRef strides, at::ScalarType dtype) const {
  return with_huge_pages(at::empty_strided(shape, strides, at::device(device_).dtype(dtype)));
}

Tensor Call::empty_like(const Tensor& model, at::ScalarType dtype) const {
  if (model.is_non_overlapping_and_dense()) return empty(model.sizes(), model.strides(), dtype);
  return with_huge_pages(at::empty_like(model, dtype));
}

void* Call::scratch(size_t bytes) {
  return scratch_.emplace_back(empty({int64_t(bytes)}, at::kByte)).mutable_data_ptr();
}

void Call::reject_class_index(const Tensor& label, int64_t classes,
                              std::optional<int64_t> ignored) const {
  const Tensor values = label.to(at::kDouble);
  const Tensor in_range = values.ge(0).logical_and(values.lt(classes));
  Tensor valid = in_range.logical_and(values.eq(values.floor()));
  std::string or_ignored;
  if (ignored) {
    valid = valid.logical_or(values.eq(*ignored));
    or_ignored = c10::str(", or ignore_index (", *ignored, ")");
  }
  TORCH_CHECK_INDEX(false, name, ": label should hold whole class indices from 0 to ", classes - 1,
                    or_ignored, ", but got ", first_where(label, valid.logical_not()));
}

std::string first_where(const Tensor& tensor, const Tensor& mask) {
  const int64_t index = mask.reshape(-1).to(at::kByte).argmax().item<int64_t>();
  const Tensor value = tensor.reshape(-1)[index];
  if (value.scalar_type() == at::kUInt64) return std::to_string(value.item().toUInt64());
  if (!value.is_floating_point()) return std::to_string(value.item<int64_t>());
  char text[32];  // the longest double takes 24 characters
  char* const end = std::to_chars(text, std::end(text), value.item<double>()).ptr;
  return std::string(text, end);
}

Tensor per_class(const Call& call, const OptionalTensor& values, int64_t classes,
                 at::ScalarType dtype, const char* argument) {
  if (!pointer(values)) return {};
  call.real(*values, argument);
  call.expect_shape(*values, {classes}, argument);
  return values->to(at::toOpMathType(dtype)).contiguous();
}

Tensor with_layout_of(const Call& call, const Tensor& tensor, const Tensor& model) {
  for (int64_t d = 0; d < model.dim(); ++d) {
    if (model.size(d) > 1 && tensor.stride(d) != model.stride(d)) {
      return call.empty_like(model, tensor.scalar_type()).copy_(tensor);
    }
  }
  return tensor;
}

}  // namespace tpo::ops
