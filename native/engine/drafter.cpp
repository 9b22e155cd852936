#include "engine/drafter.h"

#include <algorithm>
#include <cmath>

#include "engine/sequence.h"

namespace coppice {
namespace {

constexpr size_t kFewestNgrams = size_t{1} << 14;
constexpr size_t kMostNgrams = size_t{1} << 22;  // 32 MiB, which span about half a million tokens
constexpr float kGivenProbability = 0.75F;       // stands in for that of a prompt's token
constexpr float kCalibrationRate = 0.005F;

uint16_t tag_of(uint64_t hash) { return static_cast<uint16_t>(hash >> 48 | 1); }
uint8_t author_of(uint64_t sample) { return static_cast<uint8_t>(1 + sample % 63); }

}  // namespace

void Drafter::clear() {
  table_ = std::vector<Entry>(kFewestNgrams);
  insertions_ = 0;
  // Fitted to samples of a small chat model at temperature 1. In the order of match().
  weights_ = {-1.25F, 0.65F, 0.5F, 0.25F, 0.85F, 0.3F};
}

Drafter::Keys Drafter::keys_of(uint64_t prompt, std::span<const int> tokens) const {
  Keys keys{};
  uint64_t hash = prompt;
  auto token = tokens.rbegin();
  for (const int order : kOrders) {
    if (order > std::ssize(tokens)) break;
    while (token != tokens.rbegin() + order) hash = extend_hash(hash, *token++);
    __builtin_prefetch(&table_[hash & (table_.size() - 1)]);
    keys.hashes[keys.count++] = hash;
  }
  return keys;
}

// The longest known context names the token, and the shorter ones add to the evidence or take from it.
Drafter::Match Drafter::match(const Keys& keys, const Context& context) const {
  const Entry* longest = nullptr;
  float length = 0;
  float votes = 0;
  float voters = 0;
  for (int index = keys.count; index-- > 0;) {
    const Entry& entry = table_[keys.hashes[index] & (table_.size() - 1)];
    if (entry.tag != tag_of(keys.hashes[index])) continue;
    const auto order = static_cast<float>(kOrders[index]);
    if (!longest) {
      longest = &entry;
      length = order;
    }
    voters += order * order;
    if (entry.token == longest->token) votes += order * order * static_cast<float>(entry.share) / 255;
  }
  if (!longest) return {};
  const float share = votes / voters;
  return {longest->token,
          {1, std::log((share + 0.02F) / (1.02F - share)), std::log(length),
           std::log(static_cast<float>(longest->visits + 1)),
           longest->author == author_of(context.sample) ? 1.0F : 0.0F, 4 * context.hit_rate - 2}};
}

float Drafter::chance_of(const Match& match) const {
  float logit = 0;
  for (int i = 0; i < kFeatures; ++i) logit += weights_[i] * match.features[i];
  return 1 / (1 + std::exp(-logit));
}

Drafter::Guess Drafter::guess(const Context& context) const {
  const Match found = match(keys_of(context.prompt, context.tokens), context);
  return found.token < 0 ? Guess{context.tokens.back(), 0} : Guess{found.token, chance_of(found)};
}

bool Drafter::observe(const Context& context, int token, float probability) {
  const Keys keys = keys_of(context.prompt, context.tokens);
  const Match found = match(keys, context);
  const bool hit = found.token == token;
  const float error = (hit ? 1.0F : 0.0F) - chance_of(found);
  for (int i = 0; i < kFeatures; ++i) weights_[i] += kCalibrationRate * error * found.features[i];
  record(keys, token, probability, author_of(context.sample));
  return hit;
}

void Drafter::observe_given(uint64_t prompt, std::span<const int> tokens) {
  record(keys_of(prompt, tokens.first(tokens.size() - 1)), tokens.back(), kGivenProbability, 0);
}

void Drafter::record(const Keys& keys, int token, float probability, uint8_t author) {
  for (int index = 0; index < keys.count; ++index) {
    Entry& entry = table_[keys.hashes[index] & (table_.size() - 1)];
    if (const uint16_t tag = tag_of(keys.hashes[index]); entry.tag != tag) {
      entry = {token, tag, 0, 0, author};
      ++insertions_;
    } else if (entry.visits < 3) {
      ++entry.visits;
    }
    // A mean over the visits, which forgets once they no longer count up.
    const float weight = 1 / static_cast<float>(entry.visits + 1);
    const float added = weight * 255 * std::min(1.0F, probability);
    float share = (1 - weight) * static_cast<float>(entry.share);
    if (entry.token == token || added >= share) {
      share = entry.token == token ? share + added : added;
      entry.token = token;
      entry.author = author & 63;
    }
    entry.share = static_cast<uint8_t>(share);
  }
  // An entry belongs in one half of the doubled table, and is never matched in the other.
  if (const size_t size = table_.size(); 4 * insertions_ > size && size < kMostNgrams) {
    table_.resize(2 * size);
    std::copy_n(table_.data(), size, table_.data() + size);
  }
}

}  // namespace coppice
