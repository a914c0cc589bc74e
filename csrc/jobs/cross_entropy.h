// The jobs of cross entropy: the loss, the sums over one shard, and the gradient of either.
//
// A row is the logits of one sample, one for each class. A shard is the classes that one rank holds
// when several ranks share the same rows. math/cross_entropy.h has the formulas.
#pragma once

#include "jobs/map.h"

namespace tpo {

// A class index must be `ignore_index`, or a whole number from 0 to limit - 1.
struct ValidLabels {
  int64_t limit;
  int64_t ignore_index;

  static ValidLabels for_all_classes(int64_t classes, int64_t ignore_index) {
    return {.limit = classes, .ignore_index = ignore_index};
  }

  // A shard's labels count from its own first class. One more value, just past its last class,
  // stands for any class of another shard: the row counts, but its label's logit is not here.
  static ValidLabels for_shard(int64_t classes) {
    const int64_t class_of_another_shard = classes;
    return {.limit = class_of_another_shard + 1, .ignore_index = -1};
  }
};

// The inputs that all three jobs share.
struct CrossEntropyRows {
  // The Map's inputs. Of kRowNumber only the strides are used: they give a row's index in an array
  // that has one number for each row.
  enum In { kLogits, kLabel, kRowNumber, kGrad };

  const Map& map;  // walks the rows; its operands point at class 0
  int64_t classes;
  int64_t logit_stride, label_stride, out_stride;  // from one class to the next
  bool softmax;                                    // if false, the logits are probabilities
  bool soft;                 // whether a label is a distribution, rather than a class index
  ValidLabels valid_labels;  // for class indices
  double epsilon;            // of label smoothing
  const void* prior;         // contiguous and in the type to compute in, or null
  const void* weight;        // of each class; the same

  // Whether a row's loss is just -log(p[label]), so that no other class need be read.
  bool needs_label_class_only() const { return !softmax && !soft && epsilon == 0; }
};

// What forward keeps for backward, in the type to compute in. The first three are arrays with one
// number for each row.
struct CrossEntropyStatistics {
  void* max = nullptr;
  void* softmax_factor = nullptr;
  // Null without class weights, because over few classes it would be much of the memory traffic.
  void* weight = nullptr;
  void* mean_factor = nullptr;  // one number: 1 / (the total weight) for a mean, and otherwise 1
};

// The loss. map.out[0] takes the loss of each row, unless it is null.
struct CrossEntropyJob : CrossEntropyRows {
  CrossEntropyStatistics statistics;  // all null if no gradient is needed
  void* total;                        // takes the sum or the mean of the losses, unless it is null
  DType total_dtype;
  bool mean;
};

// Each row's math::RowSums over one shard. The caller merges those of all shards into the loss.
struct CrossEntropyShardJob : CrossEntropyRows {
  static constexpr int kSumsPerRow = 5;  // the fields of math::RowSums

  void* row_sums;  // (kSumsPerRow, rows), contiguous and in the type to compute in
};

// map.out[0] takes the gradient of the logits, for all classes or for a shard.
// If needs_label_class_only(), it must come zeroed.
struct CrossEntropyGradJob : CrossEntropyRows {
  CrossEntropyStatistics statistics;  // of whole rows, also for a shard
};

}  // namespace tpo
