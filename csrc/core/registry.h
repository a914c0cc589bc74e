// Joins each kind of job to its kernel on each device.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <type_traits>
#include <typeinfo>

#define TPO_EXPORT __attribute__((visibility("default")))
// A shared library may leave a symbol undefined until it is loaded, but not a hidden one.
#define TPO_MUST_LINK __attribute__((visibility("hidden")))

namespace tpo {

// What a kernel may ask of its caller.
class Context {
 public:
  // Memory from torch's allocator that lives until the operator returns.
  virtual void* scratch(size_t bytes) = 0;

  template <class Item>
  Item* scratch_for(size_t count) {
    return static_cast<Item*>(scratch(count * sizeof(Item)));
  }

  void* stream = nullptr;
  bool bad_label = false;  // set by CPU kernels; CUDA kernels assert instead

 protected:
  ~Context() = default;
};

template <class Job>
using Kernel = void (*)(const Job&, Context&);

struct KernelSlot {
  void (*cpu)() = nullptr;
  void (*cuda)() = nullptr;
};

// By the name of the job's type. It is filled while the library loads, and only read after that.
TPO_EXPORT std::map<std::string, KernelSlot>& kernel_slots();

template <class Job>
void register_kernel(void (*KernelSlot::*device)(), Kernel<Job> kernel) {
  kernel_slots()[typeid(Job).name()].*device = reinterpret_cast<void (*)()>(kernel);
}

template <class... Jobs>
struct JobList {
  template <class Job>
  static constexpr bool has = (std::is_same_v<Job, Jobs> || ...);
};

template <class... A, class... B>
JobList<A..., B...> join(JobList<A...>, JobList<B...>);

template <class A, class B>
using Joined = decltype(join(A{}, B{}));

}  // namespace tpo
