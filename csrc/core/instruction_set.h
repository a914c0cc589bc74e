#pragma once

namespace tpo {

// The instruction set whose kernels were registered when the library was loaded.
const char* instruction_set();

}  // namespace tpo
