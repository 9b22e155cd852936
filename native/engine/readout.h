#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "engine/logit_edits.h"
#include "engine/sequence.h"
#include "engine/step.h"
#include "kernels/backend.h"

namespace coppice {

// Turns logits into each reader's next token, score or class.
class Readout {
 public:
  Readout(Backend& backend, int vocab_size, TokenTexts texts)
      : backend_(backend), edited_(backend, vocab_size), texts_(std::move(texts)) {}

  // `logits` are those of the step's outputs from `first_output` on. A reader of a row that is not finite
  // fails its whole request, and false is returned.
  bool read(const Step& step, int first_output, const Matrix& logits, int version);

  bool has_texts() const { return !texts_.offsets.empty(); }
  int64_t generated_tokens() const { return generated_tokens_; }

 private:
  void classify(Sequence& sequence, const Matrix& logits, int row);
  void sample(const Matrix& logits);
  void add_extras(const Matrix& logits);
  void score(const Matrix& logits);
  bool accept(const Reading& reading, const TokenResult& result);

  Backend& backend_;
  EditedSampler edited_;
  TokenTexts texts_;
  int version_ = 0;
  int64_t generated_tokens_ = 0;
  bool all_finite_ = true;

  // `output` is a row of the current logits in these two.
  std::vector<Reading> samplers_;
  std::vector<Reading> scorers_;
  std::vector<SampleQuery> sample_queries_;
  std::vector<LogprobQuery> logprob_queries_;
  std::vector<TopQuery> top_queries_;
  std::vector<TokenResult> results_;
};

}  // namespace coppice
