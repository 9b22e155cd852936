#include "engine/readout.h"

#include <algorithm>
#include <string>

namespace coppice {

bool Readout::read(const Step& step, int first_output, const Matrix& logits, int version) {
  version_ = version;
  samplers_.clear();
  scorers_.clear();
  for (const auto& [sequence, position, output] : step.readings) {
    const int row = output - first_output;
    if (row < 0 || row >= logits.rows) continue;
    const Request::Kind kind = sequence->request->kind;
    if (kind == Request::Kind::kClassify) {
      classify(*sequence, logits, row);
    } else {
      (kind == Request::Kind::kScore ? scorers_ : samplers_).push_back({sequence, position, row});
    }
  }
  all_finite_ = true;
  sample(logits);
  add_extras(logits);
  score(logits);
  return all_finite_;
}

void Readout::classify(Sequence& sequence, const Matrix& logits, int row) {
  sequence.label_logits.resize(logits.cols);
  backend_.download(static_cast<const float*>(logits.data) + static_cast<size_t>(row) * logits.cols,
                    std::as_writable_bytes(std::span(sequence.label_logits)));
  if (sequence.finish == Finish::kRunning) sequence.finish = Finish::kLength;
}

void Readout::sample(const Matrix& logits) {
  const auto edited =
      std::ranges::partition(samplers_, [](const Reading& each) { return !needs_edits(*each.sequence); });
  const size_t plain = samplers_.size() - edited.size();
  sample_queries_.clear();
  for (const Reading& reading : std::span(samplers_).first(plain)) {
    sample_queries_.push_back(
        {reading.output, reading.sequence->request->knobs, random_key(*reading.sequence)});
  }
  results_.resize(samplers_.size());
  backend_.sample(logits, sample_queries_, std::span(results_).first(plain));
  edited_.sample(logits, std::span(samplers_).subspan(plain), std::span(results_).subspan(plain));
  for (size_t i = 0; i < samplers_.size(); ++i) {
    if (!accept(samplers_[i], results_[i])) continue;
    append_sampled(*samplers_[i].sequence, results_[i], version_, texts_);
    ++generated_tokens_;
  }
  std::erase_if(samplers_,
                [](const Reading& reading) { return reading.sequence->request->error.has_value(); });
}

// Raw and top logprobs for the tokens just sampled.
void Readout::add_extras(const Matrix& logits) {
  logprob_queries_.clear();
  top_queries_.clear();
  for (const auto& [sequence, position, row] : samplers_) {
    const Request& request = *sequence->request;
    if (request.raw_logprobs) logprob_queries_.push_back({row, 1, sequence->tokens.back()});
    if (const int count = request.top_logprobs; count > 0) {
      std::vector<RankedToken>& top = sequence->top_logprobs;
      top.resize(top.size() + count);
      top_queries_.push_back({row, request.knobs.temperature, count, &top[top.size() - count]});
    }
  }
  backend_.top_tokens(logits, top_queries_);
  results_.resize(logprob_queries_.size());
  backend_.token_logprobs(logits, logprob_queries_, results_);
  auto result = results_.begin();
  for (const Reading& reading : samplers_) {
    if (reading.sequence->request->raw_logprobs)
      reading.sequence->raw_logprobs.push_back((result++)->logprob);
  }
}

void Readout::score(const Matrix& logits) {
  logprob_queries_.clear();
  top_queries_.clear();
  for (const auto& [sequence, position, row] : scorers_) {
    const Request& request = *sequence->request;
    const size_t index = position + 1 - request.prompt.size();
    logprob_queries_.push_back({row, request.knobs.temperature, sequence->tokens[index]});
    if (const int count = request.top_logprobs; count > 0) {
      top_queries_.push_back({row, request.knobs.temperature, count, &sequence->top_logprobs[index * count]});
    }
  }
  backend_.top_tokens(logits, top_queries_);
  results_.resize(scorers_.size());
  backend_.token_logprobs(logits, logprob_queries_, results_);
  for (size_t i = 0; i < scorers_.size(); ++i) {
    if (accept(scorers_[i], results_[i]))
      record_scored(*scorers_[i].sequence, scorers_[i].position, results_[i], version_);
  }
}

bool Readout::accept(const Reading& reading, const TokenResult& result) {
  Request& request = *reading.sequence->request;
  if (result.token == kNoToken && !request.error) {
    request.error = Error("NON_FINITE", "the logits after " + std::to_string(reading.position + 1) +
                                            " tokens hold NaN or +Infinity, or nothing but -Infinity");
    cancel(request);
    all_finite_ = false;
  }
  return !request.error;
}

}  // namespace coppice
