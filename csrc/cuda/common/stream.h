// Keeps the CUDA headers of torch out of every other file.
#pragma once

namespace tpo::cuda {

// torch's current stream on the current device.
void* current_stream();

}  // namespace tpo::cuda
