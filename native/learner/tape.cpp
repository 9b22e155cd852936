#include "learner/tape.h"

#include <algorithm>
#include <functional>

#include "core/thread_pool.h"

namespace coppice::learner {

Tape::Tape(const ModelSpec& spec, const Weights& weights, float* memory, int rows, int threads)
    : memory_(memory),
      rows_(rows),
      threads_(threads),
      hidden_size_(spec.hidden_size),
      head_dim_(spec.layers[0].attention.head_dim),
      layer_count_(spec.layer_count()),
      widths_{spec.hidden_size,
              weights.layers.front().query_norm.weight
                  ? spec.layers[0].attention.query_size() + spec.layers[0].attention.kv_size()
                  : 0,
              spec.layers[0].attention.query_size(),
              spec.layers[0].attention.query_size(),
              spec.hidden_size,
              spec.layers[0].mlp.in_size()} {}

size_t Tape::offset_of(int kind, int layer) const {
  size_t offset = padded_stride(hidden_size_) + padded_stride(head_dim_);
  for (int other = 0; other < kKinds; ++other)
    offset += padded_stride(widths_[other]) * (other < kind ? layer + 1 : layer);
  return offset;
}

size_t Tape::row_floats() const { return offset_of(0, layer_count_); }

Rows Tape::at(Kept what, int layer) const {
  const int kind = static_cast<int>(what);
  return view(offset_of(kind, layer), widths_[kind]);
}

void Tape::keep(Kept what, int layer, const Rows& rows) { copy_rows(rows, at(what, layer), threads_); }

void Tape::keep_ending(const Decoder& decoder) {
  copy_rows(decoder.residual(), output(), threads_);
  const Rows rotations = inverse_rotations();
  copy_rows(decoder.rotations(), rotations, threads_);
  for (int row = 0; row < rows_; ++row) {
    const std::span sines(rotations.row(row) + head_dim_ / 2, head_dim_ / 2);
    std::ranges::transform(sines, sines.begin(), std::negate());
  }
}

void copy_rows(const Rows& source, const Rows& target, int threads) {
  parallel_rows(target.rows, target.cols, threads,
                [&](int row) { std::copy_n(source.row(row), target.cols, target.row(row)); });
}

}  // namespace coppice::learner
