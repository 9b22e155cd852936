// The objective compiler. A source, which is the plain data of docs/reference/objectives.md, compiles into a
// form that fits any batch. That can be stored as text, and bind.h puts it on one batch.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "kernels/loss/expressions.h"

namespace coppice::loss {

// In the order of Estimator.
inline constexpr std::string_view kEstimatorNames[] = {"k1", "abs", "k2", "k3", "fkl", "ufkl", "rkl", "urkl"};

struct CompiledTokenTerm {
  TokenTerm term{};  // without the place of its regularizers
  std::vector<Regularizer> regularizers;
};

struct CompiledSequenceTerm {
  SequenceTerm term{};               // without its pairs
  std::optional<std::string> pairs;  // the name of the batch's list
};

// The names of another model's logits in the batch, and the fields of a Divergence.
struct CompiledTeacher {
  std::string logits;
  std::optional<std::string> contrast;
  bool forward = false;
  double extrapolation = 0;
  double min_extrapolation = 0;
};

struct CompiledMetric {
  std::string name;
  Signal signal = 0;
};

// Every Signal here is an index into `expressions`.
struct CompiledObjective {
  Expressions expressions;
  Signal variable = expressions.input("logprobs");  // what the first gradient is for
  Signal entropy_metric = expressions.input("entropy");
  // The inputs of these names, or 0 if no term has a gradient for them.
  Signal entropy = 0;
  Signal divergence = 0;
  std::vector<CompiledTokenTerm> token_terms;
  std::vector<CompiledSequenceTerm> sequence_terms;
  std::optional<CompiledTeacher> teacher;
  // Whether the first token term forms a ratio, and whether its first regularizer is the KL to the reference.
  bool reports_ratio = false;
  bool reports_kl = false;
  std::vector<CompiledMetric> metrics;
};

// These throw INVALID_ARGUMENT, naming the field. The depth of `source` must be bounded.
CompiledObjective compile(const JsonValue& source);
// docs/reference/c-library.md has the format.
std::string to_text(CompiledObjective objective);
CompiledObjective from_text(std::string_view text);

}  // namespace coppice::loss
