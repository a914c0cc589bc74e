// Joins each kind of job to its kernel on each device.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <typeinfo>

#define TPO_EXPORT __attribute__((visibility("default")))

namespace tpo {

// What a kernel may ask of its caller.
class Context {
 public:
  // Memory from torch's allocator that lives until the operator returns.
  virtual void* scratch(size_t bytes) = 0;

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
void register_cpu(Kernel<Job> kernel) {
  kernel_slots()[typeid(Job).name()].cpu = reinterpret_cast<void (*)()>(kernel);
}

}  // namespace tpo
