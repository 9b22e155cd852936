// Products by AMX. One of its registers holds 16 cache lines: a line of each of 16 packed rows, or 16
// successive lines of a panel, or 16 x 16 sums. Both the inputs and the panels lie in memory just so.
//
// All registers always have 16 rows. Those past a tile's height hold whatever follows in its room, and their
// sums are never written out.
#include "kernels/cpu/avx512_bf16.h"
#include "kernels/cpu/hardware_products.h"
#include "kernels/cpu/int8_tile.h"

namespace coppice::avx512 {
namespace {

constexpr int kTmmRows = 16;
constexpr size_t kTmmBytes = kTmmRows * kCacheLineBytes;
// A tile is up to two halves of 16 rows times two panels. Register 2 * half + panel holds their sums.
constexpr int kAmxRows = 2 * kTmmRows;
constexpr int kAmxPanels = 2;
constexpr int kInputTmm = 4;
constexpr int kWeightTmm = 6;
// Up to here VNNI keeps up with memory, and has no registers to set up.
constexpr int kMostVnniRows = 4;

// The instructions are written as bytes, since GCC 11 may come with an assembler that lacks them (binutils
// 2.35). Each is VEX.128.0F38.W0, with this prefix and opcode.
enum Prefix : uint8_t { kNoPrefix, k66, kF3, kF2 };

template <Prefix Pp, int Opcode, int First = 0, int Second = 0, int Third = 0>
COPPICE_INLINE void on_registers() {
  __asm__ volatile(".byte 0xc4, 0xe2, %c0, %c1, %c2"
                   :
                   : "i"((15 - Third) << 3 | Pp), "i"(Opcode), "i"(0xc0 | First << 3 | Second));
}

// The operand is (%rax,%rdx,1).
template <Prefix Pp, int Opcode, int Tmm = 0>
COPPICE_INLINE void on_memory(const void* lines, size_t stride) {
  __asm__ volatile(".byte 0xc4, 0xe2, %c0, %c1, %c2, 0x10"
                   :
                   : "i"(15 << 3 | Pp), "i"(Opcode), "i"(Tmm << 3 | 4), "a"(lines), "d"(stride)
                   : "memory");
}

// The shapes are the thread's state, which other libraries set too. So each task sets and clears them.
void configure_tiles() {
  struct alignas(64) Config {
    uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  };
  static constexpr Config kConfig{1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  on_memory<kNoPrefix, 0x49>(&kConfig, 0);  // LDTILECFG
}

void release_tiles() {
  on_registers<kNoPrefix, 0x49>();  // TILERELEASE
}

template <int Tmm>
COPPICE_INLINE void tmm_zero() {
  on_registers<kF2, 0x49, Tmm>();  // TILEZERO
}

template <int Tmm>
COPPICE_INLINE void tmm_load(const char* lines) {
  on_memory<kF2, 0x4b, Tmm>(lines, kCacheLineBytes);  // TILELOADD
}

// For the inputs, so that they do not push the strip of weights out of L1.
template <int Tmm>
COPPICE_INLINE void tmm_stream(const char* lines) {
  on_memory<k66, 0x4b, Tmm>(lines, kCacheLineBytes);  // TILELOADDT1
}

template <int Tmm>
COPPICE_INLINE void tmm_store(void* out, size_t stride) {
  on_memory<kF3, 0x4b, Tmm>(out, stride);  // TILESTORED
}

template <Precision Kind, int Half, int Panel>
COPPICE_INLINE void tmm_multiply() {
  constexpr int kSums = 2 * Half + Panel;
  if constexpr (Kind == Precision::kBf16) {
    on_registers<kF3, 0x5c, kSums, kInputTmm + Half, kWeightTmm + Panel>();  // TDPBF16PS
  } else {
    on_registers<kF2, 0x5e, kSums, kInputTmm + Half, kWeightTmm + Panel>();  // TDPBSSD
  }
}

// Each load comes just before its first use: it has to wait for the last product that read its register.
template <Precision Kind, int Halves, int Panels>
COPPICE_INLINE void add_line(const char* inputs, const char* weights, size_t panel_bytes) {
  tmm_load<kWeightTmm>(weights);
  tmm_stream<kInputTmm>(inputs);
  tmm_multiply<Kind, 0, 0>();
  if constexpr (Halves == 2) {
    tmm_stream<kInputTmm + 1>(inputs + kTmmBytes);
    tmm_multiply<Kind, 1, 0>();
  }
  if constexpr (Panels == 2) {
    tmm_load<kWeightTmm + 1>(weights + panel_bytes);
    tmm_multiply<Kind, 0, 1>();
    if constexpr (Halves == 2) tmm_multiply<Kind, 1, 1>();
  }
}

template <Precision Kind, int Halves, int Panels>
__attribute__((noinline)) void multiply_tmm(const Tile& tile, StripPrefetcher prefetcher) {
  constexpr bool kIsBf16 = Kind == Precision::kBf16;
  tmm_zero<0>();
  if constexpr (Panels == 2) tmm_zero<1>();
  if constexpr (Halves == 2) tmm_zero<2>();
  if constexpr (Halves == 2 && Panels == 2) tmm_zero<3>();

  const size_t input_step = tile.out.rows * kCacheLineBytes;
  const size_t panel_bytes = tile.panel_bytes;
  const char* inputs = static_cast<const char*>(tile.inputs);
  const char* weights = tile.panels;
  for (int lines = kIsBf16 ? tile.chunks / 2 : tile.chunks; lines > 0; --lines) {
    add_line<Kind, Halves, Panels>(inputs, weights, panel_bytes);
    COPPICE_UNROLL for (int line = 0; line < kTmmRows; ++line) prefetcher.before_lines(Panels);
    inputs += input_step;
    weights += kTmmBytes;
  }
  if (kIsBf16 && tile.chunks % 2 != 0) {  // The panels end halfway through a register.
    alignas(64) char padded[Panels][kTmmBytes] = {};
    for (int p = 0; p < Panels; ++p) std::memcpy(padded[p], weights + p * panel_bytes, kTmmBytes / 2);
    add_line<Kind, Halves, Panels>(inputs, padded[0], kTmmBytes);
  }

  RegInts sums[Halves * kTmmRows][Panels];
  tmm_store<0>(&sums[0][0], sizeof sums[0]);
  if constexpr (Halves == 2) tmm_store<2>(&sums[kTmmRows][0], sizeof sums[0]);
  if constexpr (Panels == 2) tmm_store<1>(&sums[0][1], sizeof sums[0]);
  if constexpr (Halves == 2 && Panels == 2) tmm_store<3>(&sums[kTmmRows][1], sizeof sums[0]);
  if constexpr (kIsBf16) {
    write_tile(tile, reinterpret_cast<const float*>(sums), Panels * kLanes);
  } else {
    write_totals<Panels>(tile, tile.out.rows, sums[0]);
  }
}

template <Precision Kind>
void multiply_any_tmm(const Tile& tile, StripPrefetcher prefetcher) {
  with_count<2>(ceil_div(tile.out.rows, kTmmRows), [&]<int Halves>() {
    with_count<kAmxPanels>(ceil_div(tile.out.cols, kLanes),
                           [&]<int Panels>() { multiply_tmm<Kind, Halves, Panels>(tile, prefetcher); });
  });
}

cpu::Product on_tiles(cpu::Product product) {
  product.row_step = kTmmRows;
  product.before_task = configure_tiles;
  product.after_task = release_tiles;
  return product;
}

template <Precision Kind>
double peak_tmm(int steps, int line_cols) {
  configure_tiles();
  for (int step = 0; step < steps; ++step) {
    tmm_multiply<Kind, 0, 0>();
    tmm_multiply<Kind, 1, 0>();
    tmm_multiply<Kind, 0, 1>();
    tmm_multiply<Kind, 1, 1>();
  }
  release_tiles();
  return 2.0 * kAmxRows * kAmxPanels * kLanes * line_cols * steps;
}

}  // namespace

void linear_amx_bf16(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out,
                     Write write, int threads) {
  cpu::multiply(on_tiles(bf16_product(in.cols, kAmxRows, kAmxPanels, multiply_any_tmm<Precision::kBf16>)), in,
                weight, bias, out, write, threads);
}

void linear_amx_int8(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out,
                     Write write, int threads) {
  if (in.rows <= kMostVnniRows) return linear_vnni(in, weight, bias, out, write, threads);
  cpu::multiply(on_tiles(int8_product(in.cols, kAmxRows, kAmxPanels, 1, multiply_any_tmm<Precision::kInt8>)),
                in, weight, bias, out, write, threads);
}

double peak_amx_bf16(int steps) { return peak_tmm<Precision::kBf16>(steps, kLineCols); }
double peak_amx_int8(int steps) { return peak_tmm<Precision::kInt8>(steps, kCacheLineBytes); }

}  // namespace coppice::avx512
