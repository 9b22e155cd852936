#include "engine/step_cost.h"

#include <algorithm>
#include <cmath>

namespace coppice {
namespace {

// Variances of logarithms.
constexpr double kUnknownSpeed = 100;  // before the first step
constexpr double kUnknownRate = 0.5;   // beside the other rates
constexpr double kTimingNoise = 0.01;
constexpr double kCommonDrift = 1e-3;  // in a step
constexpr double kOwnDrift = 1e-4;

double three_halves_power(double value) { return value * std::sqrt(value); }

}  // namespace

// A few cores, with weights that take as long to read as eight rows to compute.
StepCost::StepCost(double kv_share) : rates_{1, 0.1, 0.025, kv_share, kv_share / 3} {
  for (int i = 0; i < kRates; ++i) {
    covariance_[i].fill(kUnknownSpeed);
    covariance_[i][i] += kUnknownRate;
  }
  covariance_[kWeights][kWeights] += 2 * kUnknownRate;  // On a GPU they take as long as hundreds.
}

// A smooth maximum, since reading and computing overlap only in part.
double StepCost::products(double rows, double outputs) const {
  const double computing = rates_[kRow] * rows + rates_[kOutput] * outputs;
  const double root = std::cbrt(three_halves_power(rates_[kWeights]) + three_halves_power(computing));
  return root * root;
}

double StepCost::predict(const StepSize& size) const {
  return products(size.rows, size.outputs) + read() * size.read + attend() * size.attended;
}

// The gradient of the prediction's logarithm by those of the rates. It sums to 1.
StepCost::Vector StepCost::shares(const StepSize& size) const {
  const double both = products(size.rows, size.outputs);
  const double computing = rates_[kRow] * size.rows + rates_[kOutput] * size.outputs;
  const double by_computing = std::sqrt(computing / both);
  Vector parts = {std::sqrt(rates_[kWeights] / both), by_computing * size.rows, by_computing * size.outputs,
                  size.read, size.attended};
  const double total = predict(size);
  for (int i = 0; i < kRates; ++i) parts[i] *= rates_[i] / total;
  return parts;
}

void StepCost::learn(const StepSize& size, double seconds) {
  if (!(seconds > 0)) return;
  const Vector gradient = shares(size);
  Vector gain{};
  double variance = kTimingNoise;
  for (int i = 0; i < kRates; ++i) {
    for (int j = 0; j < kRates; ++j) gain[i] += covariance_[i][j] * gradient[j];
    variance += gradient[i] * gain[i];
  }
  // A step that is far off was probably interrupted, and counts as a noisier one.
  const double error = std::log(seconds / predict(size));
  variance = std::max(variance, error * error / 9);

  for (int i = 0; i < kRates; ++i) {
    rates_[i] *= std::exp(gain[i] / variance * error);
    for (int j = 0; j < kRates; ++j) covariance_[i][j] += kCommonDrift - gain[i] * gain[j] / variance;
    if (covariance_[i][i] < kUnknownRate) covariance_[i][i] += kOwnDrift;
  }
}

}  // namespace coppice
