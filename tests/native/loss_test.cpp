// The kernels under the losses. The presets are tested from TypeScript.
#include <algorithm>
#include <cmath>
#include <string>

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/kernel_table.h"
#include "objectives.h"
#include "support.h"

namespace coppice::test {
namespace {

void on_each_table(const std::function<void(const cpu::KernelTable&)>& body) {
  for (const cpu::InstructionSet& set : cpu::available_instruction_sets()) {
    INFO("on ", std::string(set.name));
    body(*set.kernels);
  }
}

// A random [rows, cols] factor, stored either way round.
struct Factor {
  Encoded encoded;
  cpu::Operand operand;

  Factor(Random& random, int rows, int cols, bool transposed) {
    const DType dtype = kAllDTypes[random() % 3];
    if (transposed) std::swap(rows, cols);
    encoded = encode(normals(random, static_cast<size_t>(rows) * cols), dtype);
    operand = {encoded.bytes.data(), dtype, rows, cols, static_cast<size_t>(cols), transposed};
  }
  double at(size_t row, size_t col) const {
    return encoded.values[operand.transposed ? col * operand.stride + row : row * operand.stride + col];
  }
};

TEST_CASE("matmul matches float64 for every orientation, across its blocks") {
  struct Size {
    int rows, cols, depth;
  };
  on_each_table([](const cpu::KernelTable& kernels) {
    Random random(1);
    for (const Size size :
         {Size{1, 1, 1}, {2, 67, 33}, {19, 101, 7}, {531, 21, 5}, {9, 50, 1201}, {3, 3203, 3}}) {
      for (int orientation = 0; orientation < 4; ++orientation) {
        const Factor left(random, size.rows, size.depth, orientation % 2 == 1);
        const Factor right(random, size.depth, size.cols, orientation / 2 == 1);
        const Write write = random() % 2 == 0 ? Write::kAdd : Write::kStore;
        std::vector<float> out(static_cast<size_t>(size.rows) * size.cols, write == Write::kAdd ? 1 : kNan);
        kernels.matmul(left.operand, right.operand,
                       {out.data(), size.rows, size.cols, static_cast<size_t>(size.cols)}, write,
                       between(random, 1, 3));
        for (size_t i = 0; i < out.size(); ++i) {
          double sum = write == Write::kAdd ? 1 : 0;
          for (int k = 0; k < size.depth; ++k) sum += left.at(i / size.cols, k) * right.at(k, i % size.cols);
          check_close(out[i], sum, 1e-6 * (1 + size.depth));
        }
      }
    }
  });
}

std::vector<double> log_softmax(std::span<const double> logits) {
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  std::vector<double> result(logits.begin(), logits.end());
  for (double& value : result) value -= std::log(total);
  return result;
}

double mixed_loss(std::span<const double> logits, std::span<const double> teacher, int token) {
  const std::vector<double> p = log_softmax(logits);
  const std::vector<double> q = log_softmax(teacher);
  double loss = -p[token];
  for (size_t i = 0; i < p.size(); ++i) loss += std::exp(p[i]) * (0.3 * p[i] + 0.5 * (p[i] - q[i]));
  return loss;
}

void check_logits_gradient(Backend& backend, DType dtype, int vocabulary, bool local) {
  constexpr int kRows = 23;
  Random random(2);
  const Encoded logits = encode(normals(random, static_cast<size_t>(kRows) * vocabulary, 2), dtype);
  const Encoded teacher = encode(normals(random, logits.values.size(), 2), dtype);
  std::vector<int> tokens(kRows);
  for (int& token : tokens) token = between(random, 0, vocabulary - 1);
  std::vector<uint8_t> mask(kRows, 1);
  mask[4] = 0;
  const loss::Packing packing(std::vector<int>{0, 9, kRows}, mask, {});
  const loss::Objective objective = mixed_objective(1.0 / (kRows - 1), local);
  loss::Loss loss(objective, packing);
  const DeviceArray device_logits(backend, logits.bytes);
  const DeviceArray device_teacher(backend, teacher.bytes);
  LogitsProblem problem{};
  problem.policy.rows = {device_logits.data(), dtype, kRows, vocabulary};
  problem.teacher = LogitsSource{{device_teacher.data(), dtype, kRows, vocabulary}, {}};
  problem.tokens = tokens;
  problem.temperature = 1;
  problem.gradient_scale = kRows - 1;
  problem.row_gradient = device_logits.data();
  backend.logits_loss(problem, loss);
  const std::vector<std::byte> gradient = device_logits.download();

  double expected_loss = 0;
  for (int row = 0; row < kRows; ++row) {
    const auto x = std::span(logits.values).subspan(static_cast<size_t>(row) * vocabulary, vocabulary);
    const auto y = std::span(teacher.values).subspan(static_cast<size_t>(row) * vocabulary, vocabulary);
    expected_loss += mask[row] * mixed_loss(x, y, tokens[row]) / (kRows - 1);
    for (const int col : {0, tokens[row], vocabulary - 1}) {
      const auto moved = [&](double step) {
        std::vector<double> copy(x.begin(), x.end());
        copy[col] += step;
        return mixed_loss(copy, y, tokens[row]);
      };
      const double slope = mask[row] * (moved(1e-5) - moved(-1e-5)) / 2e-5;
      const double rounding = dtype == DType::kF32 ? 0 : dtype == DType::kBf16 ? 0x1p-8 : 0x1p-11;
      check_close(element_at(gradient.data(), dtype, row * vocabulary + col), slope,
                  1e-6 + rounding * std::abs(slope));
    }
  }
  check_close(loss.value(), expected_loss, 1e-5);
}

TEST_CASE("the gradient of the logits, written in place, matches finite differences") {
  on_each_backend([](Backend& backend) {
    for (const DType dtype : kAllDTypes) {
      check_logits_gradient(backend, dtype, 5, false);
      check_logits_gradient(backend, dtype, 1031, true);
    }
  });
}

TEST_CASE("a loss sees the bits that scoring gives, and names a row that is not finite") {
  on_each_backend([](Backend& backend) {
    constexpr int kVocabulary = 20'001;
    Random random(3);
    std::vector<float> logits = normals(random, size_t{3} * kVocabulary, 3);
    logits.back() = kNan;
    const DeviceArray device_logits(backend, logits);
    const DeviceArray gradient(backend, logits);
    const std::vector<int> tokens = {5, kVocabulary - 1, 0};
    LogitsProblem problem{};
    problem.policy.rows = {device_logits.data(), DType::kF32, 3, kVocabulary};
    problem.tokens = tokens;
    problem.temperature = 0.7F;
    problem.row_gradient = gradient.data();
    const auto run = [&](const std::vector<uint8_t>& mask) {
      const loss::Packing packing(std::vector<int>{0, 3}, mask, {});
      const loss::Objective objective = mixed_objective(1, true);
      loss::Loss loss(objective, packing);
      return backend.logits_loss(problem, loss);
    };
    const std::vector<loss::RowValues> values = run({1, 1, 0});
    for (int row = 0; row < 2; ++row) {
      const LogprobQuery query{row, 0.7F, tokens[row]};
      TokenResult scored{};
      backend.token_logprobs(problem.policy.rows, {&query, 1}, {&scored, 1});
      CHECK(values[row].logprob == scored.logprob);
      CHECK(values[row].entropy == scored.entropy);
    }
    CHECK(gradient.download().back() == 0);
    CHECK_THROWS_WITH(run({0, 1, 1}), doctest::Contains("row 2 holds NaN"));
  });
}

// What clipped_objective() says, written out. `starts` are the offsets of the sequences.
double clipped_loss(const PolicyBatch& batch, const std::vector<int>& starts,
                    const std::vector<double>& logprobs, bool by_sequence) {
  double loss = 0;
  std::vector<double> gaps;
  for (size_t sequence = 0; sequence + 1 < starts.size(); ++sequence) {
    double& gap = gaps.emplace_back();
    for (int t = starts[sequence]; t < starts[sequence + 1]; ++t) gap += logprobs[t] - batch.old_logprobs[t];
    for (int t = starts[sequence]; t < starts[sequence + 1]; ++t) {
      const double own_gap = logprobs[t] - batch.old_logprobs[t];
      const double ratio = std::exp(by_sequence ? gap / (starts[sequence + 1] - starts[sequence]) : own_gap);
      loss -= std::min(ratio * batch.advantages[t], std::clamp(ratio, 0.8, 1.2) * batch.advantages[t]);
      loss += 0.1 * (std::exp(-own_gap) + own_gap - 1);
    }
  }
  return by_sequence ? loss + std::log1p(std::exp(-0.05 * (gaps.front() - gaps.back()))) : loss;
}

TEST_CASE("the policy loss matches its formula and finite differences, by token and by sequence") {
  on_each_backend([](Backend& backend) {
    const std::vector<int> starts = {0, 301, 301, 302, 303, 304, 305, 306, 307, 310, 434};
    Random random(4);
    const PolicyBatch batch(random, starts.back());
    const loss::Packing packing(starts, {}, {});
    for (const bool by_sequence : {false, true}) {
      loss::Objective objective = clipped_objective(batch, by_sequence, false);
      const std::vector<int> pair = {0, 9};
      if (by_sequence) add_preference(objective, pair);
      loss::Loss loss(objective, packing);
      backend.policy_loss(loss);

      const auto moved = [&](int token, double step) {
        std::vector<double> logprobs(batch.logprobs.begin(), batch.logprobs.end());
        logprobs[token] += step;
        return clipped_loss(batch, starts, logprobs, by_sequence);
      };
      check_close(loss.value(), moved(0, 0), 1e-10);
      for (int token = 0; token < starts.back(); ++token) {
        check_close(loss.gradients()[token].logprob, (moved(token, 1e-6) - moved(token, -1e-6)) / 2e-6, 1e-6);
      }
      const loss::TokenTally& tally = loss.token_tallies()[0];
      CHECK(tally.tokens == starts.back());
      CHECK(tally.clipped_low + tally.clipped_high > 0);
    }
  });
}

TEST_CASE("float_to_f16 inverts f16_to_float, and rounds halves to even") {
  for (uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const float value = f16_to_float(bits);
    const float next = bits == 0x7bff ? 65536 : f16_to_float(bits + 1);
    REQUIRE(float_to_f16(-value) == (bits | 0x8000));
    REQUIRE(float_to_f16((value + next) / 2) == bits + bits % 2);
  }
}

}  // namespace
}  // namespace coppice::test
