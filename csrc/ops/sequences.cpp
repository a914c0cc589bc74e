// viterbi_decode, crf_marginals, and the forward and backward of crf_loss. They check their
// arguments, and have a first job build the padded tables that jobs/sequences.h describes.
//
// The CRF's operators take an `extent`, which says where the steps are. It is either the lengths or
// a bool mask of (batch, steps).
#include <ATen/ops/arange.h>

#include "ops/common/loss.h"

namespace tpo::ops {
namespace {

// The checked arguments of these operators. It owns the tensors that their jobs point into.
class SequenceArguments {
 public:
  SequenceArguments(Call& call, const Tensor& potentials, const Tensor& transitions,
                    const OptionalTensor& start, const OptionalTensor& stop, const Tensor& extent)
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
    if (extent.scalar_type() == at::kBool) {
      call.expect_shape(extent, {batch, steps}, "mask");
      mask_ = extent.to(potentials.device()).contiguous();
      return;
    }
    lengths_ = call.counts(extent, batch, "lengths");
    // The CRF leaves lengths on a GPU for its kernel to check, which saves a wait. Viterbi waits in
    // any case, since the longest length sets the shape of its result.
    if (lengths_.is_cpu()) checked_max_length();
  }

  int64_t batch, steps, tags, padded_tags;
  at::ScalarType result_dtype, compute_dtype;

  // Waits for a GPU that holds the lengths.
  int64_t checked_max_length() const {
    TORCH_CHECK_TYPE(lengths_.defined(), call_.name,
                     ": lengths should hold integers, but got Bool");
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

  // Raises the error for the first bad label at a step.
  [[noreturn]] void reject_label(const Tensor& label) const {
    const Tensor is_step = mask_.defined() ? mask_ : at::arange(steps).lt(lengths_.unsqueeze(1));
    call_.reject_class_index(label.to(at::kDouble).where(is_step, 0), tags);
  }

  // The dtype in which a kernel reads the potentials. It also decides the type to compute in.
  at::ScalarType kernel_dtype() const {
    return compute_dtype == at::kDouble ? at::kDouble : potentials_.scalar_type();
  }

  // The job's inputs. The caller sets the rest.
  ViterbiJob viterbi_job() {
    const TagTablesJob tables = build_tables(/*of_factors=*/false, /*both_ways=*/true);
    ViterbiJob job{sequences(tables)};
    job.transitions = {tables.by_source, tables.by_target};
    job.max_transition = keep_alive(transitions_.max().to(compute_dtype)).const_data_ptr();
    return job;
  }

  CrfSequences crf_sequences(const Tensor& label, const Tensor& history, bool goes_backward) {
    const TagTablesJob tables = build_tables(/*of_factors=*/true, /*both_ways=*/goes_backward);
    CrfSequences crf{sequences(tables)};
    crf.mask = static_cast<const uint8_t*>(data_or_null(mask_));
    crf.transitions = tables.transitions;
    crf.column_max = tables.column_max;
    crf.factors = {tables.by_source, tables.by_target};
    crf.label_dtype = call_.real(label, "label");
    crf.labels = keep_alive(label.contiguous()).const_data_ptr();
    crf.history = const_cast<void*>(history.const_data_ptr());  // backward only reads it
    return crf;
  }

 private:
  // Returns the job that it ran.
  TagTablesJob build_tables(bool of_factors, bool both_ways) {
    const int64_t row_bytes = padded_tags * c10::elementSize(compute_dtype);
    char* const rows = call_.scratch_for<char>(3 * row_bytes);
    const TagTablesJob job{.dtype = call_.floating(compute_dtype, "every score"),
                           .tags = tags,
                           .padded_tags = padded_tags,
                           .transitions = scores_or_null(&transitions_),
                           .start = scores_or_null(start_),
                           .stop = scores_or_null(stop_),
                           .by_source = call_.scratch(tags * row_bytes),
                           .by_target = both_ways ? call_.scratch(tags * row_bytes) : nullptr,
                           .padded_start = rows,
                           .padded_stop = rows + row_bytes,
                           .column_max = of_factors ? rows + 2 * row_bytes : nullptr};
    call_.launch(job);
    return job;
  }

  // Contiguous, and in the type to compute in.
  const void* scores_or_null(const Tensor* scores) {
    if (!scores) return nullptr;
    return keep_alive(scores->to(compute_dtype).contiguous()).const_data_ptr();
  }

  Sequences sequences(const TagTablesJob& tables) {
    if (compute_dtype == at::kDouble) potentials_ = potentials_.to(at::kDouble);
    if (potentials_.stride(2) != 1) potentials_ = potentials_.contiguous();
    if (lengths_.defined()) lengths_ = lengths_.to(potentials_.device(), /*non_blocking=*/true);
    return {.dtype = call_.floating(potentials_.scalar_type(), "potentials"),
            .batch = batch,
            .steps = steps,
            .tags = tags,
            .padded_tags = padded_tags,
            .potentials = potentials_.const_data_ptr(),
            .batch_stride = potentials_.stride(0),
            .step_stride = potentials_.stride(1),
            .lengths = static_cast<const int64_t*>(data_or_null(lengths_)),
            .start = tables.padded_start,
            .stop = tables.padded_stop};
  }

  Tensor keep_alive(Tensor tensor) { return kept_alive_.emplace_back(std::move(tensor)); }

  Call& call_;
  Tensor potentials_;
  const Tensor transitions_;
  const Tensor* start_;    // null if absent
  const Tensor* stop_;     // null if absent
  Tensor lengths_, mask_;  // one of them is undefined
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
                                    const Tensor& extent, const Tensor& label, int64_t reduction,
                                    bool widen) {
  Call call("crf_loss", {&potentials, &transitions, pointer(start), pointer(stop), &label,
                         unless_on_cpu(&extent)});
  SequenceArguments args(call, potentials, transitions, start, stop, extent);
  args.check_label_and_reduction(label, reduction);
  Tensor history = call.empty({args.batch, args.steps, 2, args.tags}, args.compute_dtype);
  Tensor losses = call.empty({args.batch}, args.compute_dtype);
  if (potentials.numel() == 0) {
    losses.zero_();
  } else {
    CrfLossJob job{args.crf_sequences(label, history, /*goes_backward=*/false)};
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
    const OptionalTensor& start, const OptionalTensor& stop, const Tensor& extent,
    const Tensor& label, const Tensor& history, int64_t reduction, bool need_transitions) {
  Call call("crf_loss_backward", {&potentials, &transitions, pointer(start), pointer(stop), &label,
                                  &grad, &history, unless_on_cpu(&extent)});
  SequenceArguments args(call, potentials, transitions, start, stop, extent);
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
  if (positions == 0) {
    return {call.empty(potentials.sizes(), potentials.scalar_type()),
            call.empty({grad_tags, grad_tags}, compute_dtype).zero_(),
            call.empty({2, tags}, compute_dtype).zero_()};
  }

  const Tensor contiguous_history = history.to(compute_dtype).contiguous();
  const Tensor wide_grad = grad.to(compute_dtype);
  CrfGradJob job{args.crf_sequences(label, contiguous_history, /*goes_backward=*/true)};
  job.segment_size = transition_segment_size(positions, tags);
  job.segments = ceil_div(positions, job.segment_size);
  const Tensor grad_potentials = call.empty(potentials.sizes(), args.kernel_dtype());
  const Tensor grad_start_stop = call.empty({batch, 2, tags}, compute_dtype);
  const Tensor segment_sums =
      call.empty({job.segments, grad_tags, args.padded_tags}, compute_dtype);
  job.grad = wide_grad.const_data_ptr();
  job.grad_stride = reduction == at::Reduction::None ? wide_grad.stride(0) : 0;
  job.grad_divisor = reduction == at::Reduction::Mean ? batch : 1;
  job.grad_dtype = job.dtype;
  job.grad_potentials = grad_potentials.mutable_data_ptr();
  job.grad_start_stop = grad_start_stop.mutable_data_ptr();
  job.segment_sums = need_transitions ? segment_sums.mutable_data_ptr() : nullptr;
  call.launch(job);

  return {grad_potentials.to(potentials.scalar_type()),
          sum_over_first_dim(call, segment_sums.narrow(2, 0, grad_tags), compute_dtype),
          sum_over_first_dim(call, grad_start_stop, compute_dtype)};
}

// Runs both recursions of the loss, with each step's best potential standing in for the label.
Tensor crf_marginals(const Tensor& potentials, const Tensor& transitions,
                     const OptionalTensor& start, const OptionalTensor& stop, const Tensor& extent,
                     bool widen) {
  Call call("crf_marginals",
            {&potentials, &transitions, pointer(start), pointer(stop), unless_on_cpu(&extent)});
  SequenceArguments args(call, potentials, transitions, start, stop, extent);
  Tensor marginals = call.empty(potentials.sizes(), loss_dtype(args.result_dtype, widen));
  if (marginals.numel() == 0) return marginals;
  const Tensor history = call.empty({args.batch, args.steps, 2, args.tags}, args.compute_dtype);
  const CrfSequences crf =
      args.crf_sequences(potentials.argmax(2), history, /*goes_backward=*/true);
  call.launch(CrfLossJob{crf, /*losses=*/call.scratch(args.batch * history.itemsize())});
  CrfGradJob job{crf};
  job.grad_dtype = call.floating(marginals.scalar_type(), "every score");
  job.grad_potentials = marginals.mutable_data_ptr();
  job.grad_start_stop = call.scratch(args.batch * 2 * args.tags * history.itemsize());
  call.launch(job);
  return marginals;
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<viterbi_decode>(m,
                         "viterbi_decode(Tensor potentials, Tensor transitions, Tensor? start,"
                         " Tensor? stop, Tensor lengths) -> (Tensor, Tensor)");
  define<crf_loss>(m,
                   "crf_loss(Tensor potentials, Tensor transitions, Tensor? start, Tensor? stop,"
                   " Tensor extent, Tensor label, int reduction, bool widen) -> (Tensor, Tensor)");
  define<crf_loss_backward>(
      m,
      "crf_loss_backward(Tensor grad, Tensor potentials, Tensor transitions, Tensor? start,"
      " Tensor? stop, Tensor extent, Tensor label, Tensor history, int reduction,"
      " bool need_transitions) -> (Tensor, Tensor, Tensor)");
  define<crf_marginals>(m,
                        "crf_marginals(Tensor potentials, Tensor transitions, Tensor? start,"
                        " Tensor? stop, Tensor extent, bool widen) -> Tensor");
}

}  // namespace tpo::ops
