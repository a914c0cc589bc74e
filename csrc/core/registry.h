// The table that joins each kind of job to its kernel on each device.
//
// A job is a struct of plain pointers and sizes that describes one piece of work (see jobs/). An
// operator fills one in, and a kernel is the function that carries it out on one device.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <type_traits>
#include <typeinfo>

#define TPO_EXPORT __attribute__((visibility("default")))
// Makes a missing definition an error at link time. A shared library may leave a symbol undefined
// until it is loaded, but not a hidden one.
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

  void* stream = nullptr;  // the cudaStream_t to launch on
  // A CPU kernel sets this on an invalid label, and the operator raises. CUDA kernels assert.
  bool bad_label = false;

 protected:
  ~Context() = default;
};

// Throws if a handler does, as Python's does on Ctrl-C. It is null in a program without Python.
extern void (*run_signal_handlers)();

template <class Job>
using Kernel = void (*)(const Job&, Context&);

// One job's kernels. Each is a Kernel<Job> with its type erased, or null.
struct KernelSlot {
  void (*cpu)() = nullptr;
  void (*cuda)() = nullptr;
};

// Keyed by the name of the job's type. It is filled while the library loads, and only read after.
TPO_EXPORT std::map<std::string, KernelSlot>& kernel_slots();

// `device` is &KernelSlot::cpu or &KernelSlot::cuda.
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

// The concatenation of two JobLists.
template <class A, class B>
using Joined = decltype(join(A{}, B{}));

}  // namespace tpo
