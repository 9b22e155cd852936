#include "kernels/cuda/panels.h"
#include "kernels/cuda/quad.h"

namespace coppice::cuda {
namespace {

__global__ void embed_kernel(PackedWeight table, const int* ids, float scale, Rows out, Write write) {
  const QuadPlace own = own_quad(out.cols);
  if (own.row >= out.rows) return;
  const char* const source = packed_row(table, ids[own.row]);
  Quad values =
      with_dtype(table.dtype, [&]<DType Type>() { return load_aligned_quad<Type>(source, own.first); });
  values = quad_of([&](int i) { return values.at[i] * scale; });
  if (write == Write::kAdd) {
    const Quad before = load_quad(out.row(own.row), own.first, out.cols);
    values = quad_of([&](int i) { return before.at[i] + values.at[i]; });
  }
  store_quad(out.row(own.row), own.first, out.cols, values);
}

}  // namespace

void pack(const Stream& stream, const Matrix& source, int first_row, const PackedWeight& weight) {
  if (source.rows == 0) return;
  const size_t row_bytes = source.cols * size_of(source.dtype);
  checked("uploading weights", [&] {
    return cudaMemcpy2DAsync(packed_row(weight, first_row), packed_row_bytes(weight.dtype, weight.cols),
                             source.data, row_bytes, row_bytes, source.rows, cudaMemcpyHostToDevice,
                             stream.handle);
  });
}

void embed(const Stream& stream, const PackedWeight& table, const int* ids, float scale, const Rows& out,
           Write write) {
  launch(stream, thread_for_each_quad("embed", out.rows, out.cols), embed_kernel, table, ids, scale, out,
         write);
}

}  // namespace coppice::cuda
