// An objective on one batch, as plain data. bind.h makes it; docs/reference/objectives.md has the formulas.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/loss/row_values.h"

namespace coppice::loss {

// A signal is a constant for the gradient: one value for the batch, for each sequence or for each token.
// Weights, bounds, anchors and denominators are all signals. This is an index into Objective::signals.
using Signal = int;

enum class Level : uint8_t { kBatch, kSequence, kToken };

enum class Op : uint8_t {
  kConstant,  // value
  kInput,     // inputs[value]
  kLive,      // field `value` of the RowValues that the logits give
  // In expressions alone: binding replaces them.
  kCount,  // of the whole step
  kGiven,  // (input, fallback)
  // Element by element.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMin,
  kMax,
  kPow,
  kGreater,
  kAtLeast,
  kExp,
  kLog,
  kAbs,
  kFloor,
  kWhere,
  kRandom,  // uniform in [0, 1), a function of (value, seed) alone
  // Along a sequence.
  kPerToken,
  kNext,
  kSequenceSum,
  kSequenceMax,
  // Over the sequences of a group.
  kGroupSum,
  kGroupMax,
  // Over the batch, where the last operand is not 0.
  kSum,
  kMean,
  kLargest,   // (values, rank from 1, where)
  kQuantile,  // (values, share, where)
};

struct Node {
  Op op;
  Signal operands[3];  // earlier nodes, or -1
  double value;
};

// One of the caller's arrays, with an entry for each token or each sequence, masked or not.
struct Input {
  std::string name;
  Level level;
  bool holds_logprobs;            // the one kind that may be -Inf
  std::span<const float> floats;  // one of these two
  std::span<const double> doubles;
};

enum class Shape : uint8_t { kNone, kRatio, kWeightedLog, kLog, kLogRatio, kGate, kSaturate, kGamma, kNft };

// What happens to a ratio beyond its bound.
enum class Action : uint8_t {
  kPass,  // nothing
  kZero,  // the value at the bound, and no slope
  kMask,  // neither value nor slope
  kHold,  // the value at the bound, and hold_slope times the slope there
};

struct Corner {
  Action action;
  Signal bound;
  double hold_slope;
};

// How tokens with one sign of advantage are treated.
struct Side {
  Shape shape;
  Signal parameters[2];
  Corner low;
  Corner high;
};

enum class RatioLevel : uint8_t { kToken, kSequenceMean, kSequenceSum, kClipThenMean };

struct Ratio {
  std::optional<Signal> denominator;  // none: the policy itself, so the ratio is 1
  RatioLevel level;
  bool pooled;  // whether the slope goes through a sequence's ratio, or to each token's own logprob
  double min_log;
  double max_log;
};

enum class Estimator : uint8_t { kK1, kAbs, kK2, kK3, kFkl, kUfkl, kRkl, kUrkl };

// coefficient * estimator(logprob - anchor)
struct Regularizer {
  Estimator estimator;
  Signal anchor;
  Signal coefficient;
  double max_gap;    // on |logprob - anchor|, with no slope beyond
  double max_value;  // on |estimator|, with no slope beyond
  double max_slope;
  bool k2_slope;
  bool times_ratio;
};

// The sum over `tokens` of
//   factor * (-weight * advantage * shape + regularizers - entropy * H + divergence * KL + offset)
struct TokenTerm {
  Signal tokens;
  Signal factor;
  Signal advantage;
  Signal weight;
  Ratio ratio;
  Side positive;
  Side negative;
  int first_regularizer;  // in Objective::regularizers
  int regularizer_count;
  Signal entropy;
  Signal divergence;
  Signal offset;
};

enum class Link : uint8_t { kLogistic, kHinge, kSquare, kSigmoid, kLinear };

// A sequence's score is y = slope * S + offset, with S the sum of logprob - anchor. The term is the sum of
// factor * link(y) over sequences, or of factor * link(chosen * y1 + rejected * y2 + margin) over pairs.
struct SequenceTerm {
  Signal anchor;
  bool average;   // S over the number of tokens
  bool log_odds;  // S - ln(1 - e^S) in place of S
  Signal slope;
  Signal offset;
  Signal factor;  // a pair takes that of its chosen sequence
  Link link;
  std::optional<std::span<const int>> pairs;  // chosen, rejected, chosen, ...
  double chosen;
  double rejected;
  double margin;
};

struct Objective {
  std::vector<Node> signals;
  std::vector<Input> inputs;
  // The three quantities that have a gradient.
  Signal logprobs;
  Signal entropy;
  Signal divergence;
  std::vector<TokenTerm> token_terms;
  std::vector<Regularizer> regularizers;
  std::vector<SequenceTerm> sequence_terms;
  // Whether a token's gradients follow from its own logprob and from signals that the logits do not affect.
  bool local;
};

}  // namespace coppice::loss
