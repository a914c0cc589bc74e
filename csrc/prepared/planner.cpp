#include "prepared/planner.h"

#include <algorithm>

namespace tpo::prepared {
namespace {

constexpr int64_t kMostFloats = int64_t{1} << 40;  // so that no size in bytes overflows
constexpr int64_t kFloatsInLine = 16;

// One dimension of a StridedJob.
struct Dim {
  int64_t size = 1, a = 0, b = 0, out = 0;
};

// In the output's order, and merged where all strides allow it.
std::vector<Dim> merged_dims(const View& a, const View& b, const View& out) {
  std::vector<Dim> dims;
  for (const int64_t d : out.order()) {
    const Dim dim{out.sizes[d], a.strides[d], b.strides[d], out.strides[d]};
    if (dim.size == 1) continue;
    const auto continues = [&](int64_t Dim::* of) { return dims.back().*of == dim.*of * dim.size; };
    if (!dims.empty() && continues(&Dim::a) && continues(&Dim::b) && continues(&Dim::out)) {
      dims.back() = {dims.back().size * dim.size, dim.a, dim.b, dim.out};
    } else {
      dims.push_back(dim);
    }
  }
  if (dims.empty()) dims.push_back({1, 1, 1, 1});
  return dims;
}

// Memory that inner buffers share: the arena, or a result until its first step.
struct Room {
  int64_t host, floats, taken_from_step;
  std::vector<const Buffer*> placed = {};  // sorted by place

  // Gives the buffer the lowest place that is free for all of its steps, if there is one.
  bool take(Buffer& buffer) {
    if (buffer.floats > floats || buffer.last_step >= taken_from_step) return false;
    int64_t place = 0;
    for (const Buffer* other : placed) {
      if (other->last_step < buffer.first_step || other->first_step > buffer.last_step) continue;
      if (place + buffer.floats <= other->place) break;
      place = max(place, other->place + other->floats);
    }
    if (place + buffer.floats > floats) return false;
    buffer.host = host, buffer.place = place;
    placed.insert(std::ranges::upper_bound(placed, place, {}, &Buffer::place), &buffer);
    return true;
  }
};

}  // namespace

const View& Planner::tensor(const Value& value) const {
  require(!plan_.buffers[value.as<View>().address.buffer].holds_int64);
  return value.as<View>();
}

View Planner::allocate(const Sizes& sizes, const Sizes& order, bool holds_int64) {
  require(sizes.size() == order.size());
  View view{{int64_t(plan_.buffers.size())}, sizes, sizes};
  int64_t count = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); count *= sizes[*dim++]) {
    require(sizes[*dim] > 0 && sizes[*dim] <= kMostFloats / count);
    view.strides[*dim] = count;
  }
  plan_.buffers.push_back({Buffer::kInner, holds_int64 ? 2 * count : count, holds_int64});
  return view;
}

View Planner::dense(const View& x, const Sizes& order) {
  require(x.rank() == int64_t(order.size()));
  if (x.is_dense_in(order)) return x;
  const View result = allocate(x.sizes, order);
  copy(x, result);
  return result;
}

void Planner::combine(StridedJob::Operator op, const View& a, const View& b, const View& out) {
  std::vector<Dim> dims = merged_dims(a, b, out);
  if (op == StridedJob::kCopy) {
    // The source's own rows go down each sheet, which can then be transposed in squares.
    const auto own = std::ranges::find(dims.begin(), dims.end() - 1, 1, &Dim::a);
    if (dims.back().a != 1 && own != dims.end() - 1) std::rotate(own, own + 1, dims.end() - 1);
  } else if (dims.back().a > 1 || dims.back().a + dims.back().b == 0) {
    return combine(op, dense(a, out.order()), b, out);
  } else if (dims.back().b > 1) {
    return combine(op, a, dense(b, out.order()), out);
  }
  require(dims.size() <= StridedJob::kRank);
  dims.insert(dims.begin(), StridedJob::kRank - dims.size(), Dim{});

  StridedJob job{op};
  for (int d = 0; d < StridedJob::kRank; ++d) {
    job.sizes[d] = dims[d].size;
    job.a_strides[d] = dims[d].a, job.b_strides[d] = dims[d].b, job.out_strides[d] = dims[d].out;
  }
  add(op == StridedJob::kCopy ? "copy" : "arithmetic", out, {a.address, b.address}, job,
      [a = a.address, b = b.address, out = out.address](StridedJob& job, const Memory& at) {
        job.a = at(a), job.b = at(b), job.out = at(out);
      });
}

void Planner::allow_in_place(const View& x, const View& out) {
  const Buffer& buffer = plan_.buffers[x.address.buffer];
  const bool lies_alike = x.sizes == out.sizes && x.is_dense_in(out.order());
  if (buffer.kind == Buffer::kInner && buffer.floats == out.numel() && lies_alike) {
    overwritable_[out.address.buffer] = x.address.buffer;
  }
}

void Planner::note_use(const Address& address) {
  if (address.buffer < 0) return;
  Buffer& buffer = plan_.buffers[address.buffer];
  buffer.last_step = plan_.steps.size();
  if (buffer.first_step < 0) buffer.first_step = buffer.last_step;
}

void Planner::mark_results(const List& values) {
  for (const Value& value : values) {
    if (value.is<List>()) mark_results(value.as<List>());
    if (!value.is<View>()) continue;
    Buffer& buffer = plan_.buffers[value.as<View>().address.buffer];
    if (buffer.kind == Buffer::kInner) buffer.kind = Buffer::kResult;
  }
}

// From the last step, so that a chain of buffers finds one host.
void Planner::lodge_overwritten() {
  for (const auto [out, x] : overwritable_) {
    Buffer &written = plan_.buffers[out], &read = plan_.buffers[x];
    if (read.kind != Buffer::kInner || read.last_step != written.first_step) continue;
    read.kind = Buffer::kLodged;
    read.host = written.kind == Buffer::kLodged ? written.host : out;
    plan_.buffers[read.host].first_step = read.first_step;
  }
}

// The largest buffer chooses first. The arena holds only what finds no room in a result, so a
// segmenter's large scores add little to the peak.
void Planner::place_inner_buffers() {
  std::vector<Buffer*> waiting;
  std::vector<Room> rooms;
  for (int64_t i = 0; i < std::ssize(plan_.buffers); ++i) {
    Buffer& buffer = plan_.buffers[i];
    if (buffer.kind == Buffer::kInner) waiting.push_back(&buffer);
    if (buffer.kind == Buffer::kResult) rooms.push_back({i, buffer.floats, buffer.first_step});
  }
  rooms.push_back({Buffer::kArena, INT64_MAX, INT64_MAX});
  std::ranges::stable_sort(waiting, std::greater(), &Buffer::floats);
  for (Buffer* buffer : waiting) {
    buffer->floats = ceil_div(buffer->floats, kFloatsInLine) * kFloatsInLine;
    for (Room& room : rooms) {
      if (room.take(*buffer)) break;
    }
    if (buffer->host == Buffer::kArena) {
      plan_.arena_floats = max(plan_.arena_floats, buffer->place + buffer->floats);
    }
  }
}

Plan Planner::finish(List results) && {
  mark_results(results);
  plan_.results = std::move(results);
  lodge_overwritten();
  place_inner_buffers();
  return std::move(plan_);
}

Rule find_rule(const std::string& name) {
  static const Rules rules = [] {
    Rules all = view_rules();
    all.merge(product_rules());
    all.merge(between_rules());
    return all;
  }();
  return rules.contains(name) ? rules.at(name) : nullptr;
}

Plan make_plan(const std::vector<Instruction>& instructions, const List& results, List registers,
               int64_t given_buffers) {
  Planner planner(given_buffers);
  registers.reserve(registers.size() + instructions.size());
  for (const auto& [rule, arguments] : instructions) {
    registers.push_back(rule(planner, Value{arguments}.resolved(registers).as<List>()));
  }
  return std::move(planner).finish(Value{results}.resolved(registers).as<List>());
}

}  // namespace tpo::prepared
