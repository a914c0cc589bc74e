#include <ATen/ops/arange.h>

#include "ops/common/loss.h"

namespace tpo::ops {
namespace {

// The checked arguments of Viterbi and the CRF loss, and the padded tables that their loops read.
class Sequences {
 public:
  Sequences(Call& call, const Tensor& potentials, const Tensor& transitions,
            const OptionalTensor& start, const OptionalTensor& stop, const Tensor& lengths)
      : call_(call),
        potentials_(potentials),
        transitions_(transitions),
        start_(pointer(start)),
        stop_(pointer(stop)),
        dtype(potentials.scalar_type()) {
    TORCH_CHECK_VALUE(
        potentials.dim() == 3 && potentials.size(2) > 0 && potentials.size(2) <= Chains::kMaxTags,
        call.name, ": potentials should have shape (batch, steps, tags) with 1 to ",
        Chains::kMaxTags, " tags, but got ", potentials.sizes());
    batch = potentials.size(0), steps = potentials.size(1), tags = potentials.size(2);
    pitch = ceil_div(tags, Chains::kPadding) * Chains::kPadding;
    call.expect_shape(transitions, {tags, tags}, "transitions");
    for (const Tensor* end : {start_, stop_}) {
      if (end) call.expect_shape(*end, {tags}, "each of start and stop");
    }
    for (const Tensor* scores : {&potentials, &transitions, start_, stop_}) {
      if (!scores) continue;
      call.floating(scores->scalar_type(), "every score");
      dtype = c10::promoteTypes(dtype, scores->scalar_type());
    }
    wide = at::toOpMathType(dtype);
    lengths_ = call.counts(lengths, batch, "lengths");
    if (lengths_.is_cpu()) longest();
  }

  // It also checks the lengths, and waits for a GPU that holds them.
  int64_t longest() const {
    const Tensor on_host = lengths_.cpu();
    int64_t most = 0;
    for (const int64_t length : at::IntArrayRef(on_host.const_data_ptr<int64_t>(), batch)) {
      TORCH_CHECK_VALUE(length >= 0 && length <= steps, call_.name,
                        ": lengths should hold numbers from 0 to the ", steps, " steps, but got ",
                        length);
      most = max(most, length);
    }
    return most;
  }

  Tensor transitions() const { return transitions_.to(wide).contiguous(); }

  Chains chains(const Tensor& transitions) {
    if (wide == at::kDouble) potentials_ = potentials_.to(wide);
    if (potentials_.stride(2) != 1) potentials_ = potentials_.contiguous();
    lengths_ = lengths_.to(potentials_.device(), true);
    table_ = call_.empty({2, tags, pitch}, wide).fill_(-INFINITY);
    table_[0].narrow(1, 0, tags).copy_(transitions);
    table_[1].narrow(1, 0, tags).copy_(transitions.t());
    return {call_.floating(potentials_.scalar_type(), "potentials"),
            batch,
            steps,
            tags,
            pitch,
            potentials_.const_data_ptr(),
            potentials_.stride(0),
            potentials_.stride(1),
            lengths_.const_data_ptr<int64_t>(),
            matrix(table_),
            line(start_),
            line(stop_)};
  }

  CrfChains crf_chains(const Tensor& label, const Tensor& history) {
    const Tensor given = transitions(), peaks = given.amax(0).nan_to_num_(NAN, INFINITY, 0);
    const Chains base = chains(given.sub(peaks));
    const Tensor factors = held_.emplace_back(table_.exp());
    const Tensor labels = held_.emplace_back(label.contiguous());
    return {base,
            line(&peaks),
            matrix(factors),
            call_.real(label, "label"),
            labels.const_data_ptr(),
            const_cast<void*>(history.const_data_ptr())};
  }

  void expect_label(const Tensor& label, int64_t reduction) const {
    check_reduction(call_, reduction);
    call_.real(label, "label");
    call_.expect_shape(label, {batch, steps}, "label");
  }

  [[noreturn]] void reject_label(const Tensor& label) const {
    const Tensor past_the_end = at::arange(steps).ge(lengths_.unsqueeze(1));
    call_.reject_class_index(label.to(at::kDouble).masked_fill(past_the_end, 0), tags);
  }

  at::ScalarType potentials_dtype() const { return potentials_.scalar_type(); }

 private:
  static Chains::Matrix matrix(const Tensor& table) {
    return {table.const_data_ptr(), table[1].const_data_ptr()};
  }

  // Of zeros, for null.
  const void* line(const Tensor* values) {
    const Tensor padded = held_.emplace_back(call_.empty({pitch}, wide).fill_(-INFINITY));
    values ? padded.narrow(0, 0, tags).copy_(*values) : padded.narrow(0, 0, tags).zero_();
    return padded.const_data_ptr();
  }

  Call& call_;
  Tensor potentials_, lengths_, table_;
  const Tensor& transitions_;
  const Tensor *start_, *stop_;
  std::vector<Tensor> held_;

 public:
  at::ScalarType dtype, wide;  // of the result, and to compute in
  int64_t batch, steps, tags, pitch;
};

// The sum over dimension 0, in a fixed order.
Tensor sum_first(Call& call, const Tensor& terms, at::ScalarType dtype, double scale = 1) {
  const Tensor sum = call.empty(terms.sizes().slice(1), dtype);
  if (terms.size(0) == 1) return sum.copy_(terms[0]);
  apply_formula(call, math::Scale{{}, 1}, terms, terms.scalar_type(), {terms}, {{sum, 1}}, scale);
  return sum;
}

}  // namespace

std::tuple<Tensor, Tensor> viterbi_decode(const Tensor& potentials, const Tensor& transitions,
                                          const OptionalTensor& start, const OptionalTensor& stop,
                                          const Tensor& lengths) {
  Call call("viterbi_decode",
            {&potentials, &transitions, pointer(start), pointer(stop), unless_on_cpu(&lengths)});
  Sequences given(call, potentials, transitions, start, stop, lengths);
  const int64_t width = given.longest();
  Tensor scores = call.empty({given.batch}, given.wide);
  Tensor paths = call.empty({given.batch, width}, at::kLong);
  if (width == 0) {
    scores.zero_();
  } else {
    const Tensor largest = transitions.max().to(given.wide);
    call.launch(ViterbiJob{given.chains(transitions), largest.const_data_ptr(), width,
                           scores.mutable_data_ptr(), paths.mutable_data_ptr<int64_t>()});
  }
  return {scores.to(given.dtype), std::move(paths)};
}

std::tuple<Tensor, Tensor> crf_loss(const Tensor& potentials, const Tensor& transitions,
                                    const OptionalTensor& start, const OptionalTensor& stop,
                                    const Tensor& lengths, const Tensor& label, int64_t reduction,
                                    bool widen) {
  Call call("crf_loss", {&potentials, &transitions, pointer(start), pointer(stop), &label,
                         unless_on_cpu(&lengths)});
  Sequences given(call, potentials, transitions, start, stop, lengths);
  given.expect_label(label, reduction);
  Tensor history = call.empty({given.batch, given.steps, 2, given.tags}, given.wide);
  Tensor losses = call.empty({given.batch}, given.wide);
  if (potentials.numel() == 0) {
    losses.zero_();
  } else {
    const Tensor dense = given.transitions();
    call.launch(CrfLossJob{given.crf_chains(label, history), dense.const_data_ptr(),
                           losses.mutable_data_ptr()});
    if (call.bad_label) given.reject_label(label);
  }
  const at::ScalarType dtype = loss_dtype(given.dtype, widen);
  if (reduction == at::Reduction::None) return {losses.to(dtype), std::move(history)};
  const double scale = reduction == at::Reduction::Mean ? 1.0 / given.batch : 1;
  return {sum_first(call, losses, dtype, scale), std::move(history)};
}

// The gradients of the potentials, of the transitions, and of start and stop as two rows. The last
// two are in the type to compute in, and that of the transitions is empty unless it is wanted.
std::tuple<Tensor, Tensor, Tensor> crf_loss_backward(
    const Tensor& grad, const Tensor& potentials, const Tensor& transitions,
    const OptionalTensor& start, const OptionalTensor& stop, const Tensor& lengths,
    const Tensor& label, const Tensor& history, int64_t reduction, bool need_transitions) {
  Call call("crf_loss_backward", {&potentials, &transitions, pointer(start), pointer(stop), &label,
                                  &grad, &history, unless_on_cpu(&lengths)});
  Sequences given(call, potentials, transitions, start, stop, lengths);
  given.expect_label(label, reduction);
  const int64_t batch = given.batch, tags = given.tags, rows = batch * given.steps;
  call.floating(grad.scalar_type(), "grad");
  call.expect_shape(grad, at::IntArrayRef(&batch, reduction == at::Reduction::None), "grad");
  call.floating(history.scalar_type(), "history");
  call.expect_shape(history, {batch, given.steps, 2, tags}, "history");

  const int64_t side = need_transitions ? tags : 0;
  Tensor grad_transitions = call.empty({side, side}, given.wide);
  if (rows == 0) {
    return {call.empty(potentials.sizes(), potentials.scalar_type()), grad_transitions.zero_(),
            call.empty({2, tags}, given.wide).zero_()};
  }
  const Tensor kept = history.to(given.wide).contiguous();
  const Tensor weights =
      grad.to(given.wide).expand({batch}).div(reduction == at::Reduction::Mean ? batch : 1);
  CrfGradJob job{given.crf_chains(label, kept), weights.const_data_ptr()};
  const Tensor grad_potentials = call.empty(potentials.sizes(), given.potentials_dtype());
  const Tensor ends = call.empty({batch, 2, tags}, given.wide);
  // Enough parts to keep a device busy, in no more memory than the potentials take.
  job.part_steps = max(max(tags, int64_t{128}), ceil_div(rows, 1024));
  job.parts = ceil_div(rows, job.part_steps);
  const Tensor partial_sums = call.empty({job.parts, side, given.pitch}, given.wide).zero_();
  job.grad_potentials = grad_potentials.mutable_data_ptr(), job.ends = ends.mutable_data_ptr();
  job.partial_sums = need_transitions ? partial_sums.mutable_data_ptr() : nullptr;
  call.launch(job);
  if (need_transitions) {
    grad_transitions.copy_(sum_first(call, partial_sums, given.wide).narrow(1, 0, tags).t());
  }
  return {grad_potentials.to(potentials.scalar_type()), std::move(grad_transitions),
          sum_first(call, ends, given.wide)};
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define_constant("MAX_TAGS", Chains::kMaxTags);
  define<viterbi_decode>(m,
                         "viterbi_decode(Tensor potentials, Tensor transitions, Tensor? start,"
                         " Tensor? stop, Tensor lengths) -> (Tensor, Tensor)");
  define<crf_loss>(m,
                   "crf_loss(Tensor potentials, Tensor transitions, Tensor? start, Tensor? stop,"
                   " Tensor lengths, Tensor label, int reduction, bool widen) -> (Tensor, Tensor)");
  define<crf_loss_backward>(
      m,
      "crf_loss_backward(Tensor grad, Tensor potentials, Tensor transitions, Tensor? start,"
      " Tensor? stop, Tensor lengths, Tensor label, Tensor history, int reduction,"
      " bool need_transitions) -> (Tensor, Tensor, Tensor)");
}

}  // namespace tpo::ops
