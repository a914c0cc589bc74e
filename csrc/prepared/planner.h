// What a rule uses to turn an instruction into views and jobs.
#pragma once

#include <map>

#include "jobs/between.h"
#include "prepared/plan.h"
#include "prepared/sizes.h"

namespace tpo::prepared {

class Planner {
 public:
  explicit Planner(int64_t given_buffers) { plan_.buffers.resize(given_buffers, {Buffer::kGiven}); }

  // The value as a tensor of floats.
  const View& tensor(const Value& value) const;
  View allocate(const Sizes& sizes, const Sizes& order, bool holds_int64 = false);
  // `x` itself if it lies so, and otherwise a copy.
  View dense(const View& x, const Sizes& order);
  // out = a op b, where all three have one shape. `b` may be any view for a copy.
  void combine(StridedJob::Operator op, const View& a, const View& b, const View& out);
  void copy(const View& from, const View& to) { combine(StridedJob::kCopy, from, from, to); }

  // Says that the next job, which writes all of `out`, would also be right in the memory of `x`.
  void allow_in_place(const View& x, const View& out);

  // Adds a job, whose pointers point(job, memory) fills in on each call.
  template <class Job, class Point>
  void add(const char* name, const View& written, std::initializer_list<Address> read,
           const Job& job, Point point) {
    static const auto kernel =
        reinterpret_cast<Kernel<Job>>(kernel_slots().at(typeid(Job).name()).cpu);
    note_use(written.address);
    for (const Address& each : read) note_use(each);
    const auto launch = [job, point](const Memory& memory, Context& context) {
      Job pointed = job;
      point(pointed, memory);
      kernel(pointed, context);
    };
    plan_.steps.push_back({name, written.sizes, launch});
  }

  Plan finish(List results) &&;

 private:
  void note_use(const Address& address);
  void mark_results(const List& values);
  void lodge_overwritten();
  void place_inner_buffers();

  Plan plan_;
  std::map<int64_t, int64_t, std::greater<>> overwritable_;  // by the buffer that may overwrite it
};

// Each file of rules lists its own.
using Rules = std::map<std::string, Rule>;
Rules view_rules();
Rules product_rules();
Rules between_rules();

}  // namespace tpo::prepared
