#pragma once

#include <string>
#include <vector>

#include "learner/parameter_store.h"
#include "model/weights.h"

namespace coppice::learner {

// A LoRA module of the checkpoint, which covers some outputs of one slot.
struct TrainedModule {
  std::string down_name;  // of its tensors in the store: [rank, inputs]
  std::string up_name;    // [outputs, rank]
  std::string slot;
  int first_output;
  int outputs;
  int inputs;
  int rank;
  double scale;
};

// A trainable adapter: its tensors in a ParameterStore, and how the backward pass reaches their gradients.
class LoraParameters {
 public:
  // Borrows the backend. The modules of a slot are neighbours, in the order of their ranks in its LowRank.
  LoraParameters(Backend& backend, std::vector<TrainedModule> modules);

  ParameterStore& store() { return store_; }

  // Zeroes the gradients, and returns them by slot as the backward pass adds to them. Throws unless `adapter`
  // has the shapes of these modules.
  std::vector<LowRankGradient> begin_gradients(const Network& network, const Adapter& adapter);
  // After the backward pass: gives the gradients the layout and the scale of the store's tensors.
  void finish_gradients();

 private:
  Rows transposed_up_gradient(const TrainedModule& module) const;

  Backend& backend_;
  std::vector<TrainedModule> modules_;
  ParameterStore store_;
  Buffer scratch_;  // for the largest up matrix
};

}  // namespace coppice::learner
