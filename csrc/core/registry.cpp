#include "core/registry.h"

#include <map>
#include <mutex>
#include <string>

namespace tpo {

KernelSlot& kernel_slot(const char* job_name) {
  static std::mutex mutex;
  static std::map<std::string, KernelSlot> slots;
  const std::lock_guard<std::mutex> lock(mutex);
  return slots[job_name];
}

}  // namespace tpo
