# Builds csrc/cuda as C++, under AddressSanitizer. Run by tests/test_emulated.py.
OUT ?= build/emulation
TORCH_INCLUDE ?=
CCACHE := $(shell command -v ccache)

FLAGS := -std=c++20 -O1 -fPIC -ffp-contract=off -fno-strict-aliasing -MMD -Wno-psabi
FLAGS += -Itests/emulation/include -Icsrc -isystem $(TORCH_INCLUDE)
SANITIZE := -g1 -fsanitize=address,alignment -fno-sanitize-recover=all

SOURCES := $(wildcard csrc/cuda/*.cu tests/emulation/*.cu tests/emulation/*.cpp)
OBJECTS := $(SOURCES:%=$(OUT)/%.o)

$(OUT)/emulation.so: $(OBJECTS)
	$(CXX) -shared -Wl,-Bsymbolic $(SANITIZE) $^ -o $@

$(OUT)/%.o: %
	@mkdir -p $(@D)
	$(CCACHE) $(CXX) $(FLAGS) $(if $(filter %.cu,$<),$(SANITIZE)) -x c++ -c $< -o $@

-include $(OBJECTS:.o=.d)
