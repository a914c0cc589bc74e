// The CPU kernels again, to be built under sanitizers and put in the place of the usual ones.
#include "cpu/kernels.cpp"

extern "C" void install_kernels() {
  tpo::CPU_CAPABILITY::register_kernels();
}
