#pragma once

namespace tpo::cuda {

// torch's current stream on the current device.
void* current_stream();

}  // namespace tpo::cuda
