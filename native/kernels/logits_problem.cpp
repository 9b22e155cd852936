#include "kernels/logits_problem.h"

#include <string>

namespace coppice {

int LogitsProblem::head_count() const {
  return (policy.head ? 1 : 0) + (teacher && teacher->head ? 1 : 0) + (contrast && contrast->head ? 1 : 0);
}

void LogitsProblem::check(const loss::Packing& packing) const {
  const int vocab_size = policy.vocab_size();
  const auto fits = [&](const std::optional<LogitsSource>& source) {
    return !source || (source->rows.rows == packing.row_count && source->vocab_size() == vocab_size &&
                       (!source->head || source->head->cols == source->rows.cols));
  };
  if (!fits(policy) || !fits(teacher) || !fits(contrast) || std::ssize(tokens) != packing.row_count) {
    throw Error("INVALID_ARGUMENT", "logits, tokens and offsets do not fit together");
  }
  for (const int row : packing.rows) {
    if (tokens[row] >= 0 && tokens[row] < vocab_size) continue;
    throw Error("INVALID_ARGUMENT", "tokens[" + std::to_string(row) + "]: expected a token id from 0 to " +
                                        std::to_string(vocab_size - 1) + ", got " +
                                        std::to_string(tokens[row]));
  }
}

Error LogitsProblem::non_finite(int row) const {
  const std::string name = policy.head ? "the logits of hidden and weight" : "logits";
  return {"NON_FINITE", name + (teacher ? ", or their teacher's" : "") + ": row " + std::to_string(row) +
                            " holds NaN or +Infinity, or nothing but -Infinity"};
}

}  // namespace coppice
