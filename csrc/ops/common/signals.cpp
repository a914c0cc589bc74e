// Lets a long CPU kernel run Python's signal handlers, and so raise KeyboardInterrupt.
#include <sys/syscall.h>
#include <unistd.h>

#include "ops/common/call.h"

namespace tpo::ops {
namespace {

void run_python_signal_handlers() {
  // Python runs them on the main thread alone, so no other thread need wait for the GIL.
  if (syscall(SYS_gettid) != getpid()) return;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  run_signal_handlers = run_python_signal_handlers;
}

}  // namespace tpo::ops
