// The vector kernels under the losses. The objectives themselves are tested from TypeScript.
#include <cmath>
#include <string>

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/logits_loss.h"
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

// Minus the mean of logprob + 0.3 entropy - 0.5 KL(policy || teacher) over `count` tokens.
loss::Objective mixed_objective(int count, bool local) {
  using loss::Op;
  loss::Objective objective{};
  const auto node = [&](Op op, double value) {
    objective.signals.push_back({op, {-1, -1, -1}, value});
    return static_cast<int>(objective.signals.size()) - 1;
  };
  node(Op::kConstant, 0);  // What a zeroed term points at.
  objective.logprobs = node(Op::kLive, 0);
  objective.entropy = node(Op::kLive, 1);
  objective.divergence = node(Op::kLive, 2);
  objective.local = local;
  loss::TokenTerm term{};
  term.tokens = term.advantage = term.weight = node(Op::kConstant, 1);
  term.factor = node(Op::kConstant, 1.0 / count);
  term.positive.shape = loss::Shape::kLog;
  term.entropy = node(Op::kConstant, 0.3);
  term.divergence = node(Op::kConstant, 0.5);
  objective.token_terms.push_back(term);
  return objective;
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

void check_logits_gradient(const cpu::KernelTable& kernels, DType dtype, int vocabulary, bool local) {
  constexpr int kRows = 23;
  Random random(2);
  Encoded logits = encode(normals(random, static_cast<size_t>(kRows) * vocabulary, 2), dtype);
  const Encoded teacher = encode(normals(random, logits.values.size(), 2), dtype);
  std::vector<int> tokens(kRows);
  for (int& token : tokens) token = between(random, 0, vocabulary - 1);
  std::vector<uint8_t> mask(kRows, 1);
  mask[4] = 0;
  const loss::Packing packing(std::vector<int>{0, 9, kRows}, mask, {});
  const loss::Objective objective = mixed_objective(kRows - 1, local);
  loss::Loss loss(objective, packing);
  cpu::LogitsProblem problem{};
  problem.policy.rows = {logits.bytes.data(), dtype, kRows, vocabulary};
  problem.teacher = cpu::LogitsSource{{teacher.bytes.data(), dtype, kRows, vocabulary}, {}};
  problem.tokens = tokens;
  problem.temperature = 1;
  problem.gradient_scale = kRows - 1;
  problem.row_gradient = logits.bytes.data();
  cpu::logits_loss(kernels, problem, loss, 3);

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
      check_close(element_at(problem.policy.rows.row(row), dtype, col), slope,
                  1e-6 + rounding * std::abs(slope));
    }
  }
  check_close(loss.value(), expected_loss, 1e-5);
}

TEST_CASE("the gradient of the logits, written in place, matches finite differences") {
  on_each_table([](const cpu::KernelTable& kernels) {
    for (const DType dtype : kAllDTypes) {
      check_logits_gradient(kernels, dtype, 5, false);
      check_logits_gradient(kernels, dtype, 1031, true);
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
