#include "cuda/common/stream.h"

#include <c10/cuda/CUDAStream.h>

namespace tpo::cuda {

void* current_stream() {
  return c10::cuda::getCurrentCUDAStream().stream();
}

}  // namespace tpo::cuda
