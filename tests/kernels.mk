# Test builds of the kernels, which `pytest --kernels` puts in the place of the CPU's.
#   $(OUT)/emulation.so   csrc/cuda as C++, under AddressSanitizer
#   $(OUT)/sanitized.so   csrc/cpu, under AddressSanitizer and UBSan
OUT ?= build/test-kernels
TORCH_INCLUDE ?=
CCACHE := $(shell command -v ccache)

FLAGS := -std=c++20 -O1 -fPIC -ffp-contract=off -MMD -Wno-psabi -Icsrc -isystem $(TORCH_INCLUDE)
ASAN := -g1 -fsanitize=address,alignment -fno-sanitize-recover=all
UBSAN := -fsanitize=undefined -fno-sanitize=vptr
CPU := $(if $(filter x86_64,$(shell uname -m)),-mavx2 -mfma -mf16c -DCPU_CAPABILITY_AVX2)

EMULATION := $(patsubst %,$(OUT)/%.o,$(wildcard csrc/cuda/*.cu tests/emulation/*.c*))
SANITIZED := $(OUT)/tests/sanitized/install_kernels.cpp.o

$(OUT)/emulation.so: $(EMULATION)
	$(CXX) -shared -Wl,-Bsymbolic $(ASAN) $^ -o $@

$(OUT)/sanitized.so: $(SANITIZED)
	$(CXX) -shared -Wl,-Bsymbolic -fopenmp $(ASAN) $(UBSAN) $^ -o $@

$(EMULATION): EXTRA = -Itests/emulation/include -fno-strict-aliasing $(if $(filter %.cu,$<),$(ASAN))
# Without `flatten`, which under sanitizers takes many minutes to compile.
$(SANITIZED): EXTRA = $(ASAN) $(UBSAN) -fopenmp $(CPU) -DCPU_CAPABILITY=SANITIZED -Dflatten=unused

$(OUT)/%.o: %
	@mkdir -p $(@D)
	$(CCACHE) $(CXX) $(FLAGS) $(EXTRA) -x c++ -c $< -o $@

-include $(EMULATION:.o=.d) $(SANITIZED:.o=.d)
