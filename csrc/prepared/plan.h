// A *run* is a stretch of an optimised model's calls, written as instructions. Its *plan* for one
// set of input shapes is a list of jobs, with a place in one arena for each value between them.
//
// Nothing here knows of Python or of torch's tensors. ops/prepared.cpp joins it to both.
#pragma once

#include <functional>
#include <string>

#include "core/registry.h"
#include "prepared/value.h"

namespace tpo::prepared {

struct Buffer {
  enum Kind {
    kGiven,   // a weight or an input
    kInner,   // in the arena, or in a result that is written only after its last use
    kResult,  // a tensor of its own, which goes to the caller
    kLodged,  // in its host's memory, which a step overwrites in place
  };
  static constexpr int64_t kArena = -1;

  Kind kind;
  int64_t floats = 0;
  bool holds_int64 = false;  // of which each takes the room of two floats
  int64_t first_step = -1, last_step = -1;
  int64_t host = kArena;  // or the buffer whose memory this one shares
  int64_t place = 0;      // within that memory
};

// Where each buffer lies in one call.
struct Memory {
  float* const* buffers;
  int64_t threads;

  float* operator()(const Address& address) const {
    return address.buffer < 0 ? nullptr : buffers[address.buffer] + address.offset;
  }
};

struct Step {
  const char* name;  // for the profiler
  Sizes sizes;       // likewise, of what it writes
  std::function<void(const Memory&, Context&)> launch;
};

struct Plan {
  std::vector<Buffer> buffers;  // the given ones come first
  std::vector<Step> steps;
  List results;
  int64_t arena_floats = 0;
};

class Planner;
using Rule = Value (*)(Planner&, const List& arguments);

struct Instruction {
  Rule rule;
  List arguments;
};

// Null if there is no instruction of that name.
Rule find_rule(const std::string& name);

// The registers are the inputs, and then the result of each instruction. It may throw Declined.
Plan make_plan(const std::vector<Instruction>& instructions, const List& results, List inputs,
               int64_t given_buffers);

}  // namespace tpo::prepared
