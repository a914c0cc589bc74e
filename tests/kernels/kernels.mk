# Test builds.
#   $(OUT)/emulation.so   csrc/cuda as C++, under AddressSanitizer, for `pytest --kernels`
#   $(OUT)/sanitized.so   the whole CPU library, under AddressSanitizer and UBSan
OUT ?= build/test-kernels
TORCH_HOME ?=
PYTHON_INCLUDE ?=
CCACHE := $(shell command -v ccache)

FLAGS := -std=c++20 -O1 -fPIC -ffp-contract=off -MMD -Wno-psabi -Icsrc -isystem $(TORCH_HOME)/include
ASAN := -g1 -fsanitize=address,alignment -fno-sanitize-recover=all
UBSAN := -fsanitize=undefined -fno-sanitize=vptr
CPU := $(if $(filter x86_64,$(shell uname -m)),-mavx2 -mfma -mf16c -DCPU_CAPABILITY_AVX2)

EMULATION := $(patsubst %,$(OUT)/%.o,$(shell find csrc/cuda -name '*.cu') $(wildcard tests/kernels/emulation/*.c*))
SANITIZED_LOOPS := $(patsubst %,$(OUT)/%.o,$(shell find csrc/cpu -name '*.cpp'))
SANITIZED := $(OUT)/operators.o $(SANITIZED_LOOPS)

$(OUT)/emulation.so: $(EMULATION)
	$(CXX) -shared -Wl,-Bsymbolic $(ASAN) $^ -o $@

$(OUT)/sanitized.so: $(SANITIZED)
	$(CXX) -shared -Wl,-Bsymbolic $(ASAN) $(UBSAN) $^ -o $@ \
	  -L$(TORCH_HOME)/lib -lc10 -ltorch_cpu -ltorch_python

$(EMULATION): EXTRA = -Itests/kernels/emulation/include -fno-strict-aliasing $(if $(filter %.cu,$<),$(ASAN))
# Without forced inlining, which under sanitizers takes many minutes to compile.
$(SANITIZED_LOOPS): EXTRA = $(ASAN) $(UBSAN) $(CPU) -DCPU_CAPABILITY=SANITIZED \
  -Dflatten=unused -Dalways_inline=unused

$(OUT)/%.o: %
	@mkdir -p $(@D)
	$(CCACHE) $(CXX) $(FLAGS) $(EXTRA) -x c++ -c $< -o $@

# One translation unit, as in the real build. Optimising it would take minutes.
OPERATORS := $(shell find csrc/ops csrc/prepared -name '*.cpp') csrc/bindings.cpp csrc/core/registry.cpp
$(OUT)/operators.o: tests/kernels/sanitized/instruction_set.cpp $(OPERATORS)
	@mkdir -p $(@D)
	$(CCACHE) $(CXX) $(FLAGS) -O0 $(ASAN) $(UBSAN) -fvisibility=hidden -isystem $(PYTHON_INCLUDE) \
	  -DTORCH_EXTENSION_NAME=_C $(addprefix -include ,$(OPERATORS)) -c $< -o $@

-include $(EMULATION:.o=.d) $(SANITIZED:.o=.d)
