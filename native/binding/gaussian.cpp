#include "kernels/cpu/gaussian.h"

#include <cmath>

#include "binding/exports.h"
#include "binding/values.h"
#include "core/thread_pool.h"

namespace coppice::binding {
namespace {

// A function from a row to its value, out of an array with one for all rows or one for each.
template <class T>
auto row_reader_at(const Napi::Object& object, const char* key, size_t rows) {
  std::span<T> values = span_at<T>(object, key);
  if (values.size() != 1) values = span_at<T>(object, key, rows);
  return [values](int row) { return values[values.size() == 1 ? 0 : row]; };
}

Napi::Value sample_gaussian(const Napi::Object& arguments) {
  const Matrix means = matrix_at(arguments, "means");
  const Matrix log_stds = matrix_at(arguments, "logStds");
  if (log_stds.cols != means.cols || (log_stds.rows != 1 && log_stds.rows != means.rows)) {
    throw Error("INVALID_ARGUMENT", "logStds: wrong shape");
  }
  const auto seed = row_reader_at<uint64_t>(arguments, "seed", means.rows);
  const auto position = row_reader_at<double>(arguments, "position", means.rows);
  const auto stream = row_reader_at<uint32_t>(arguments, "rngStream", means.rows);
  const Napi::Object out = object_at(arguments, "out");
  const auto cols = static_cast<size_t>(means.cols);
  const auto actions = span_at<float>(out, "actions", means.rows * cols);
  const auto logprobs = span_at<float>(out, "logprobs", means.rows);
  const auto entropy = span_at<float>(out, "entropy", means.rows);

  constexpr size_t kCostInElements = 16;  // of one draw, beside an element of a vector kernel
  parallel_rows(means.rows, cols * kCostInElements, threads_for(arguments), [&](int row) {
    const RandomKey key = {seed(row), static_cast<uint64_t>(position(row)), stream(row)};
    const cpu::GaussianResult result = cpu::sample_gaussian(means, log_stds, row, key, &actions[row * cols]);
    logprobs[row] = result.logprob;
    entropy[row] = result.entropy;
  });
  for (int row = 0; row < means.rows; ++row) {
    if (std::isfinite(logprobs[row])) continue;
    throw Error("NON_FINITE", "means, logStds: row " + std::to_string(row) +
                                  " holds NaN or an infinity, or a log standard deviation out of range");
  }
  return arguments.Env().Undefined();
}

}  // namespace

void export_gaussian(Napi::Object exports) { export_function(exports, "sampleGaussian", sample_gaussian); }

}  // namespace coppice::binding
