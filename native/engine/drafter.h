#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace coppice {

// Guesses a sample's next token from what followed its last few tokens before: in the prompt, in the sample
// itself, and in any other sample of that prompt. It also learns how often such guesses are right.
//
// The history is one hash table of n-grams, in which new ones overwrite old ones. So its size is bounded, and
// it needs no word of requests that end or weights that change: a stale entry is only a worse guess.
class Drafter {
 public:
  static constexpr int kContextTokens = 16;  // it looks no further back

  struct Context {
    uint64_t prompt;              // a hash
    uint64_t sample;              // tells the samples of a prompt apart, most of the time
    std::span<const int> tokens;  // up to the one that is wanted
    float hit_rate;               // of this sample's recent guesses
  };

  struct Guess {
    int token;
    float chance;  // 0 if nothing is known
  };

  Drafter() { clear(); }

  Guess guess(const Context& context) const;

  // `token` was drawn with `probability`. Returns whether it would have been guessed.
  bool observe(const Context& context, int token, float probability);
  // The last of `tokens`, which begin a prompt.
  void observe_given(uint64_t prompt, std::span<const int> tokens);

  void clear();
  size_t bytes() const { return table_.size() * sizeof(Entry); }

  static float next_hit_rate(float rate, bool hit) { return rate + ((hit ? 1.0F : 0.0F) - rate) / 8; }

 private:
  static constexpr std::array kOrders = {1, 2, 3, 4, 6, 10, kContextTokens};
  static constexpr int kFeatures = 6;

  // The likeliest token after one context.
  struct Entry {
    int token;
    uint16_t tag;        // more bits of the context's hash; 0 if the entry is empty
    uint8_t share;       // the token's mean probability, in 255ths, counting 0 when another was drawn
    uint8_t visits : 2;  // less one
    uint8_t author : 6;  // of the sample that last drew it; 0 for the prompt
  };

  // The hashes of a context's suffixes, one for each order that it is long enough for.
  struct Keys {
    std::array<uint64_t, kOrders.size()> hashes;
    int count = 0;
  };

  struct Match {
    int token = -1;
    std::array<float, kFeatures> features{};
  };

  Keys keys_of(uint64_t prompt, std::span<const int> tokens) const;
  Match match(const Keys& keys, const Context& context) const;
  float chance_of(const Match& match) const;
  void record(const Keys& keys, int token, float probability, uint8_t author);

  std::vector<Entry> table_;  // a power of 2 long
  size_t insertions_ = 0;
  std::array<float, kFeatures> weights_{};  // of a logistic regression
};

}  // namespace coppice
