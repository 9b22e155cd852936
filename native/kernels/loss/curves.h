// The scalar functions that objectives are made of, each with its slope. Value and slope are stated
// separately, because many methods stop the gradient through part of their value.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/loss/objective.h"

namespace coppice::loss {

struct Curve {
  double value;
  double slope;
};

COPPICE_ANYWHERE inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Whether the gradient flows through the ratio, and not straight to the token's logprob.
COPPICE_ANYWHERE inline bool follows_ratio(Shape shape) {
  return shape != Shape::kWeightedLog && shape != Shape::kLog && shape != Shape::kGamma;
}

// The slope is with respect to the log of the ratio, or to the logprob.
COPPICE_ANYWHERE inline Curve shape_at(Shape shape, double ratio, double log_ratio, double logprob, double a,
                                       double b) {
  switch (shape) {
    case Shape::kRatio:
      return {ratio, ratio};
    case Shape::kWeightedLog:
      return {ratio * logprob, ratio};
    case Shape::kLog:
      return {logprob, 1};
    case Shape::kLogRatio:  // a: a constant added
      return {a + log_ratio, 1};
    case Shape::kGate: {  // a: temperature
      const double gate = sigmoid(a * (ratio - 1));
      return {4 * gate / a, 4 * gate * (1 - gate) * ratio};
    }
    case Shape::kSaturate:  // a: gamma
      return {ratio / (ratio + a), a * ratio / ((ratio + a) * (ratio + a))};
    case Shape::kGamma: {  // a: power, b: decay
      const double weight = std::exp(a * log_ratio + b * (1 - ratio));
      return {weight * logprob, weight};
    }
    case Shape::kNft: {  // a: the prompt's accuracy, b: a floor that lets the gradient through
      const double negative_ratio = std::max((1 - a * ratio) / (1 - a), b);
      return {-std::log(negative_ratio), a * ratio / ((1 - a) * negative_ratio)};
    }
    default:
      return {0, 0};
  }
}

// x = logprob - anchor
COPPICE_ANYWHERE inline Curve estimate(Estimator estimator, double x) {
  switch (estimator) {
    case Estimator::kK1:
      return {x, 1};
    case Estimator::kAbs:
      return {std::abs(x), x == 0 ? 0 : std::copysign(1.0, x)};
    case Estimator::kK2:
      return {x * x / 2, x};
    case Estimator::kK3: {
      const double excess = std::expm1(-x);
      return {excess + x, -excess};
    }
    case Estimator::kFkl:
      return {-x, -1};
    case Estimator::kUfkl: {
      const double excess = std::expm1(x);
      return {excess - x, excess};
    }
    case Estimator::kRkl:
      return {x * std::exp(x), (x + 1) * std::exp(x)};
    default:
      return {x * std::exp(x) - std::expm1(x), x * std::exp(x)};
  }
}

COPPICE_ANYWHERE inline Curve regularize(const Regularizer& regularizer, double gap) {
  const double x = std::clamp(gap, -regularizer.max_gap, regularizer.max_gap);
  const Curve free = estimate(regularizer.estimator, x);
  const double value = std::clamp(free.value, -regularizer.max_value, regularizer.max_value);
  const double slope = regularizer.k2_slope ? x : x == gap && value == free.value ? free.slope : 0;
  return {value, std::min(slope, regularizer.max_slope)};
}

COPPICE_ANYWHERE inline Curve link_at(Link link, double x) {
  switch (link) {
    case Link::kLogistic:  // -ln sigmoid(x)
      return {std::max(-x, 0.0) + std::log1p(std::exp(-std::abs(x))), -sigmoid(-x)};
    case Link::kHinge:
      return x >= 1 ? Curve{0, 0} : Curve{1 - x, -1};
    case Link::kSquare:
      return {x * x, 2 * x};
    case Link::kSigmoid:
      return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
    default:
      return {x, 1};
  }
}

}  // namespace coppice::loss
