// For `pytest --kernels`. With RECORD_JOBS, writes each job to that file before running it. With
// PLAY_RESULTS, takes each job's results from that file instead, so the tests judge the replay.
#include <c10/core/CPUAllocator.h>

#include <cstring>
#include <set>

#include "format.h"
#include "jobs/cpu_only.h"
#include "jobs/formulas.h"
#include "jobs/own_loops.h"

namespace tpo::replay {
namespace {

// Never reuses memory, so the same tests give the same addresses each time.
struct Arena : c10::Allocator {
  std::map<char*, size_t> sizes;
  char* next = kArena;

  c10::DataPtr allocate(size_t bytes) override {
    char* const data = next;
    next += (bytes + 63) / 64 * 64 + kGuardBytes;
    require(next <= kArena + kArenaBytes, "the arena is full");
    std::memset(data, 0xff, sizes[data] = bytes);  // NaN, where a kernel forgets to write
    return {data, data, c10::detail::deleteNothing, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  // Any word that points into an allocation is taken for a pointer.
  void find_pointers(const void* object, size_t bytes, std::set<char*>& found) const {
    for (size_t at = 0; at + sizeof(char*) <= bytes; at += sizeof(char*)) {
      char* word;
      std::memcpy(&word, static_cast<const char*>(object) + at, sizeof(word));
      if (word >= kArena && word < next) found.insert(std::prev(sizes.upper_bound(word))->first);
    }
  }
};

Arena& arena = *new Arena;
Stream stream;
bool records;
// What each allocation held after the last job that pointed to it. While that stays, the replay
// keeps its own version, since the layout of a CRF's history depends on the instruction set.
std::map<char*, std::string> left_by_jobs;

std::string contents_of(char* data) {
  return std::string(data, arena.sizes[data]);
}

// Returns the allocations that it points to.
template <class Job>
std::set<char*> write_job(const Job& job, Map* map) {
  std::string bytes(reinterpret_cast<const char*>(&job), sizeof(Job));
  std::set<char*> found;
  if constexpr (requires { job.map; }) {
    const Map* const on_stack = &job.map;
    *map = job.map;
    bytes.replace(bytes.find(reinterpret_cast<const char*>(&on_stack), 0, sizeof(map)), sizeof(map),
                  reinterpret_cast<const char*>(&map), sizeof(map));
    for (const Operand& in : map->in) arena.find_pointers(&in.data, sizeof(void*), found);
    for (const Operand& out : map->out) arena.find_pointers(&out.data, sizeof(void*), found);
  }
  arena.find_pointers(bytes.data(), bytes.size(), found);
  stream.put_text(typeid(Job).name());
  stream.put_text(bytes);
  for (char* data : found) {
    if (left_by_jobs[data] != contents_of(data)) stream.put_span({data, arena.sizes[data]});
  }
  stream.put_span({});
  for (char* data : found) stream.put(Span{data, arena.sizes[data]});
  stream.put(Span{});
  std::fflush(stream.file);
  return found;
}

template <class Job>
Kernel<Job> host_kernel;

template <class Job>
void intercept(const Job& job, Context& context) {
  Map* const map = static_cast<Map*>(arena.allocate(sizeof(Map)).get());
  if (records) {
    const std::set<char*> used = write_job(job, map);
    HeapContext own;
    host_kernel<Job>(job, own);
    context.bad_label = own.bad_label;
    for (char* data : used) left_by_jobs[data] = contents_of(data);
  } else {
    require(stream.get_text() == typeid(Job).name(), "the tests ran other jobs than were recorded");
    context.bad_label = stream.get<bool>();
    while (stream.get_span().data) {
    }
  }
}

template <class... Job>
void intercept_all(JobList<Job...>) {
  ((host_kernel<Job> = reinterpret_cast<Kernel<Job>>(kernel_slots().at(typeid(Job).name()).cpu),
    register_kernel<Job>(&KernelSlot::cpu, intercept<Job>)),
   ...);
}

}  // namespace

extern "C" void install_kernels() {
  records = std::getenv("RECORD_JOBS");
  stream.file =
      std::fopen(std::getenv(records ? "RECORD_JOBS" : "PLAY_RESULTS"), records ? "wb" : "rb");
  require(stream.file, "cannot open RECORD_JOBS or PLAY_RESULTS");
  map_arena();
  c10::SetCPUAllocator(&arena, 1);
  intercept_all(Joined<Joined<LossJobs, ElementwiseJobs>, OwnLoopJobs>{});
  intercept_all(CpuOnlyJobs{});
}

}  // namespace tpo::replay
