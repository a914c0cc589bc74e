// Runs the jobs on stdin with one instruction set's kernels, and writes their results to stdout.
// It is linked statically and without torch, so that an emulator can run it.
#include <cstring>
#include <set>

#include "format.h"

namespace tpo::CPU_CAPABILITY {
void register_kernels();
}

int main() {
  using namespace tpo;
  using namespace tpo::replay;
  map_arena();
  CPU_CAPABILITY::register_kernels();
  const Stream jobs{stdin}, results{stdout};
  std::set<std::string> kinds;
  int count = 0;
  for (; !jobs.at_end(); ++count) {
    const std::string name = jobs.get_text(), bytes = jobs.get_text();
    const std::string guard(kGuardBytes, '\xa5');
    std::vector<std::pair<Span, std::string>> before;
    // First come the allocations that the tests have changed, and then a list of all the job's.
    while (jobs.get_span().data) {
    }
    for (Span span; (span = jobs.get<Span>()).data;) {
      before.emplace_back(span, std::string(span.data, span.size));
      guard.copy(span.data + span.size, kGuardBytes);
    }
    HeapContext context;
    reinterpret_cast<Kernel<char>>(kernel_slots().at(name).cpu)(*bytes.data(), context);
    kinds.insert(name);

    results.put_text(name);
    results.put(context.bad_label);
    for (const auto& [span, old] : before) {
      require(!std::memcmp(span.data + span.size, guard.data(), kGuardBytes), "a kernel overran");
      if (std::memcmp(span.data, old.data(), span.size)) results.put_span(span);
    }
    results.put_span({});
  }
  for (const auto& [name, slot] : kernel_slots()) {
    if (!kinds.count(name)) std::fprintf(stderr, "replay: no job reached %s\n", name.c_str());
  }
  require(kinds.size() == kernel_slots().size(), "add a test to test_loop_paths.py");
  std::fprintf(stderr, "replayed %d jobs of all %zu kinds\n", count, kinds.size());
}
