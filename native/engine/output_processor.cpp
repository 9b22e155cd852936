#include "engine/output_processor.h"

#include <algorithm>
#include <string>

namespace coppice {
namespace {

// Which token of a scored completion these logits predict.
size_t scored_index(const LogitsRequest& wanted) {
  return wanted.position + 1 - wanted.sequence->group->input().prompt.size();
}

}  // namespace

bool OutputProcessor::process(const Step& step, int first_output, const Matrix& logits, int version) {
  version_ = version;
  to_sample_.clear();
  to_score_.clear();
  for (const auto& [sequence, position, output] : step.logits_requests) {
    const int row = output - first_output;
    if (row < 0 || row >= logits.rows) continue;
    if (sequence->group->generation()) {
      to_sample_.push_back({sequence, position, row});
    } else if (sequence->group->scoring()) {
      to_score_.push_back({sequence, position, row});
    } else {
      classify(*sequence, logits, row);
    }
  }
  all_finite_ = true;
  to_verify_.clear();
  for (const LogitsRequest& wanted : step.draft_requests) {
    if (wanted.output >= first_output && wanted.output < first_output + logits.rows)
      to_verify_.push_back(wanted);
  }
  do {
    sample(logits);
    add_raw_and_top_logprobs(logits);
  } while (take_confirmed_rows(step, first_output));
  score(logits);
  return all_finite_;
}

// Makes `to_sample_` the rows of drafts whose token has just been drawn. No other row of a draft is looked
// at.
bool OutputProcessor::take_confirmed_rows(const Step& step, int first_output) {
  to_sample_.clear();
  for (const LogitsRequest& wanted : to_verify_) {
    if (step.is_confirmed(wanted))
      to_sample_.push_back({wanted.sequence, wanted.position, wanted.output - first_output});
  }
  return !to_sample_.empty();
}

void OutputProcessor::classify(Sequence& sequence, const Matrix& logits, int row) {
  std::vector<float>& label_logits = sequence.group->label_logits;
  label_logits.resize(logits.cols);
  backend_.download(logits.row(row), std::as_writable_bytes(std::span(label_logits)));
  sequence.output.finish = Finish::kLength;
}

void OutputProcessor::sample(const Matrix& logits) {
  edits_.clear();
  sample_queries_.clear();
  for (const auto& [sequence, position, row] : to_sample_) {
    const size_t earlier = edits_.size();
    edit_builder_.append(*sequence, edits_);
    sample_queries_.push_back({row,
                               sequence->group->generation()->sampling,
                               random_key(*sequence),
                               {nullptr, static_cast<int>(edits_.size() - earlier)}});
  }
  const LogitEdit* next = edits_.data();  // which has stopped moving
  for (SampleQuery& query : sample_queries_) {
    query.edits.items = next;
    next += query.edits.count;
  }
  results_.resize(to_sample_.size());
  backend_.sample(logits, sample_queries_, results_);
  for (size_t i = 0; i < to_sample_.size(); ++i) {
    if (!accept(to_sample_[i], results_[i])) continue;
    append_sampled(*to_sample_[i].sequence, results_[i], version_, texts_);
    ++generated_tokens_;
  }
  std::erase_if(to_sample_,
                [](const LogitsRequest& each) { return each.sequence->group->error.has_value(); });
}

// For the tokens just sampled.
void OutputProcessor::add_raw_and_top_logprobs(const Matrix& logits) {
  logprob_queries_.clear();
  top_queries_.clear();
  for (const auto& [sequence, position, row] : to_sample_) {
    const GenerateRequest& request = *sequence->group->generation();
    if (request.raw_logprobs) logprob_queries_.push_back({row, 1, sequence->output.tokens.back()});
    if (const int count = request.top_logprobs; count > 0) {
      std::vector<RankedToken>& top = sequence->output.top_logprobs;
      top.resize(top.size() + count);
      top_queries_.push_back({row, request.sampling.temperature, count, &top[top.size() - count]});
    }
  }
  backend_.top_tokens(logits, top_queries_);
  results_.resize(logprob_queries_.size());
  backend_.token_logprobs(logits, logprob_queries_, results_);
  auto result = results_.begin();
  for (const auto& [sequence, position, row] : to_sample_) {
    if (sequence->group->generation()->raw_logprobs)
      sequence->output.raw_logprobs.push_back((result++)->logprob);
  }
}

void OutputProcessor::score(const Matrix& logits) {
  logprob_queries_.clear();
  top_queries_.clear();
  for (const LogitsRequest& wanted : to_score_) {
    const ScoreRequest& request = *wanted.sequence->group->scoring();
    Completion& output = wanted.sequence->output;
    const size_t index = scored_index(wanted);
    logprob_queries_.push_back({wanted.output, request.temperature, output.tokens[index]});
    if (const int count = request.top_logprobs; count > 0) {
      top_queries_.push_back(
          {wanted.output, request.temperature, count, &output.top_logprobs[index * count]});
    }
  }
  backend_.top_tokens(logits, top_queries_);
  results_.resize(to_score_.size());
  backend_.token_logprobs(logits, logprob_queries_, results_);
  for (size_t i = 0; i < to_score_.size(); ++i) {
    const LogitsRequest& wanted = to_score_[i];
    if (accept(wanted, results_[i]))
      record_scored(*wanted.sequence, scored_index(wanted), results_[i], version_);
  }
}

// False if the request has failed, by this result or an earlier one.
bool OutputProcessor::accept(const LogitsRequest& wanted, const TokenResult& result) {
  SequenceGroup& group = *wanted.sequence->group;
  if (result.token == kNoToken && !group.error) {
    group.error = Error("NON_FINITE", "the logits after " + std::to_string(wanted.position + 1) +
                                          " tokens hold NaN or +Infinity, or nothing but -Infinity");
    group.cancel();
    all_finite_ = false;
  }
  return !group.error;
}

}  // namespace coppice
