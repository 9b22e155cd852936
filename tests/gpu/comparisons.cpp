#include "comparisons.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "objectives.h"
#include "tiny_model.h"

namespace coppice::test {
namespace {

// Rows [first, first + count) of a random matrix that `seed` names.
std::vector<float> random_rows(int seed, int first, int count, int cols, float deviation = 1) {
  std::vector<float> values;
  for (int row = first; row < first + count; ++row) {
    Random random(seed * 100'000 + row);
    const std::vector<float> own = normals(random, cols, deviation);
    values.insert(values.end(), own.begin(), own.end());
  }
  return values;
}

std::vector<int> random_ids(int first, int count, int vocabulary) {
  std::vector<int> ids(count);
  for (int i = 0; i < count; ++i) ids[i] = (first + i) * 7919 % vocabulary;
  return ids;
}

std::string dtype_name(DType dtype) {
  return dtype == DType::kF32 ? "f32" : dtype == DType::kBf16 ? "bf16" : "f16";
}

// Embeds, normalises, projects, rotates and activates, keeping what each step gives.
Comparison layers(DType dtype, int width, int rows) {
  const auto run = [=](const Device& device, int first, int count) {
    constexpr int kHead = 20;
    const int wide = round_up(width, 2 * kHead);
    const auto backend = device.make();
    const Buffer memory = backend->allocate(backend->packed_bytes(dtype, wide, width));
    const PackedWeight weight{memory.get(), dtype, wide, width};
    const Encoded encoded =
        encode(random_rows(1, 0, wide, width, 1 / std::sqrt(static_cast<float>(width))), dtype);
    backend->pack({encoded.bytes.data(), dtype, wide, width}, 0, weight);
    const DeviceArray vectors(*backend, random_rows(2, 0, 1, 2 * wide));
    const DeviceArray ids(*backend, random_ids(first, count, wide));
    const DeviceArray rotations(*backend, random_rows(3, first, count, kHead, 0.7F));
    const int cols = 2 * width + 3 * wide;
    const DeviceArray all(*backend, random_rows(4, first, count, cols));
    const Rows embedded = all.rows(count).columns(0, width);
    const Rows normed = all.rows(count).columns(width, width);
    const Rows projected = all.rows(count).columns(2 * width, wide);
    const Rows rotated = all.rows(count).columns(2 * width + wide, wide);

    backend->embed(weight, ids.data(), 1.5F, embedded, Write::kAdd);
    backend->norm({NormKind::kLayer, 1e-5F, width, vectors.data(), vectors.data() + wide}, embedded, nullptr,
                  normed, Write::kStore);
    backend->linear(normed, weight, vectors.data(), projected, Write::kAdd);
    backend->norm({NormKind::kRms, 1e-5F, kHead, vectors.data(), nullptr}, projected, nullptr, rotated,
                  Write::kAdd);
    backend->rope(rotated, rotations.rows(count));
    backend->activation(ActivationKind::kSwiglu, rotated, all.rows(count).columns(cols - wide, wide / 2));
    backend->activation(dtype == DType::kF32 ? ActivationKind::kGelu : ActivationKind::kGeglu, rotated,
                        all.rows(count).columns(cols - wide / 2, wide / 2));
    return Outputs{all.download(), {}};
  };
  return {"embed, norm, linear, rope, activation: " + dtype_name(dtype), rows, 1e-4, run,
          dtype == DType::kBf16};
}

// Each row is the first token of a sample, which forks from a prefix inside a block.
Comparison attention(KvShape shape, int heads_per_kv, int prefix, int samples, int window = 0) {
  const auto run = [=](const Device& device, int first, int count) {
    const auto backend = device.make();
    const int shared_blocks = prefix / kBlockTokens;
    const DeviceArray cache(
        *backend, std::vector<float>(
                      (shared_blocks + 1 + count) * backend->kv_block_bytes(shape) / sizeof(float), kNan));
    std::vector<KvSlot> slots;
    slots.reserve(prefix + count);
    for (int at = 0; at < prefix; ++at) slots.push_back({at / kBlockTokens, at % kBlockTokens});
    std::vector<std::vector<int>> tables(count, std::vector<int>(shared_blocks + 1));
    std::vector<SequenceSpan> spans;
    std::vector<KvCopy> copies;
    for (int row = 0; row < count; ++row) {
      std::iota(tables[row].begin(), tables[row].end(), 0);
      const int own_block = tables[row].back() += 1 + row;
      spans.push_back({row, 1, prefix, tables[row]});
      copies.push_back({shared_blocks, own_block, prefix % kBlockTokens});
      slots.push_back({own_block, prefix % kBlockTokens});
    }
    const KvCache kv{cache.data(), shape};
    const int layer = shape.layer_count - 1;
    const int kv_size = shape.kv_head_count * shape.head_dim;
    const auto write = [&](const StepLayout& step, int first_row) {
      const int rows = static_cast<int>(step.slots.size());
      const DeviceArray both(*backend, random_rows(5, first_row, rows, 2 * kv_size, 1.5F));
      backend->prepare(step, shape, {&window, 1});
      backend->write_kv(kv, layer, both.rows(rows).columns(0, kv_size),
                        both.rows(rows).columns(kv_size, kv_size));
      backend->copy_kv(kv, layer);
    };
    write({{}, std::span(slots).first(prefix), {}}, 0);
    write({spans, std::span(slots).last(count), copies}, prefix + first);
    const DeviceArray queries(*backend, random_rows(6, first, count, kv_size * heads_per_kv));
    const DeviceArray out(*backend,
                          std::vector<float>(static_cast<size_t>(count) * kv_size * heads_per_kv, kNan));
    backend->attention(kv, layer, {AttentionSpec::default_scale(shape.head_dim), window}, queries.rows(count),
                       out.rows(count));
    return Outputs{out.download(), {}};
  };
  return {"KV cache, attention: heads of " + std::to_string(shape.head_dim) + ", window " +
              std::to_string(window),
          samples, 2e-5, run, true};
}

// In a large vocabulary, rounding alone may move a draw to the next token. So there the outputs are those
// that do not depend on the token: its logprob is compared with the same device's score for it instead.
Comparison sampling(DType dtype, int vocabulary) {
  static constexpr SamplingParams kParams[] = {
      {1, 0, 1, 0},   {0, 0, 1, 0},    {1, 0, 0.95F, 0},        {0.7F, 9, 0.9F, 0},
      {2, 700, 1, 0}, {1, 0, 0.3F, 0}, {1.2F, 0, 0.99F, 0.05F}, {0.8F, 0, 0.9F, 0, {1, 0.1F, 12, 0.3F}}};
  const auto run = [=](const Device& device, int first, int count) {
    constexpr int kTop = 70;
    const auto backend = device.make();
    const DeviceArray data(*backend, encode(random_rows(7, first, count, vocabulary, 2.5F), dtype).bytes);
    const Matrix logits{data.data(), dtype, count, vocabulary};
    Outputs out;
    std::vector<SampleQuery> queries(count);
    for (int row = 0; row < count; ++row)
      queries[row] = {row, kParams[first + row], {3, 0, static_cast<uint32_t>(first + row)}};
    std::vector<TokenResult> drawn(count);
    backend->sample(logits, queries, drawn);

    std::vector<LogprobQuery> again(count);
    std::vector<RankedToken> top(static_cast<size_t>(count) * kTop);
    std::vector<TopQuery> top_queries(count);
    for (int row = 0; row < count; ++row) {
      again[row] = {row, queries[row].params.temperature, std::clamp(drawn[row].token, 0, vocabulary - 1)};
      top_queries[row] = {row, 1, kTop, &top[static_cast<size_t>(row) * kTop]};
    }
    std::vector<TokenResult> scored(count);
    backend->token_logprobs(logits, again, scored);
    backend->top_tokens(logits, top_queries);
    for (int row = 0; row < count; ++row) {
      const TokenResult& own = drawn[row];
      out.by_row.insert(out.by_row.end(), {own.logprob - own.sampling_logprob, own.entropy,
                                           own.logprob == scored[row].logprob ? 0.0F : kNan});
      if (vocabulary < 5000)
        out.by_row.insert(out.by_row.end(), {static_cast<float>(own.token), own.logprob});
      for (const RankedToken& each : std::span(top_queries[row].out, kTop)) {
        out.by_row.insert(out.by_row.end(), {static_cast<float>(each.token % 997), each.logprob});
      }
    }
    return out;
  };
  return {"sample, token_logprobs, top_tokens: " + std::to_string(vocabulary) + " " + dtype_name(dtype),
          static_cast<int>(std::size(kParams)), 1e-5, run};
}

// Sequences of one length, with every seventh token masked.
loss::Packing even_packing(int sequences, int length) {
  std::vector<int> offsets = {0};
  for (int i = 0; i < sequences; ++i) offsets.push_back(offsets.back() + length);
  std::vector<uint8_t> mask(offsets.back());
  for (size_t i = 0; i < mask.size(); ++i) mask[i] = i % length % 7 == 1 ? 0 : 1;
  return {offsets, mask, {}};
}

PolicyBatch batch_of(int first, int count, int length) {
  Random random(8);
  return PolicyBatch(random, size_t{64} * length)
      .slice(static_cast<size_t>(first) * length, static_cast<size_t>(count) * length);
}

Comparison policy_loss(bool by_sequence, int length) {
  const auto run = [=](const Device& device, int first, int count) {
    const PolicyBatch batch = batch_of(first, count, length);
    const loss::Packing packing = even_packing(count, length);
    const loss::Objective objective = clipped_objective(batch, by_sequence, false);
    loss::Loss loss(objective, packing);
    device.make()->policy_loss(loss);
    const loss::TokenTally& tally = loss.token_tallies()[0];
    Outputs out;
    for (const loss::RowGradients& gradients : loss.gradients())
      out.by_row.push_back(static_cast<float>(gradients.logprob));
    for (const double total : {loss.value(), tally.clipped_low, tally.clipped_high, tally.approximate_kl}) {
      out.totals.push_back(static_cast<float>(total));
    }
    return out;
  };
  return {std::string("policy_loss: by ") + (by_sequence ? "sequence" : "token"), 5, 1e-6, run};
}

enum class LossKind : uint8_t { kByToken, kBySequence, kTeacher, kContrast };

Comparison logits_loss(LossKind kind, DType dtype, int vocabulary) {
  const auto run = [=](const Device& device, int first, int count) {
    constexpr int kLength = 3;
    const int rows = count * kLength;
    const auto backend = device.make();
    const auto make_logits = [&](int seed) {
      return DeviceArray(*backend,
                         encode(random_rows(seed, first * kLength, rows, vocabulary, 1.5F), dtype).bytes);
    };
    const DeviceArray<std::byte> arrays[] = {make_logits(9), make_logits(10), make_logits(11)};
    const auto source = [&](int index) {
      return LogitsSource{{arrays[index].data(), dtype, rows, vocabulary}, {}};
    };
    const std::vector<int> tokens = random_ids(first * kLength, rows, vocabulary);
    LogitsProblem problem{source(0),        {},      {},   {kind == LossKind::kContrast, 0.5F, 0.1F},
                          tokens,           0.9F,    true, 1,
                          arrays[0].data(), nullptr, 0};
    if (kind >= LossKind::kTeacher) problem.teacher = source(1);
    if (kind == LossKind::kContrast) problem.contrast = source(2);

    const PolicyBatch batch = batch_of(first, count, kLength);
    const loss::Packing packing = even_packing(count, kLength);
    const loss::Objective objective = problem.teacher
                                          ? mixed_objective(1, true)
                                          : clipped_objective(batch, kind == LossKind::kBySequence, true);
    loss::Loss loss(objective, packing);
    const std::vector<loss::RowValues> values = backend->logits_loss(problem, loss);
    const std::vector<std::byte> gradient = arrays[0].download();

    Outputs out{{}, {static_cast<float>(loss.value())}};
    for (size_t row = 0, token = 0; row < tokens.size(); ++row) {
      // A typical entry is 1 / vocabulary, and would pass for 0.
      for (int col = 0; col < vocabulary; ++col) {
        const float slope = element_at(gradient.data(), dtype, row * vocabulary + col);
        out.by_row.push_back(col == tokens[row] ? slope : slope * 100);
      }
      if (row % kLength == 1) continue;
      const loss::RowValues& own = values[token++];
      out.by_row.insert(out.by_row.end(), {own.logprob, own.entropy, own.divergence, own.mean_logprob});
    }
    return out;
  };
  constexpr const char* kNames[] = {"by token", "by sequence", "teacher", "teacher and contrast"};
  const double tolerance = dtype == DType::kF32 ? 3e-5 : dtype == DType::kBf16 ? 0x1p-7 : 0x1p-10;
  return {std::string("logits_loss: ") + kNames[static_cast<int>(kind)] + ", " + dtype_name(dtype), 3,
          tolerance, run};
}

// Each row is a sample of a group, with its tokens, logprobs and entropy.
Comparison decoder(int samples, int new_tokens) {
  const auto run = [=](const Device& device, int first, int count) {
    GenerateRequest request = generation(random_ids(1, 61, kTinyVocabulary), count, new_tokens);
    request.sampling.top_p = 0.9F;
    request.first_stream = first;
    Outputs out;
    for (const Completion& sequence : run_alone(*tiny_loop(device.make(), 400, {50, 256}), request)) {
      for (int i = 0; i < new_tokens; ++i) {
        out.by_row.insert(out.by_row.end(),
                          {static_cast<float>(sequence.tokens.at(i)), sequence.logprobs.at(i),
                           sequence.sampling_logprobs.at(i), sequence.entropy.at(i)});
      }
    }
    return out;
  };
  return {"a grouped rollout of a tiny model", samples, 1e-4, run, true};
}

}  // namespace

std::vector<Comparison> comparisons(bool small) {
  const int vocabulary = small ? 9001 : 151'936;
  const int width = small ? 263 : 2048;
  return {
      layers(DType::kBf16, width, small ? 35 : 301),
      layers(DType::kF16, 131, 3),
      layers(DType::kF32, small ? 77 : 1539, small ? 5 : 67),
      attention({2, 3, 64}, 3, small ? 133 : 2053, small ? 19 : 64),
      attention({1, 1, 128}, 7, small ? 70 : 301, 7),
      attention({1, 1, 256}, 4, small ? 150 : 1301, 3, small ? 70 : 512),
      sampling(DType::kF32, 1031),
      sampling(DType::kBf16, vocabulary),
      sampling(DType::kF16, small ? 2048 : 50'257),
      policy_loss(false, small ? 150 : 3001),
      policy_loss(true, small ? 150 : 3001),
      logits_loss(LossKind::kByToken, DType::kF32, vocabulary),
      logits_loss(LossKind::kBySequence, DType::kBf16, small ? 1024 : 49'152),
      logits_loss(LossKind::kTeacher, DType::kF16, 1031),
      logits_loss(LossKind::kContrast, DType::kF32, small ? 2049 : 50'257),
      decoder(small ? 4 : 16, small ? 6 : 12),
  };
}

}  // namespace coppice::test
