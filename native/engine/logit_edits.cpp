#include "engine/logit_edits.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/sequence.h"

namespace coppice {
namespace {

constexpr size_t kEditedRows = 16;

}  // namespace

EditedSampler::EditedSampler(Backend& backend, int vocab_size)
    : backend_(backend),
      rows_(backend.allocate(kEditedRows * vocab_size * sizeof(float))),
      row_(vocab_size),
      counts_(vocab_size) {}

void EditedSampler::sample(const Matrix& logits, std::span<const Reading> readings,
                           std::span<TokenResult> results) {
  for (size_t first = 0; first < readings.size(); first += kEditedRows) {
    const size_t count = std::min(kEditedRows, readings.size() - first);
    draws_.clear();
    for (size_t i = 0; i < count; ++i) {
      const auto& [sequence, position, row] = readings[first + i];
      backend_.download(logits.row(row), std::as_writable_bytes(std::span(row_)));
      edit(*sequence);
      backend_.upload(std::as_bytes(std::span(row_)), static_cast<float*>(rows_.get()) + i * row_.size());
      draws_.push_back({static_cast<int>(i), sequence->request->knobs, random_key(*sequence)});
    }
    backend_.sample({rows_.get(), DType::kF32, static_cast<int>(count), logits.cols}, draws_,
                    results.subspan(first, count));
  }

  lookups_.clear();
  for (size_t i = 0; i < readings.size(); ++i) {
    const float temperature = readings[i].sequence->request->knobs.temperature;
    lookups_.push_back({readings[i].output, temperature, std::max(results[i].token, 0)});
  }
  unedited_.resize(readings.size());
  backend_.token_logprobs(logits, lookups_, unedited_);
  for (size_t i = 0; i < readings.size(); ++i) {
    if (unedited_[i].token == kNoToken) results[i].token = kNoToken;
    results[i].logprob = unedited_[i].logprob;
    results[i].entropy = unedited_[i].entropy;
  }
}

// In vLLM's order. Repetition looks at the prompt too; presence and frequency only at what was sampled.
void EditedSampler::edit(const Sequence& sequence) {
  const Request& request = *sequence.request;
  const LogitEdits& edits = request.edits;
  for (const auto& [token, bias] : edits.bias) row_[token] += bias;
  if (std::ssize(sequence.tokens) < edits.min_tokens) {
    for (const int token : request.stop_tokens) row_[token] = -std::numeric_limits<float>::infinity();
  }
  for (const int token : sequence.inputs) counts_[token] = 1;
  for (const int token : sequence.tokens) ++counts_[token];
  for (const int token : sequence.inputs) {
    const int sampled = std::exchange(counts_[token], 0) - 1;
    if (sampled < 0) continue;
    float& logit = row_[token];
    logit = logit > 0 ? logit / edits.repetition_penalty : logit * edits.repetition_penalty;
    if (sampled > 0) logit -= edits.frequency_penalty * static_cast<float>(sampled) + edits.presence_penalty;
  }
}

}  // namespace coppice
