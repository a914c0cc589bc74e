// viterbi_decode, and the forward and backward of crf_loss. They check their arguments, and have
// a first job build the small padded tables that the others read, which jobs/sequences.h describes.
#include <ATen/ops/arange.h>

#include "ops/common/loss.h"

namespace tpo::ops {
namespace {

// The checked arguments of the three operators. It owns the tensors that their jobs point into.
class SequenceArguments {
 public:
  SequenceArguments(Call& call, const Tensor& potentials, const Tensor& transitions,
                    const OptionalTensor& start, const OptionalTensor& stop, const Tensor& lengths)
      : call_(call),
        potentials_(potentials),
        transitions_(transitions),
        start_(pointer(start)),
        stop_(pointer(stop)) {
    TORCH_CHECK_VALUE(potentials.dim() == 3 && potentials.size(2) > 0 &&
                          potentials.size(2) <= Sequences::kMaxTags,
                      call.name, ": potentials should have shape (batch, steps, tags) with 1 to ",
                      Sequences::kMaxTags, " tags, but got ", potentials.sizes());
    batch = potentials.size(0);
    steps = potentials.size(1);
    tags = potentials.size(2);
    padded_tags = ceil_div(tags, Sequences::kTagAlignment) * Sequences::kTagAlignment;
    call.expect_shape(transitions, {tags, tags}, "transitions");
    for (const Tensor* scores : {start_, stop_}) {
      if (scores) call.expect_shape(*scores, {tags}, "each of start and stop");
    }
    result_dtype = potentials.scalar_type();
    for (const Tensor* scores : {&potentials, &transitions, start_, stop_}) {
      if (!scores) continue;
      call.floating(scores->scalar_type(), "every score");
      result_dtype = c10::promoteTypes(result_dtype, scores->scalar_type());
    }
    compute_dtype = at::toOpMathType(result_dtype);
    lengths_ = call.counts(lengths, batch, "lengths");
    // The CRF leaves lengths on a GPU for its kernel to check, which saves a wait. Viterbi waits in
    // any case, since the longest length sets the shape of its result.
    if (lengths_.is_cpu()) checked_max_length();
  }

  int64_t batch, steps, tags, padded_tags;
  at::ScalarType result_dtype, compute_dtype;

  // Waits for a GPU that holds the lengths.
  int64_t checked_max_length() const {
    const Tensor on_host = lengths_.cpu();
    int64_t max_length = 0;
    for (const int64_t length : at::IntArrayRef(on_host.const_data_ptr<int64_t>(), batch)) {
      TORCH_CHECK_VALUE(length >= 0 && length <= steps, call_.name,
                        ": lengths should hold numbers from 0 to the ", steps, " steps, but got ",
                        length);
      max_length = max(max_length, length);
    }
    return max_length;
  }

  void check_label_and_reduction(const Tensor& label, int64_t reduction) const {
    check_reduction(call_, reduction);
    call_.real(label, "label");
    call_.expect_shape(label, {batch, steps}, "label");
  }

  // Raises the error for the first bad label that lies within its sequence's length.
  [[noreturn]] void reject_label(const Tensor& label) const {
    const Tensor past_the_end = at::arange(steps).ge(lengths_.unsqueeze(1));
    call_.reject_class_index(label.to(at::kDouble).masked_fill(past_the_end, 0), tags);
  }

  // Contiguous, and in the type to compute in.
  const void* transitions() {
    transitions_ = transitions_.to(compute_dtype).contiguous();
    return transitions_.const_data_ptr();
  }

  // The dtype in which a kernel reads the potentials. It also decides the type to compute in.
  at::ScalarType kernel_dtype() const {
    return compute_dtype == at::kDouble ? at::kDouble : potentials_.scalar_type();
  }

  // The job's inputs. The caller sets the rest.
  ViterbiJob viterbi_job() {
    const Tables tables = build_tables(/*shifted=*/false);
    ViterbiJob job{sequences(tables)};
    job.transitions = matrix_in(tables.matrix);
    job.max_transition = keep_alive(transitions_.max().to(compute_dtype)).const_data_ptr();
    return job;
  }

  CrfSequences crf_sequences(const Tensor& label, const Tensor& history) {
    const Tables tables = build_tables(/*shifted=*/true);
    CrfSequences crf{sequences(tables)};
    crf.column_max = tables.column_max;
    crf.shifted = matrix_in(tables.matrix);
    crf.exp_shifted = matrix_in(tables.matrix.exp());
    crf.label_dtype = call_.real(label, "label");
    crf.labels = keep_alive(label.contiguous()).const_data_ptr();
    crf.history = const_cast<void*>(history.const_data_ptr());  // backward only reads it
    return crf;
  }

 private:
  // What a TagTablesJob writes.
  struct Tables {
    Tensor matrix;  // (2, tags, padded_tags): the halves of a TransitionMatrix
    const void* start;
    const void* stop;
    const void* column_max;  // null unless the matrix is shifted
  };

  Tables build_tables(bool shifted) {
    const Tensor matrix = call_.empty({2, tags, padded_tags}, compute_dtype);
    const auto padded_row = [&] { return call_.scratch(padded_tags * matrix.itemsize()); };
    const TagTablesJob job{.dtype = call_.floating(compute_dtype, "every score"),
                           .tags = tags,
                           .padded_tags = padded_tags,
                           .transitions = transitions(),
                           .start = scores_or_null(start_),
                           .stop = scores_or_null(stop_),
                           .by_source = matrix.mutable_data_ptr(),
                           .by_target = matrix[1].mutable_data_ptr(),
                           .padded_start = padded_row(),
                           .padded_stop = padded_row(),
                           .column_max = shifted ? padded_row() : nullptr};
    call_.launch(job);
    return {matrix, job.padded_start, job.padded_stop, job.column_max};
  }

  // Contiguous, and in the type to compute in.
  const void* scores_or_null(const Tensor* scores) {
    if (!scores) return nullptr;
    return keep_alive(scores->to(compute_dtype).contiguous()).const_data_ptr();
  }

  Sequences sequences(const Tables& tables) {
    if (compute_dtype == at::kDouble) potentials_ = potentials_.to(at::kDouble);
    if (potentials_.stride(2) != 1) potentials_ = potentials_.contiguous();
    lengths_ = lengths_.to(potentials_.device(), /*non_blocking=*/true);
    return {.dtype = call_.floating(potentials_.scalar_type(), "potentials"),
            .batch = batch,
            .steps = steps,
            .tags = tags,
            .padded_tags = padded_tags,
            .potentials = potentials_.const_data_ptr(),
            .batch_stride = potentials_.stride(0),
            .step_stride = potentials_.stride(1),
            .lengths = lengths_.const_data_ptr<int64_t>(),
            .start = tables.start,
            .stop = tables.stop};
  }

  TransitionMatrix matrix_in(const Tensor& table) {
    keep_alive(table);
    return {.by_source = table.const_data_ptr(), .by_target = table[1].const_data_ptr()};
  }

  Tensor keep_alive(Tensor tensor) { return kept_alive_.emplace_back(std::move(tensor)); }

  Call& call_;
  Tensor potentials_;
  Tensor transitions_;
  const Tensor* start_;  // null if absent
  const Tensor* stop_;   // null if absent
  Tensor lengths_;
  std::vector<Tensor> kept_alive_;
};

// The sum over dimension 0, in a fixed order. `scale` is 1, or 1 / terms.size(0) for a mean.
Tensor sum_over_first_dim(Call& call, const Tensor& terms, at::ScalarType dtype, double scale = 1) {
  const Tensor sum = call.empty(terms.sizes().slice(1), dtype);
  if (terms.size(0) == 1) return sum.copy_(terms[0]);
  // The map loop sums over a dimension that its output lacks.
  const math::Scale identity{{}, /*factor=*/1};
  apply_formula(call, identity, terms, terms.scalar_type(), {terms}, {{sum, 1}}, scale);
  return sum;
}

// The positions in a segment of the transitions' gradient. The segments should be many, to keep a
// device busy. But each has (tags, tags) sums, so it takes at least `tags` positions: all the sums
// then need about as much memory as the potentials, plus one segment's if the last is short.
int64_t transition_segment_size(int64_t positions, int64_t tags) {
  constexpr int64_t kMinSegmentSize = 128;
  constexpr int64_t kMaxSegments = 1024;
  return max(max(tags, kMinSegmentSize), ceil_div(positions, kMaxSegments));
}

}  // namespace

// Returns each sequence's best score, and the paths up to the longest length.
std::tuple<Tensor, Tensor> viterbi_decode(const Tensor& potentials, const Tensor& transitions,
                                          const OptionalTensor& start, const OptionalTensor& stop,
                                          const Tensor& lengths) {
  Call call("viterbi_decode",
            {&potentials, &transitions, pointer(start), pointer(stop), unless_on_cpu(&lengths)});
  SequenceArguments args(call, potentials, transitions, start, stop, lengths);
  const int64_t max_length = args.checked_max_length();
  Tensor scores = call.empty({args.batch}, args.compute_dtype);
  Tensor paths = call.empty({args.batch, max_length}, at::kLong);
  if (max_length == 0) {
    scores.zero_();
  } else {
    ViterbiJob job = args.viterbi_job();
    job.max_length = max_length;
    job.scores = scores.mutable_data_ptr();
    job.paths = paths.mutable_data_ptr<int64_t>();
    call.launch(job);
  }
  return {scores.to(args.result_dtype), std::move(paths)};
}

// Returns the loss, and the history that crf_loss_backward reads. With `widen`, the loss of half
// inputs is float32.
std::tuple<Tensor, Tensor> crf_loss(const Tensor& potentials, const Tensor& transitions,
                                    const OptionalTensor& start, const OptionalTensor& stop,
                                    const Tensor& lengths, const Tensor& label, int64_t reduction,
                                    bool widen) {
  Call call("crf_loss", {&potentials, &transitions, pointer(start), pointer(stop), &label,
                         unless_on_cpu(&lengths)});
  SequenceArguments args(call, potentials, transitions, start, stop, lengths);
  args.check_label_and_reduction(label, reduction);
  Tensor history = call.empty({args.batch, args.steps, 2, args.tags}, args.compute_dtype);
  Tensor losses = call.empty({args.batch}, args.compute_dtype);
  if (potentials.numel() == 0) {
    losses.zero_();
  } else {
    CrfLossJob job{args.crf_sequences(label, history)};
    job.transitions = args.transitions();
    job.losses = losses.mutable_data_ptr();
    call.launch(job);
    if (call.bad_label) args.reject_label(label);
  }
  const at::ScalarType dtype = loss_dtype(args.result_dtype, widen);
  if (reduction == at::Reduction::None) return {losses.to(dtype), std::move(history)};
  const double scale = reduction == at::Reduction::Mean ? 1.0 / args.batch : 1;
  return {sum_over_first_dim(call, losses, dtype, scale), std::move(history)};
}

// The gradients of the potentials, of the transitions, and of start and stop as two rows. The last
// two are in the type to compute in, and that of the transitions is empty unless it is wanted.
std::tuple<Tensor, Tensor, Tensor> crf_loss_backward(
    const Tensor& grad, const Tensor& potentials, const Tensor& transitions,
    const OptionalTensor& start, const OptionalTensor& stop, const Tensor& lengths,
    const Tensor& label, const Tensor& history, int64_t reduction, bool need_transitions) {
  Call call("crf_loss_backward", {&potentials, &transitions, pointer(start), pointer(stop), &label,
                                  &grad, &history, unless_on_cpu(&lengths)});
  SequenceArguments args(call, potentials, transitions, start, stop, lengths);
  args.check_label_and_reduction(label, reduction);
  const int64_t batch = args.batch;
  const int64_t tags = args.tags;
  const int64_t positions = batch * args.steps;
  const at::ScalarType compute_dtype = args.compute_dtype;
  call.floating(grad.scalar_type(), "grad");
  if (reduction == at::Reduction::None) {
    call.expect_shape(grad, {batch}, "grad");
  } else {
    call.expect_shape(grad, {}, "grad");
  }
  call.floating(history.scalar_type(), "history");
  call.expect_shape(history, {batch, args.steps, 2, tags}, "history");

  const int64_t grad_tags = need_transitions ? tags : 0;
  Tensor grad_transitions = call.empty({grad_tags, grad_tags}, compute_dtype);
  if (positions == 0) {
    return {call.empty(potentials.sizes(), potentials.scalar_type()), grad_transitions.zero_(),
            call.empty({2, tags}, compute_dtype).zero_()};
  }

  const Tensor contiguous_history = history.to(compute_dtype).contiguous();
  const Tensor wide_grad = grad.to(compute_dtype);
  CrfGradJob job{args.crf_sequences(label, contiguous_history)};
  job.segment_size = transition_segment_size(positions, tags);
  job.segments = ceil_div(positions, job.segment_size);
  const Tensor grad_potentials = call.empty(potentials.sizes(), args.kernel_dtype());
  const Tensor grad_start_stop = call.empty({batch, 2, tags}, compute_dtype);
  const Tensor segment_sums =
      call.empty({job.segments, grad_tags, args.padded_tags}, compute_dtype);
  job.grad = wide_grad.const_data_ptr();
  job.grad_stride = reduction == at::Reduction::None ? wide_grad.stride(0) : 0;
  job.grad_divisor = reduction == at::Reduction::Mean ? batch : 1;
  job.grad_potentials = grad_potentials.mutable_data_ptr();
  job.grad_start_stop = grad_start_stop.mutable_data_ptr();
  job.segment_sums = need_transitions ? segment_sums.mutable_data_ptr() : nullptr;
  call.launch(job);

  if (need_transitions) {
    const Tensor by_target = sum_over_first_dim(call, segment_sums, compute_dtype);
    grad_transitions.copy_(by_target.narrow(1, 0, tags).t());
  }
  return {grad_potentials.to(potentials.scalar_type()), std::move(grad_transitions),
          sum_over_first_dim(call, grad_start_stop, compute_dtype)};
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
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
