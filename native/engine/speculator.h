#pragma once

#include <cstdint>
#include <vector>

#include "engine/drafter.h"
#include "engine/scheduler.h"
#include "engine/step_cost.h"

namespace coppice {

enum class Speculation : uint8_t { kOff, kWhereItPays, kAlways };

// Decides which guesses of the Drafter become extra rows of a step. A draw depends only on the logits and the
// tokens before it, so if the guess is the token drawn, its row yields the very next draw of plain sampling.
//
// A right guess saves what a token costs on average: a row, the sequence's reads of KV, and its share of the
// reading of the weights. Guesses are taken best first while that is expected to outweigh one more row.
class Speculator {
 public:
  // See StepCost for `kv_share`.
  Speculator(Speculation mode, double kv_share) : mode_(mode), cost_(kv_share) {}

  // Adds to the step that the scheduler has just made.
  void add_drafts(Scheduler& scheduler, const Step& step);
  // After any step, before its sequences retire.
  void learn(const Step& step, double seconds);

  void forget_texts() { drafter_.clear(); }
  Speculation mode() const { return mode_; }

 private:
  static constexpr int kMaxDraftTokens = 24;

  struct Candidate {
    Sequence* sequence;
    int room;        // for further rows
    int drafted;     // rows taken
    float chance;    // that those and the guess are all right
    float hit_rate;  // if they are
    double saving;   // in seconds, of one right guess
    double attention;
    int known;  // how many of `tokens` are inputs; the draft follows, and then the next guess
    std::array<int, Drafter::kContextTokens + kMaxDraftTokens + 1> tokens;
  };

  struct Offer {
    double gain;  // expected, before the cost of the products
    int candidate;

    bool operator<(const Offer& other) const { return gain < other.gain; }
  };

  void offer_next(int index);
  void observe(Sequence& sequence);

  Speculation mode_;
  Drafter drafter_;
  StepCost cost_;
  double pace_ = 1;     // tokens that a sequence has lately drawn in a step
  double lookups_ = 0;  // that the drafter may still make

  std::vector<Candidate> candidates_;
  std::vector<Offer> offers_;  // a heap
};

}  // namespace coppice
