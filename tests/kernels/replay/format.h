// What passes between the recorder and the replay. Tensors lie at the same addresses on both
// sides, so a job is just its bytes.
//
//   jobs:     for each, its name, its bytes and its spans
//   results:  for each job, its name, whether it saw a bad label, and the spans that it changed
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "core/registry.h"

namespace tpo::replay {

inline char* const kArena = reinterpret_cast<char*>(uintptr_t{1} << 36);
constexpr size_t kArenaBytes = size_t{1} << 34;
constexpr size_t kGuardBytes = 64;  // after each span, which no kernel may write

inline void require(bool condition, const char* message) {
  if (condition) return;
  std::fprintf(stderr, "replay: %s\n", message);
  std::abort();
}

inline void map_arena() {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  require(mmap(kArena, kArenaBytes, PROT_READ | PROT_WRITE, flags, -1, 0) == kArena,
          "cannot map the arena");
}

// Scratch stays out of the arena, where the passes that run no kernel would lack it.
struct HeapContext final : Context {
  std::vector<std::unique_ptr<char[]>> blocks;
  void* scratch(size_t bytes) override { return blocks.emplace_back(new char[bytes]).get(); }
};

struct Span {
  char* data;
  size_t size;
};

struct Stream {
  std::FILE* file;

  template <class T>
  void put(const T& value) const {
    std::fwrite(&value, sizeof(T), 1, file);
  }

  void put_text(const std::string& text) const {
    put(text.size());
    std::fwrite(text.data(), 1, text.size(), file);
  }

  // A list of spans ends with an empty Span.
  void put_span(const Span& span) const {
    put(span);
    if (span.data) std::fwrite(span.data, 1, span.size, file);
  }

  template <class T>
  T get() const {
    T value;
    read(&value, sizeof(T));
    return value;
  }

  std::string get_text() const {
    std::string text(get<size_t>(), 0);
    read(text.data(), text.size());
    return text;
  }

  // Also fills the span's memory.
  Span get_span() const {
    const Span span = get<Span>();
    if (span.data) read(span.data, span.size);
    return span;
  }

  bool at_end() const { return std::ungetc(std::fgetc(file), file) == EOF; }

 private:
  void read(void* to, size_t size) const {
    require(std::fread(to, 1, size, file) == size, "the file ends early");
  }
};

}  // namespace tpo::replay
