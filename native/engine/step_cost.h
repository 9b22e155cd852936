#pragma once

#include <array>
#include <cstdint>

namespace coppice {

// What the time of a step depends on.
struct StepSize {
  double rows = 0;
  double outputs = 0;   // rows with logits
  double read = 0;      // positions of KV that come from memory: once for all the rows that share them
  double attended = 0;  // positions, summed over the rows
};

// Predicts the seconds that a step takes, from the steps so far. It steers speed, and never a result.
//
// The products take the time to read the weights, or that to compute the rows, whichever is much the longer.
// Attention adds its reads and its arithmetic. A Kalman filter follows the logarithms of these five rates,
// and expects them to drift together, as they do when the machine gets busy.
class StepCost {
 public:
  // `kv_share` is the bytes of one position's KV over the bytes of the weights.
  explicit StepCost(double kv_share);

  double products(double rows, double outputs) const;
  double row() const { return rates_[kRow] + rates_[kOutput]; }  // with logits, in a large step
  double read() const { return rates_[kRead]; }
  double attend() const { return rates_[kAttend]; }
  double predict(const StepSize& size) const;

  void learn(const StepSize& size, double seconds);

 private:
  enum Rate : uint8_t { kWeights, kRow, kOutput, kRead, kAttend, kRates };
  using Vector = std::array<double, kRates>;

  Vector shares(const StepSize& size) const;

  Vector rates_;
  std::array<Vector, kRates> covariance_{};  // of their logarithms
};

}  // namespace coppice
