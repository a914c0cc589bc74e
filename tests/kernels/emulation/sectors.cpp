// Counts the 32-byte sectors that warps touch, beside the bytes that they ask for.
//
// A request is what the lanes of a warp access the n-th time that each reaches one place in the
// code.
#include <cuda_runtime.h>

#include <map>
#include <tuple>

namespace emulation {
namespace {

constexpr int kWarp = 32, kSector = 32;

using Place = const void*;
std::map<std::pair<unsigned, Place>, int> visits;  // by thread
// By warp, place and visit: from each sector to a mask of its wanted bytes.
std::map<std::tuple<unsigned, Place, int>, std::map<uintptr_t, uint32_t>> requests;
int64_t touched_bytes, wanted_bytes;

}  // namespace

bool counts_sectors = false;

void note_access(const void* address, int bytes) {
  const Place place = __builtin_return_address(0);
  const auto start = reinterpret_cast<uintptr_t>(address);
  // No thread moves more than 16 bytes at once.
  for (int done = 0; done < bytes; done += 16) {
    auto& request = requests[{threadIdx.x / kWarp, place, visits[{threadIdx.x, place}]++}];
    const uint32_t mask = (1u << std::min(bytes - done, 16)) - 1;
    request[(start + done) / kSector] |= mask << (start + done) % kSector;
  }
}

void finish_requests() {
  for (const auto& [key, sectors] : requests) {
    touched_bytes += kSector * sectors.size();
    for (const auto& [sector, mask] : sectors) wanted_bytes += __builtin_popcount(mask);
  }
  requests.clear();
  visits.clear();
}

extern "C" void start_counting_sectors() {
  touched_bytes = wanted_bytes = 0;
  counts_sectors = true;
}

extern "C" void stop_counting_sectors(int64_t* touched, int64_t* wanted) {
  *touched = touched_bytes, *wanted = wanted_bytes;
  counts_sectors = false;
}

}  // namespace emulation
