#include "ops/define.h"

namespace tpo::ops {
namespace {

[[maybe_unused]] void explain_missing_cuda(const c10::OperatorHandle& op, torch::jit::Stack*) {
  TORCH_CHECK(false, op.schema().name(),
              ": got a CUDA tensor, but this package was built without CUDA. Install the CUDA "
              "toolkit that matches torch.version.cuda, then in the source folder run "
              "`TORCH_PADDLE_OPS_CUDA=1 pip install --force-reinstall --no-deps --no-cache-dir .`");
}

}  // namespace

std::vector<Binding>& bindings() {
  static std::vector<Binding> all;
  return all;
}

std::string register_operator(torch::Library& library, const std::string& schema,
                              torch::CppFunction&& cpu, torch::CppFunction&& cuda) {
  const std::string name = schema.substr(0, schema.find('('));
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  library.impl(name.c_str(), std::move(cpu));
#ifndef WITH_CUDA
  cuda = torch::dispatch(c10::DispatchKey::CUDA,
                         torch::CppFunction::makeFromBoxedFunction<explain_missing_cuda>());
#endif
  library.impl(name.c_str(), std::move(cuda));
  return name;
}

void define_constant(const char* name, int64_t value) {
  bindings().push_back([name, value](py::module_& module) { module.attr(name) = value; });
}

}  // namespace tpo::ops
