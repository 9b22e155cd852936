#include "kernels/cpu/product.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "kernels/cpu/panels.h"
#include "support.h"

namespace coppice::test {
namespace {

// A product that only traces: a packed row is its first value, and a panel is its own index.
void pack_first_value(const float* row, int /*cols*/, void* tile, int index, int /*height*/) {
  static_cast<float*>(tile)[index] = row[0];
}

void add_row_and_panel(const cpu::Tile& tile, cpu::StripPrefetcher /*prefetcher*/) {
  for (int row = 0; row < tile.out.rows; ++row) {
    for (int col = 0; col < tile.out.cols; ++col) {
      float panel = 0;
      std::memcpy(&panel, tile.panels + col / cpu::kPanelRows * tile.panel_bytes, sizeof panel);
      tile.out.row(row)[col] += 1000 * static_cast<const float*>(tile.inputs)[row] + panel + tile.bias[col];
    }
  }
}

// With the tiles of AVX-512.
cpu::Product tracing_product(size_t row_bytes) {
  return {.tile_rows = 8,
          .wide_panels = 3,
          .narrow_panels = 1,
          .chunks = 1,
          .row_bytes = row_bytes,
          .panel_bytes = sizeof(float),
          .pack = pack_first_value,
          .multiply = add_row_and_panel};
}

TEST_CASE("a product writes each output once, from its own row and panel, however it is divided") {
  Random random(1);
  for (int round = 0; round < 60; ++round) {
    cpu::Product product = tracing_product(round % 2 == 0 ? 64 : 4096);
    product.row_step = 1 << between(random, 0, 2);
    const int rows = between(random, 1, round % 3 == 0 ? 10 : 400);
    const int outputs = between(random, 1, 200);
    const int threads = std::array{1, 2, 3, 7, 64}[round % 5];
    INFO(rows, " rows, ", outputs, " outputs, ", threads, " threads, step ", product.row_step);

    std::vector<float> indices(400);
    std::iota(indices.begin(), indices.end(), 1.0F);
    std::vector<float> out(static_cast<size_t>(rows) * outputs);
    cpu::multiply(product, {indices.data(), rows, 1, 1}, {indices.data(), DType::kF32, outputs, 1},
                  indices.data(), {out.data(), rows, outputs, static_cast<size_t>(outputs)}, Write::kAdd,
                  threads);
    std::vector<float> expected;
    for (int row = 0; row < rows; ++row) {
      for (int col = 0; col < outputs; ++col)
        expected.push_back(1000 * indices[row] + indices[col / cpu::kPanelRows] + indices[col]);
    }
    CHECK(same_bits(out, expected));
  }
}

TEST_CASE("a product has a task for every thread, or for every panel of every tile") {
  const cpu::Product product = tracing_product(1536 * sizeof(float));
  for (const int threads : {64, 128}) {
    for (const int rows : {1, 8, 16, 64, 256, 4096}) {
      const cpu::Division division = cpu::divide(product, rows, 1536, threads);
      CHECK(division.tasks() >= std::min(2 * threads, 96 * division.tiles));
    }
  }
  const cpu::Division on_two = cpu::divide(product, 64, 1536, 2);
  CHECK(on_two.tasks() == 32);
}

}  // namespace
}  // namespace coppice::test
