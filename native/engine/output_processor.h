#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "engine/logit_edits.h"
#include "engine/step.h"
#include "kernels/backend.h"

namespace coppice {

// Turns a step's logits into each sequence's next token, score or class.
class OutputProcessor {
 public:
  OutputProcessor(Backend& backend, int vocab_size, TokenTexts texts)
      : backend_(backend), edit_builder_(vocab_size), texts_(std::move(texts)) {}

  // `logits` are those of the step's outputs from `first_output` on. A row that is not finite fails every
  // request that reads it, and false is returned.
  bool process(const Step& step, int first_output, const Matrix& logits, int version);

  bool has_texts() const { return !texts_.offsets.empty(); }
  int64_t generated_tokens() const { return generated_tokens_; }

 private:
  void classify(Sequence& sequence, const Matrix& logits, int row);
  void sample(const Matrix& logits);
  void add_raw_and_top_logprobs(const Matrix& logits);
  bool take_confirmed_rows(const Step& step, int first_output);
  void score(const Matrix& logits);
  bool accept(const LogitsRequest& wanted, const TokenResult& result);

  Backend& backend_;
  EditBuilder edit_builder_;
  TokenTexts texts_;
  int version_ = 0;
  int64_t generated_tokens_ = 0;
  bool all_finite_ = true;

  std::vector<LogitsRequest> to_verify_;  // the drafts among the current logits
  // In these two, `output` is a row of the current logits.
  std::vector<LogitsRequest> to_sample_;
  std::vector<LogitsRequest> to_score_;
  std::vector<LogitEdit> edits_;  // of all sample_queries_, in their order
  std::vector<SampleQuery> sample_queries_;
  std::vector<LogprobQuery> logprob_queries_;
  std::vector<TopQuery> top_queries_;
  std::vector<TokenResult> results_;
};

}  // namespace coppice
