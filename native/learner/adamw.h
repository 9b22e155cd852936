#pragma once

#include <span>

namespace coppice::learner {

struct AdamW {
  double learning_rate;
  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;
  double max_gradient_norm;  // a larger gradient is scaled down to it
  int step;                  // from 1

  // As torch's AdamW after clip_grad_norm_. Returns the norm before clipping, and changes nothing unless that
  // is finite. All four have one length.
  double update(std::span<const float> gradients, std::span<float> parameters, std::span<float> means,
                std::span<float> squares, int threads) const;
};

}  // namespace coppice::learner
