#include "kernels/cuda/softmax.h"

namespace coppice::cuda {
namespace {

__global__ void sum_stretches_kernel(SummedRows rows) {
  const size_t item = grid_thread() / kWarpLanes;
  const int stretches = stretch_count(rows.logits.cols);
  if (item >= rows.queries.size() * stretches) return;
  const RowQuery& query = rows.queries[item / stretches];
  const Stretch logits = LogitRow::of(rows.logits, query.row).load(static_cast<int>(item % stretches));
  const StretchSum sum = sum_stretch(logits, scale_for(query.params.temperature));
  if (lane_index() == 0) rows.sums[item] = sum;
}

}  // namespace

SummedRows sum_rows(Arena& arena, const Matrix& logits, std::span<const RowQuery> queries) {
  return sum_device_rows(arena, logits, arena.put(queries));
}

SummedRows sum_device_rows(Arena& arena, const Matrix& logits, std::span<const RowQuery> queries) {
  const size_t items = queries.size() * stretch_count(logits.cols);
  const SummedRows rows{logits, queries, arena.take<StretchSum>(items).data()};
  launch(arena.stream(), warp_for_each("softmax", items), sum_stretches_kernel, rows);
  return rows;
}

}  // namespace coppice::cuda
