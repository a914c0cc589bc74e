// The CRF's gradient and marginals on CUDA. Read math/crf.h first, which defines the terms.
//
//   crf_backward     A team walks a sequence from its last step to its first, as crf.cu does the
//                    other way. It hands the marginals back, and writes the potentials' gradient.
//   transition_sums  A thread sums the pairs of a square of sources and targets, over one segment
//                    (jobs/sequences.h).
#include "cuda/crf/crf_sequence.cuh"

namespace tpo::cuda {
namespace {

constexpr int kSquare = 4;  // the side of a thread's square of transitions

template <class S>
struct SavedArrival : math::Arrival<S> {
  int target;    // the label's tag at the step
  S label_grad;  // the gradient of the label's own transition
};

// What crf_backward saves for transition_sums. The first three have `pitch` entries for each
// position, which are unset where nothing arrives. All are null if the gradient is not needed.
template <class S>
struct SavedSteps {
  S* sources;  // exp(alpha[t-1,i]), and 0 at the label's tag
  S* ratios;
  S* own_pairs;  // those that start at the label's tag
  SavedArrival<S>* arrivals;
  int pitch;
};

// The parts of the sum of a step's marginals, before they are divided by it.
enum Part {
  kRivals,     // the rivals' marginals
  kStray,      // the pairs from the label's tag to a rival
  kLabelPair,  // the label's own pair
  kParts = 4
};

// The sum over j of pair[t,i,j], for a rival i. `position` is that of step t.
template <class S>
__device__ __forceinline__ S rival_marginal(const CrfSequence<S>& sequence, const S* ratios,
                                            const math::Arrival<S>& arrival, int64_t position,
                                            bool has_remote_tags, int i, S exp_alpha) {
  const CrfSequences& job = sequence.job;
  S marginal = exp_alpha * sequence.product(ratios, job.factors.by_target, i) * S(1 / math::kScale);
#pragma unroll 1
  for (int j = 0; has_remote_tags && j < sequence.tags; ++j) {
    if (ratios[j] < 0) marginal -= ratios[j] * arrival.rival_fraction(job, position, i, j);
  }
  return marginal;
}

// The largest alpha[last,j] + stop[j]. Every thread of the block must call it.
template <class S>
__device__ __forceinline__ S largest_final_score(const CrfSequence<S>& sequence) {
  int64_t last = sequence.length - 1;
  while (last >= 0 && sequence.label(last) < 0) --last;
  S largest = math::kLowest<S>;
  sequence.for_each_tag_if(last >= 0, [&](int j) {
    const S alpha = load(sequence.job.template alpha<S>(sequence.position(last)) + j);
    largest = math::update_max(largest, alpha + sequence.element(sequence.job.stop, j));
  });
  return sequence.team.max(largest);
}

template <class S, bool HasOneTag>
__global__ void __launch_bounds__(kThreads, 2)
    crf_backward(const __grid_constant__ CrfGradJob job, const Team team,
                 const SavedSteps<S> saved) {
  const CrfSequence<S> sequence(job, team);
  const int tags = sequence.tags;
  S* const ratios = sequence.shared_tag_array();
  __shared__ int remote_counts[kThreads];  // for each team, of all its steps so far
  int* const remote_count = remote_counts + team.number();
  if (team.member() == 0) *remote_count = 0;
  int known_remote_count = 0;
  S* const grad_start = static_cast<S*>(job.grad_start_stop) + sequence.index * 2 * tags;
  S* const grad_stop = grad_start + tags;
  const S grad_loss = sequence.exists ? job.grad_loss<S>(sequence.index) : 0;
  const S final_max = largest_final_score(sequence);
  __syncthreads();

  // With several tags in a thread, the marginals borrow the memory of grad_start.
  TagValues<S, HasOneTag> marginals{grad_start};
  int64_t later = -1;  // the position of the step that was written last
  int later_label = -1;
  S label_grad = 0, rivals_marginal = 0;  // of that step

  const int64_t block_steps = sequence.max_length_in_block();
  int next_label = sequence.label(block_steps - 1);
  for (int64_t t = block_steps - 1; t >= 0; --t) {
    const int label = next_label;
    const bool is_step = label >= 0;
    const bool is_last = later < 0;
    const int64_t position = sequence.position(t);
    const S* const alpha = job.alpha<S>(position);
    const int64_t saved_offset = later * saved.pitch;
    const math::Arrival<S> arrival{.previous = position, .source = label};
    if (t > 0 && t <= sequence.length) prefetch_run(job.incoming<S>(position - 1), 2 * tags, team);

    Pack<S, kParts> parts = {};
    sequence.template for_each_tag_if<HasOneTag>(is_step && !is_last, [&](int j) {
      const S lead = load(alpha + label);
      const S marginal = marginals.get(j);
      const S incoming = load(job.incoming<S>(later) + j);
      const S ratio = math::marginal_ratio(marginal, rivals_marginal, lead, incoming);
      const S own = math::levelled_own(lead, job.shifted<S>(label, j));
      const S own_pair = marginal * math::fraction_of_incoming<S>(own, incoming);
      ratios[j] = ratio;
      if (ratio < 0) atomicAdd(remote_count, 1);
      parts.v[kStray] += j == later_label ? S(0) : own_pair;
      parts.v[kLabelPair] += j == later_label ? own_pair : S(0);
      if (!saved.arrivals) return;
      store(saved.ratios + saved_offset + j, ratio);
      store(saved.own_pairs + saved_offset + j, own_pair);
    });
    __syncthreads();

    const bool has_remote_tags = *remote_count != known_remote_count;
    known_remote_count = *remote_count;
    sequence.template for_each_tag_if<HasOneTag>(is_step, [&](int i) {
      S marginal = 0;
      if (is_last) {
        marginal =
            math::exp_nonpositive(load(alpha + i) + sequence.element(job.stop, i) - final_max);
        parts.v[kLabelPair] += i == label ? marginal : S(0);
      } else {
        const S exp_alpha = i == label ? S(0) : math::exp_nonpositive(load(alpha + i));
        marginal = rival_marginal(sequence, ratios, arrival, later, has_remote_tags && i != label,
                                  i, exp_alpha);
        if (saved.arrivals) store(saved.sources + saved_offset + i, exp_alpha);
      }
      marginals.set(i, marginal);
      parts.v[kRivals] += i == label ? S(0) : marginal;
    });
    next_label = sequence.label(t - 1);
    parts = team.sum_for_all(parts);
    __syncthreads();  // every member has read the ratios
    if (!is_step) continue;

    const S scale = math::normalizer(parts.v[kRivals] + parts.v[kStray] + parts.v[kLabelPair]);
    const S label_marginal = (parts.v[kStray] + parts.v[kLabelPair]) * scale;
    rivals_marginal = parts.v[kRivals] * scale;
    label_grad = job.grad ? math::less_one(label_marginal, rivals_marginal) : label_marginal;
    sequence.template for_each_tag_if<HasOneTag>(true, [&](int j) {
      const S marginal = j == label ? label_marginal : marginals.get(j) * scale;
      const S grad = grad_loss * (j == label ? label_grad : marginal);
      marginals.set(j, marginal);
      store_scalar(job.grad_potentials, job.grad_dtype, position * tags + j, grad);
      if (is_last) store(grad_stop + j, grad);
    });
    if (saved.arrivals && !is_last && team.member() == 0) {
      const S other_pairs = (parts.v[kRivals] + parts.v[kStray]) * scale;
      const S pair_grad = grad_loss * math::less_one(parts.v[kLabelPair] * scale, other_pairs);
      store(saved.arrivals + later, {{position, grad_loss * scale, label}, later_label, pair_grad});
    }
    later = position;
    later_label = label;
  }

  if (!sequence.exists) return;
  const auto save_no_arrival = [&](int64_t position) {
    if (saved.arrivals) store(&saved.arrivals[position].source, int{math::Arrival<S>::kNone});
  };
  sequence.template for_each_tag_if<HasOneTag>(true, [&](int j) {
    const bool is_empty = later < 0;
    store(grad_start + j,
          is_empty ? S(0) : grad_loss * (j == later_label ? label_grad : marginals.get(j)));
    if (is_empty) store(grad_stop + j, S(0));
    if (!is_empty && j == 0) save_no_arrival(later);
  });
  sequence.for_each_missing_step([&](int64_t t, int j) {
    store_scalar(job.grad_potentials, job.grad_dtype, sequence.position(t) * tags + j, S(0));
    if (j == 0) save_no_arrival(sequence.position(t));
  });
}

// The sums of one thread, by source and then target.
template <class S>
struct Square {
  int first_source, first_target;
  Pack<S, kSquare> products[kSquare] = {};  // they still lack the factor exp(shifted)
  Pack<S, kSquare> others[kSquare] = {};

  // Calls body(row, column) for each entry.
  template <class Body>
  static __device__ __forceinline__ void for_each(const Body& body) {
#pragma unroll
    for (int k = 0; k < kSquare * kSquare; ++k) body(k / kSquare, k % kSquare);
  }

  __device__ __forceinline__ void add(const CrfGradJob& job, const SavedSteps<S>& saved,
                                      int64_t position) {
    // These are loaded before it is known whether they were set, so that the loads overlap.
    const int64_t offset = position * saved.pitch;
    const auto sources = load_pack<kSquare>(saved.sources + offset + first_source);
    const auto ratios = load_pack<kSquare>(saved.ratios + offset + first_target);
    const auto own_pairs = load_pack<kSquare>(saved.own_pairs + offset + first_target);
    const SavedArrival<S> arrival = load(saved.arrivals + position);
    if (arrival.source == arrival.kNone) return;

    bool has_remote_tags = false;
    for_each([&](int row, int column) {
      S& product = products[row].v[column];
      product = math::multiply_add(arrival.weight * sources.v[row], ratios.v[column], product);
      const bool is_label = first_target + column == arrival.target;
      const S own_grad = is_label ? arrival.label_grad : arrival.weight * own_pairs.v[column];
      if (first_source + row == arrival.source) others[row].v[column] += own_grad;
      has_remote_tags |= ratios.v[column] < 0;
    });
    if (!has_remote_tags) return;
    for_each([&](int row, int column) {
      const int i = first_source + row;
      const int j = first_target + column;
      if (!(ratios.v[column] < 0) || i == arrival.source || max(i, j) >= job.tags) return;
      others[row].v[column] -=
          arrival.weight * ratios.v[column] * arrival.rival_fraction(job, position, i, j);
    });
  }
};

// `squares` are those along one side of the transitions.
template <class S>
__global__ void __launch_bounds__(kThreads, 1)
    transition_sums(const __grid_constant__ CrfGradJob job, const Divider squares,
                    const SavedSteps<S> saved) {
  const auto [strip, square_column] = squares(global_thread());
  const auto [segment, square_row] = squares(strip);
  if (segment >= job.segments) return;
  Square<S> square{.first_source = int(square_row) * kSquare,
                   .first_target = int(square_column) * kSquare};
  const int64_t end = min((segment + 1) * job.segment_size, job.batch * job.steps);
#pragma unroll 1
  for (int64_t position = segment * job.segment_size; position < end; ++position) {
    square.add(job, saved, position);
  }
  S* const sums = static_cast<S*>(job.segment_sums) + segment * job.tags * job.padded_tags;
  square.for_each([&](int row, int column) {
    const int i = square.first_source + row;
    if (i >= job.tags) return;
    const int64_t entry = i * job.padded_tags + square.first_target + column;
    const S factor = load(static_cast<const S*>(job.factors.by_source) + entry);
    store(sums + entry, math::times_factor(square.products[row].v[column], factor) +
                            square.others[row].v[column]);
  });
}

template <class S>
void crf_grad(const CrfGradJob& job, Context& context) {
  const Team team = team_for(job);
  const int64_t positions = job.batch * job.steps;
  const int64_t squares = ceil_div(job.tags, kSquare);
  SavedSteps<S> saved = {.pitch = int(squares * kSquare)};
  if (job.segment_sums) {
    saved.sources = context.scratch_for<S>(positions * saved.pitch);
    saved.ratios = context.scratch_for<S>(positions * saved.pitch);
    saved.own_pairs = context.scratch_for<S>(positions * saved.pitch);
    saved.arrivals = context.scratch_for<SavedArrival<S>>(positions);
  }
  const auto kernel = job.tags <= team.size() ? crf_backward<S, true> : crf_backward<S, false>;
  launch(kernel, ceil_div(job.batch, team.per_block()), context, job, team, saved);
  if (!job.segment_sums) return;
  launch_over(transition_sums<S>, job.segments * squares * squares, context, job, Divider(squares),
              saved);
}

}  // namespace

template <>
void run(const CrfGradJob& job, Context& context) {
  if (job.dtype == DType::F64) {
    crf_grad<double>(job, context);
  } else {
    crf_grad<float>(job, context);
  }
}

}  // namespace tpo::cuda
