#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/scenarios.h"
#include "engine/sequence.h"

namespace coppice {

// The latest samples of one prompt, whichever requests they came from.
struct PromptLengths {
  enum class State : uint8_t { kCut, kRunning, kStopped };
  struct Sample {
    int length = 0;
    State state = State::kCut;
  };

  std::array<Sample, 16> samples;
  int next = 0;  // the one to replace
  int running = 0;
};

// Learns how long samples get, from those that have stopped and from how far the others have come.
//
// Overall, it counts stops and exposure in bins of length, which gives a hazard of any shape. Where there is
// little data, as beyond the longest sample so far, each scenario extrapolates at its own rate. The samples
// of a prompt share a gamma-distributed factor on the hazard, scaled so as to keep the overall distribution
// (a Clayton copula). How much they have in common is learnt too.
class LengthForecast {
 public:
  explicit LengthForecast(int max_length);

  void add(SequenceGroup& group);
  void begin(Sequence& sequence);
  void end(Sequence& sequence);
  // Takes in how far these have come, and the ends since the last call.
  void observe(std::span<Sequence* const> running);
  // For when sequences go without an end().
  void forget_prompts();

  // The tokens that it has yet to draw. 1 for work that draws none.
  PerScenario<int> remaining(const Sequence& sequence);
  // The mean length of a sample that has not begun.
  float expected(const SequenceGroup& group);

  // Whether most of the group's forecast lies beyond the lengths that have been seen.
  bool is_guess(const SequenceGroup& group);
  // Whether one sample would tell much about the others.
  bool is_worth_probing(const SequenceGroup& group) const;

 private:
  using Bins = LogBins<2>;
  using Prompts = std::unordered_map<uint64_t, std::shared_ptr<PromptLengths>>;
  struct Counts {
    float stops = 0;
    float exposure = 0;  // 1 for each sample that went through the whole bin
  };
  // Of the gamma distribution. The lower, the more alike are the samples of a prompt.
  static constexpr std::array<double, 6> kShapes = {0.25, 0.5, 1, 2, 5, 50};

  void record_progress(Sequence& sequence);
  void learn_shape(const PromptLengths& prompt);
  void fit();
  void fit_factors();
  PerScenario<float> scaled_hazard_at(int length) const;
  PerScenario<float> factors_of(const PromptLengths& prompt, uint64_t key) const;
  PerScenario<int> draw(const GenerateRequest& request, int drawn, const PerScenario<float>& factors,
                        uint64_t key) const;

  std::vector<Counts> counts_;  // by bin
  std::vector<Counts> new_counts_;
  Prompts prompts_;
  Prompts older_prompts_;
  std::array<double, kShapes.size()> shape_scores_ = {0, 0, 1, 0, 0, 0};  // log-likelihoods

  // What fit() makes of those.
  bool is_fitted_ = false;
  double shape_ = 0;
  int seen_length_ = 0;
  std::vector<float> hazard_;                         // cumulative, at each bin's start
  std::vector<PerScenario<float>> scaled_hazard_;     // the same, for a prompt whose factor is 1
  std::vector<PerScenario<float>> factor_quantiles_;  // at rate 1, by the prompt's stops
  PerScenario<float> exponential_quantiles_;
};

}  // namespace coppice
