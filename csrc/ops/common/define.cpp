#include "ops/common/define.h"

namespace tpo::ops {
namespace {

// Reads the options that came as 0-d tensors, and calls the overload that takes floats.
void call_with_floats(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto float_overload =
      c10::Dispatcher::singleton().findSchemaOrThrow(op.schema().name().c_str(), "");
  const auto& arguments = float_overload.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].type()->kind() != c10::TypeKind::FloatType) continue;
    c10::IValue& option = torch::jit::peek(stack, i, arguments.size());
    option = option.toTensor().item<double>();
  }
  float_overload.callBoxed(stack);
}

// Defines the overload `name.tensor_options`, in which each float argument is a 0-d tensor. A
// compiled graph fixes its floats, so one that changes must come as a tensor. A CUDA graph would
// fix the tensor's value too, so the overload is tagged as unsafe for those.
void define_tensor_options(torch::Library& library, const std::string& name,
                           std::string arguments) {
  const std::string kFloat = "float ";
  size_t position = arguments.find(kFloat);
  if (position == std::string::npos) return;
  while (position != std::string::npos) {
    arguments.replace(position, kFloat.size(), "Tensor ");
    position = arguments.find(kFloat);
  }
  const std::string overload = name + ".tensor_options";
  library.def((overload + arguments).c_str(),
              {at::Tag::pt2_compliant_tag, at::Tag::cudagraph_unsafe});
  for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl(
        overload.c_str(),
        torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<call_with_floats>()));
  }
}

}  // namespace

std::vector<Binding>& bindings() {
  static std::vector<Binding> all;
  return all;
}

std::string register_operator(torch::Library& library, const std::string& schema,
                              torch::CppFunction&& cpu,
                              [[maybe_unused]] torch::CppFunction&& cuda) {
  const std::string name = schema.substr(0, schema.find('('));
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  library.impl(name.c_str(), std::move(cpu));
#ifdef WITH_CUDA
  library.impl(name.c_str(), std::move(cuda));
#endif
  define_tensor_options(library, name, schema.substr(name.size()));
  return name;
}

void define_constant(const char* name, int64_t value) {
  bindings().push_back([name, value](py::module_& module) { module.attr(name) = value; });
}

}  // namespace tpo::ops
