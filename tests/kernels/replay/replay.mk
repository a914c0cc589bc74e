# $(OUT)/recorder.so, and the replay for each instruction set that needs an emulator.
OUT ?= build/replay
TORCH_HOME ?=
CCACHE := $(shell command -v ccache)

# As in build_support/extension.py.
FLAGS := -std=c++20 -O3 -ffp-contract=off -Wno-psabi -MMD -Icsrc -isystem $(TORCH_HOME)/include
AVX512 := -mavx2 -mfma -mf16c -mtune=haswell -mavx512f -mavx512bw -mavx512vl -mavx512dq
SOURCES := $(shell find csrc/cpu -name '*.cpp') csrc/core/registry.cpp $(addprefix tests/kernels/replay/,replay.cpp without_torch.cpp)

COMPILER_avx512 := $(CXX) $(AVX512) -DCPU_CAPABILITY=AVX512 -DCPU_CAPABILITY_AVX512
COMPILER_neon := aarch64-linux-gnu-g++ -DCPU_CAPABILITY=DEFAULT

define replay_for
$(OUT)/$(1)/replay: $(SOURCES:%=$(OUT)/$(1)/%.o)
	$(COMPILER_$(1)) -static -s $$^ -o $$@

$(OUT)/$(1)/%.o: %
	@mkdir -p $$(@D)
	$(CCACHE) $(COMPILER_$(1)) $(FLAGS) -c $$< -o $$@

-include $(SOURCES:%=$(OUT)/$(1)/%.d)
endef
$(foreach name,avx512 neon,$(eval $(call replay_for,$(name))))

$(OUT)/recorder.so: tests/kernels/replay/recorder.cpp
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) -O1 -shared -fPIC $< -o $@ -L$(TORCH_HOME)/lib -lc10

$(OUT)/avx512/init: tests/kernels/replay/init.cpp
	@mkdir -p $(@D)
	$(CXX) -O2 -static -s $< -o $@

-include $(OUT)/recorder.d
