#include <algorithm>
#include <cmath>
#include <numeric>

#include "support.h"

namespace coppice::test {
namespace {

// One row of logits, and its distribution worked out in float64 by sorting.
class Row {
 public:
  Row(Backend& backend, const std::vector<float>& logits, DType dtype = DType::kF32)
      : backend_(backend),
        encoded_(encode(logits, dtype)),
        device_(backend, encoded_.bytes),
        matrix_{device_.data(), dtype, 1, static_cast<int>(logits.size())},
        ranking_(logits.size()) {
    std::iota(ranking_.begin(), ranking_.end(), 0);
    std::ranges::stable_sort(ranking_, [&](int a, int b) { return encoded_.values[a] > encoded_.values[b]; });
  }

  std::vector<TokenResult> draw(const SamplingParams& params, int count) const {
    return draw_batch(std::vector(count, params));
  }

  // In one batch. Draw i takes stream `first_stream` + i.
  std::vector<TokenResult> draw_batch(std::span<const SamplingParams> batch,
                                      uint32_t first_stream = 0) const {
    std::vector<SampleQuery> queries;
    queries.reserve(batch.size());
    for (const SamplingParams& params : batch) queries.push_back({0, params, {11, 5, first_stream++}});
    std::vector<TokenResult> results(queries.size());
    backend_.sample(matrix_, queries, results);
    return results;
  }

  // One draw for each list of edits, from stream 0 on.
  std::vector<TokenResult> draw_edited(const SamplingParams& params,
                                       const std::vector<std::vector<LogitEdit>>& batch) const {
    std::vector<SampleQuery> queries;
    queries.reserve(batch.size());
    for (const auto& edits : batch) {
      const auto stream = static_cast<uint32_t>(queries.size());
      queries.push_back({0, params, {11, 5, stream}, {edits.data(), static_cast<int>(edits.size())}});
    }
    std::vector<TokenResult> results(queries.size());
    backend_.sample(matrix_, queries, results);
    return results;
  }

  TokenResult score(int token, float temperature) const {
    const LogprobQuery query{0, temperature, token};
    TokenResult result{};
    backend_.token_logprobs(matrix_, {&query, 1}, {&result, 1});
    return result;
  }

  std::vector<RankedToken> top(int count, float temperature) const {
    std::vector<RankedToken> ranked(count);
    const TopQuery query{0, temperature, count, ranked.data()};
    backend_.top_tokens(matrix_, {&query, 1});
    return ranked;
  }

  std::vector<double> probabilities(const SamplingParams& params) const {
    return probabilities_at(params.adaptive.strength > 0 ? adapted(params) : params.temperature, params);
  }

  double entropy(double temperature) const {
    double sum = 0;
    for (const double p : probabilities_at(temperature, {})) sum -= p > 0 ? p * std::log(p) : 0;
    return sum;
  }

  const std::vector<int>& ranking() const { return ranking_; }

 private:
  double adapted(const SamplingParams& params) const {
    const auto [pivot, min, max, strength] = params.adaptive;
    const double nats = std::clamp<double>(entropy(1), min, max);
    const double z = nats > pivot ? std::log(nats / pivot) / std::log(double{max} / pivot)
                                  : -std::log(nats / pivot) / std::log(double{min} / pivot);
    return params.temperature * (1 + strength * z);
  }

  std::vector<double> probabilities_at(double temperature, const SamplingParams& params) const {
    std::vector<double> weights(ranking_.size());
    const int top_k = params.top_k > 0 ? std::min(params.top_k, matrix_.cols) : matrix_.cols;
    double total = 0;
    for (const int token : std::span(ranking_).first(top_k)) {
      total += weights[token] =
          std::exp((encoded_.values[token] - encoded_.values[ranking_[0]]) / temperature);
    }
    double kept = 0;
    for (const int token : ranking_) {
      const bool enough = params.top_p < 1 && kept > 0 && kept >= total * params.top_p * (1 - 1e-6);
      if (enough || weights[token] < params.min_p) weights[token] = 0;
      kept += weights[token];
    }
    for (double& weight : weights) weight /= kept;
    return weights;
  }

  Backend& backend_;
  Encoded encoded_;
  DeviceArray<std::byte> device_;
  Matrix matrix_;
  std::vector<int> ranking_;
};

constexpr SamplingParams kFilters[] = {
    {1, 0, 1, 0},         {0.6F, 0, 1, 0},    {1, 7, 1, 0},     {1.3F, 3000, 1, 0},    {1, 0, 0.95F, 0},
    {1, 0, 0.6F, 0},      {2, 0, 0.2F, 0},    {1, 0, 1, 0.07F}, {1, 0, 0.9F, 0.0003F}, {0.8F, 20, 0.8F, 0},
    {1, 30, 0.97F, 0.2F}, {1, 0, 0.9999F, 0}, {1, 0, 0, 0},
};

// Includes rows that fool an estimate from a sample, in both directions.
std::vector<std::vector<float>> awkward_rows(Random& random, int size) {
  std::vector<std::vector<float>> rows = {normals(random, size, 1), normals(random, size, 4),
                                          std::vector<float>(size, 1.5F)};
  rows.push_back(rows[0]);
  rows.back()[size / 2] = 14;
  rows.push_back(rows[1]);
  std::ranges::sort(rows.back());
  rows.push_back(rows[1]);
  for (int i = 1; i < size; ++i) rows.back()[i] = i % 3 == 0 ? std::round(rows[1][i]) : -kInf;
  for (const float lift : {-3.0F, 3.0F}) {
    rows.push_back(rows[0]);
    for (int i = 0; i < size; ++i) rows.back()[i] += i / 16 % 2 == 0 ? lift : 0;
  }
  return rows;
}

void check_row(const Row& row, const SamplingParams& params) {
  INFO("T ", params.temperature, " k ", params.top_k, " p ", params.top_p, " min ", params.min_p);
  const std::vector<double> full = row.probabilities({params.temperature});
  const std::vector<double> filtered = row.probabilities(params);
  const double entropy = row.entropy(params.temperature);
  double least_kept = 1;
  for (const double p : filtered) least_kept = p > 0 ? std::min(least_kept, p) : least_kept;
  for (const TokenResult& result : row.draw(params, 3)) {
    REQUIRE(filtered.at(result.token) > 0);
    check_close(result.logprob, std::log(full[result.token]), 3e-6);
    // Where single tokens weigh as little as the rounding of the sum, the cut may move by one.
    check_close(result.sampling_logprob, std::log(filtered[result.token]), least_kept < 1e-5 ? 1.5e-5 : 3e-6);
    check_close(result.entropy, entropy, 5e-6);
    const TokenResult scored = row.score(result.token, params.temperature);
    REQUIRE(scored.logprob == result.logprob);
    REQUIRE(scored.entropy == result.entropy);
  }
}

TEST_CASE("sample and token_logprobs match a float64 sort under every filter") {
  on_each_backend([](Backend& backend) {
    Random random(1);
    int turn = 0;
    for (const int size : {1, 2, 15, 17, 513, 8192}) {
      for (const auto& logits : awkward_rows(random, size)) {
        INFO("size ", size, " row ", turn);
        const Row row(backend, logits, kAllDTypes[turn++ % 3]);
        for (const SamplingParams& params : kFilters) check_row(row, params);
      }
    }
  });
}

TEST_CASE("sums over a large vocabulary keep their accuracy") {
  on_each_backend([](Backend& backend) {
    Random random(2);
    std::vector<float> flat(151'937, -0.1F);
    flat[77] = 0;
    check_row(Row(backend, flat), {1, 0, 0.95F, 0});
    check_row(Row(backend, normals(random, 151'937, 3)), {1, 0, 0.95F, 0});
  });
}

// Tokens are pooled in order until a cell expects 20 draws.
void check_frequencies(const Row& row, const SamplingParams& params, int draws) {
  INFO("T ", params.temperature, " k ", params.top_k, " p ", params.top_p, " min ", params.min_p);
  const std::vector<double> probabilities = row.probabilities(params);
  std::vector<int> counts(probabilities.size());
  for (const TokenResult& result : row.draw(params, draws)) {
    REQUIRE(probabilities.at(result.token) > 0);
    ++counts[result.token];
  }
  double chi_square = 0;
  double cells = 0;
  double expected = 0;
  double observed = 0;
  for (const int token : row.ranking()) {
    expected += probabilities[token] * draws;
    observed += counts[token];
    if (expected < 20) continue;
    chi_square += (observed - expected) * (observed - expected) / expected;
    ++cells;
    expected = observed = 0;
  }
  // Wilson and Hilferty's normal approximation, at 4.5 deviations: a false alarm in 300,000.
  const double variance = 2 / (9 * cells);
  CHECK(chi_square < cells * std::pow(1 - variance + 4.5 * std::sqrt(variance), 3));
}

TEST_CASE("frequencies pass a chi-square test under every filter") {
  on_each_backend([](Backend& backend) {
    Random random(3);
    const Row smooth(backend, normals(random, 67, 1.5F));
    std::vector<float> logits = normals(random, 531, 2);
    for (float& logit : logits) logit = std::round(logit);
    const Row tied(backend, logits);
    for (const SamplingParams& params : kFilters) {
      check_frequencies(smooth, params, 3000);
      check_frequencies(tied, params, 1500);
    }
  });
}

TEST_CASE("an adaptive temperature changes the draw, and not the logprob or the entropy") {
  on_each_backend([](Backend& backend) {
    // The rows' entropies fall below the minimum, on both sides of the pivot, and above the maximum.
    constexpr AdaptiveTemperature kAdaptive{3, 0.3F, 6, 0.4F};
    Random random(5);
    int turn = 0;
    for (const int size : {1, 17, 1027}) {
      for (const float spread : {1.0F, 2.5F, 30.0F}) {
        INFO("size ", size, " spread ", spread);
        const Row row(backend, normals(random, size, spread), kAllDTypes[turn++ / 2 % 3]);
        check_row(row, {1, 0, 1, 0, kAdaptive});
        check_row(row, {0.7F, 0, 0.9F, 0, kAdaptive});
        check_row(row, {1.3F, 12, 1, 0.05F, kAdaptive});
      }
    }
    check_frequencies(Row(backend, normals(random, 19, 2)), {0.8F, 0, 0.95F, 0, kAdaptive}, 600);
  });
}

TEST_CASE("an adaptive temperature leaves its neighbours in a batch alone") {
  on_each_backend([](Backend& backend) {
    Random random(6);
    const Row row(backend, normals(random, 67, 2));
    const SamplingParams batch[] = {{0.7F},
                                    {0.7F, 0, 1, 0, {1, 0, 4, 0.5F}},
                                    {0.7F, 0, 1, 0, {4, 0, 5, 0.5F}},
                                    {0, 0, 1, 0, {1, 0, 4, 0.5F}},
                                    {1, 0, 0.9F, 0, {1, 0, 4, 0.5F}},
                                    {1}};
    const std::vector<TokenResult> together = row.draw_batch(batch);
    for (uint32_t i = 0; i < std::size(batch); ++i) {
      const TokenResult alone = row.draw_batch({batch + i, 1}, i)[0];
      CHECK(together[i].token == alone.token);
      CHECK(together[i].logprob == alone.logprob);
      CHECK(together[i].sampling_logprob == alone.sampling_logprob);
      CHECK(together[i].entropy == alone.entropy);
    }
  });
}

TEST_CASE("edits change the draw as an edited row would, and not the logprob or the entropy") {
  on_each_backend([](Backend& backend) {
    Random random(7);
    int turn = 0;
    for (const SamplingParams& params : {SamplingParams{0}, {0.7F, 9, 0.9F}, {1, 0, 1, 0, {1, 0, 4, 0.5F}}}) {
      const DType dtype = kAllDTypes[turn++];
      const std::vector<double> rounded = encode(normals(random, 531, 2), dtype).values;
      const std::vector<float> logits(rounded.begin(), rounded.end());
      const Row row(backend, logits, dtype);
      const std::vector<int>& best = row.ranking();
      // More edited rows than a GPU copies at once, among unedited ones.
      std::vector<std::vector<LogitEdit>> batch(turn == 2 ? 50 : 6);
      for (size_t i = 0; i < batch.size(); ++i) {
        if (i % 3 > 0) batch[i] = {{best[0], -kInf}, {best[1], 0, 2, 0.25F}, {best[530 - i], 14, 1.5F, 1}};
      }
      const std::vector<TokenResult> results = row.draw_edited(params, batch);
      for (uint32_t i = 0; i < batch.size(); ++i) {
        std::vector<float> edited = logits;
        if (!batch[i].empty()) {
          edited[best[0]] = -kInf;
          edited[best[1]] = logits[best[1]] / 2 - 0.25F;
          edited[best[530 - i]] = (logits[best[530 - i]] + 14) / 1.5F - 1;
        }
        const TokenResult expected = Row(backend, edited).draw_batch({&params, 1}, i)[0];
        const TokenResult own = row.score(expected.token, params.temperature);
        CHECK(results[i].token == expected.token);
        CHECK(results[i].sampling_logprob == expected.sampling_logprob);
        CHECK(results[i].logprob == own.logprob);
        CHECK(results[i].entropy == own.entropy);
      }
    }
    CHECK(Row(backend, {1, -kInf}).draw_edited({}, {{{0, -kInf}}})[0].token == kNoToken);
    CHECK(Row(backend, {1, kNan}).draw_edited({}, {{{1, -kInf}}})[0].token == kNoToken);
  });
}

TEST_CASE("the best token survives every filter, and ties go to the lower id") {
  on_each_backend([](Backend& backend) {
    const Row row(backend, {0, 1, 3, 2.999F, 3, -kInf});
    for (const SamplingParams params :
         {SamplingParams{0}, {1, 1}, {1, 0, 0}, {1e30F, 0, 1e-9F}, {1e-42F, 0, 0.5F}}) {
      for (const TokenResult& result : row.draw(params, 20)) {
        REQUIRE(result.token == 2);
        REQUIRE(result.sampling_logprob == 0);
      }
    }
    for (const TokenResult& result : row.draw({1e30F, 2}, 50))
      REQUIRE((result.token == 2 || result.token == 4));
    CHECK(row.draw({0}, 1)[0].logprob == row.score(2, 1).logprob);
    CHECK(row.score(5, 1).logprob == -kInf);
  });
}

TEST_CASE("a row that is not finite gives no token") {
  on_each_backend([](Backend& backend) {
    for (const DType dtype : kAllDTypes) {
      for (const int at : {0, 31, 98}) {
        for (const float poison : {kNan, kInf, -kInf}) {
          std::vector<float> logits(99, poison == -kInf ? -kInf : 1);
          logits[at] = poison;
          const Row row(backend, logits, dtype);
          CHECK(row.draw({1, 5, 0.9F}, 1)[0].token == kNoToken);
          CHECK(row.draw({0}, 1)[0].token == kNoToken);
          if (at == 31) CHECK(row.draw({0.7F, 0, 1, 0, {1, 0, 2, 0.5F}}, 1)[0].token == kNoToken);
          CHECK(row.score(1, 1).token == kNoToken);
        }
      }
    }
  });
}

TEST_CASE("top_tokens is the start of a stable sort") {
  on_each_backend([](Backend& backend) {
    Random random(4);
    for (const auto& logits : awkward_rows(random, 203)) {
      const Row row(backend, logits, DType::kBf16);
      for (const int count : {1, 5, 203}) {
        const std::vector<RankedToken> top = row.top(count, 0.7F);
        for (int place = 0; place < count; ++place) {
          REQUIRE(top[place].token == row.ranking()[place]);
          REQUIRE(top[place].logprob == row.score(top[place].token, 0.7F).logprob);
        }
      }
    }
  });
}

}  // namespace
}  // namespace coppice::test
