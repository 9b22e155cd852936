#include "kernels/cpu/kv_rounding.h"

#include "core/scratch.h"
#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/pairs.h"

namespace coppice::COPPICE_ISA {
namespace {

using cpu::KvBlocks;

// Each pair of lanes `Distance` apart becomes its sum and its difference, and so on for larger distances.
template <int Distance>
COPPICE_INLINE Reg lane_butterflies(Reg value) {
  Reg partners = value;
  Reg signs = value;
  COPPICE_UNROLL for (int lane = 0; lane < kRegLanes; ++lane) {
    partners[lane] = value[lane ^ Distance];
    signs[lane] = lane & Distance ? -1 : 1;
  }
  value = reg_fma(value, signs, partners);
  if constexpr (2 * Distance < kRegLanes) return lane_butterflies<2 * Distance>(value);
  return value;
}

// The same between whole registers, for the distances from `first` up to `end`.
void butterflies(float* data, int count, int first, int end) {
  for (int distance = first; distance < end; distance *= 2) {
    for (int index = 0; index < count / 2; index += kRegLanes) {
      float* const low = data + index + (index & -distance);
      const Reg sum = reg_load(low) + reg_load(low + distance);
      const Reg difference = reg_load(low) - reg_load(low + distance);
      std::memcpy(low, &sum, sizeof sum);
      std::memcpy(low + distance, &difference, sizeof difference);
    }
  }
}

// One token's keys and values for one head, and where they go.
struct TokenHead {
  const float* key;
  const float* value;
  char* head;
  int offset;
};

template <DType Type>
void write_floats(const KvBlocks& cache, const TokenHead& token) {
  constexpr size_t kBytes = size_of(Type);
  constexpr float kOverflow = Type == DType::kF16 ? 65520 : 0x1.ffp127F;  // the least that rounds to infinity
  for (int dim = 0; dim < cache.head_dim; dim += kLanes) {
    const int count = lesser(kLanes, cache.head_dim - dim);
    const auto read = [&](const float* source) {
      const Vec values = load_some(source + dim, count);
      if constexpr (Type == DType::kF32) return values;
      return if_greater(splat(kOverflow), and_bits(values, 0x7fffffffU), values, splat(__builtin_nanf("")));
    };
    const size_t panel = static_cast<size_t>(dim) * kBlockTokens;
    alignas(64) char key[kLanes * kBytes];
    store_as<Type>(key, 0, kLanes, read(token.key));
    char* const column = token.head + (panel + token.offset) * kBytes;
    for (int i = 0; i < count; ++i) std::memcpy(column + i * kBytes * kBlockTokens, key + i * kBytes, kBytes);
    store_as<Type>(token.head + cache.values_offset, panel + token.offset * kLanes, kLanes,
                   read(token.value));
  }
}

void write_bytes(const KvBlocks& cache, const TokenHead& token) {
  const int dims = cache.padded_dim;
  float* const work = thread_scratch(dims);
  const auto quantize_into_work = [&](const float* source, bool rotates) {
    for (int dim = 0; dim < dims; dim += kLanes)
      store(work + dim, load_some(source + dim, cache.head_dim - dim));
    if (rotates) rotate_head(cache, work);
    return quantize_head(work, dims, INT8_MAX, work, kLanes / 2);
  };
  const auto* const shorts = reinterpret_cast<const char*>(work);  // little-endian

  const float key_scale = quantize_into_work(token.key, true) / static_cast<float>(cache.rotation_dims());
  char* const keys = token.head + 2 * token.offset;
  for (int dim = 0; dim < dims; dim += 2) {
    const char pair[] = {shorts[2 * dim], shorts[2 * dim + 2]};
    std::memcpy(keys + dim * kBlockTokens, pair, sizeof pair);
  }

  const float value_scale = quantize_into_work(token.value, false);
  char* const values = token.head + cache.values_offset + token.offset / 2 * 2 * kLanes + token.offset % 2;
  for (int dim = 0; dim < dims; dim += kLanes) {
    for (int i = 0; i < kLanes; ++i) values[dim * kBlockTokens + 2 * i] = shorts[2 * (dim + i)];
  }
  cache.key_scales(token.head)[token.offset] = key_scale + 0 * value_scale;
  cache.value_scales(token.head)[token.offset] = value_scale;
}

// Row `row` of interleaved panels.
COPPICE_INLINE Vec load_byte_row(const char* panels, int row) {
  const RegBits selector = RegBits{} + (row % 2 == 0 ? 1U : 1U << 16);
  Vec values;
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) {
    const RegBits pairs = reg_load_pairs(panels + 2 * (row / 2 * kLanes + r * kRegLanes));
    values.regs[r] = __builtin_convertvector(reg_add_pair_products(RegInts{}, pairs, selector), Reg);
  }
  return values;
}

// `scales(row)` is used only in int8.
template <class Scales>
COPPICE_INLINE const float* float_rows(KvDType dtype, const char* panels, int rows, float* room,
                                       const Scales& scales) {
  if (dtype == KvDType::kF32) return reinterpret_cast<const float*>(panels);
  const auto* const halves = reinterpret_cast<const uint16_t*>(panels);
  for (int row = 0; row < rows; ++row) {
    store(room + row * kLanes, dtype == KvDType::kInt8  ? load_byte_row(panels, row) * scales(row)
                               : dtype == KvDType::kF16 ? load_f16(halves + row * kLanes)
                                                        : load_bf16(halves + row * kLanes));
  }
  return room;
}

}  // namespace

void rotate_head(const KvBlocks& cache, float* head) {
  for (int dim = 0; dim < cache.padded_dim; dim += kRegLanes) {
    const Reg mixed = lane_butterflies<1>(reg_load(head + dim));
    std::memcpy(head + dim, &mixed, sizeof mixed);
  }
  butterflies(head, cache.padded_dim, kRegLanes, cache.rotation_dims());
}

void rotate_heads(const KvBlocks& cache, float* heads) {
  butterflies(heads, cache.padded_dim * kLanes, kLanes, cache.rotation_dims() * kLanes);
}

float quantize_head(const float* head, int count, float limit, float* out, size_t step) {
  Vec magnitudes = zeros();
  Vec poison = zeros();  // max() may drop a NaN
  for (int at = 0; at < count; at += kLanes) {
    magnitudes = max(magnitudes, and_bits(load(head + at), 0x7fffffffU));
    poison = fma(load(head + at), zeros(), poison);
  }
  const float largest = max_lane(magnitudes);
  const Vec factor = splat(factor_to(limit, largest));
  for (int at = 0; at < count; at += kLanes, out += step) store_shorts(out, load(head + at) * factor);
  return largest / limit + sum_lanes(poison);
}

const float* float_keys(const KvBlocks& cache, char* head, float* room) {
  return float_rows(cache.dtype, head, cache.dtype == KvDType::kInt8 ? cache.padded_dim : cache.head_dim,
                    room, [&](int /*dim*/) { return load(cache.key_scales(head)); });
}

const float* float_values(const KvBlocks& cache, char* head, float* room) {
  return float_rows(cache.dtype, head + cache.values_offset, cache.padded_dim, room,
                    [&](int row) { return splat(cache.value_scales(head)[row % kBlockTokens]); });
}

void write_kv(const KvBlocks& cache, const KvSlot* slots, const Rows& keys, const Rows& values, int threads) {
  const auto write = cache.dtype == KvDType::kF32    ? write_floats<DType::kF32>
                     : cache.dtype == KvDType::kF16  ? write_floats<DType::kF16>
                     : cache.dtype == KvDType::kBf16 ? write_floats<DType::kBf16>
                                                     : write_bytes;
  // Head by head, as attention divides its work, so that the lines written are in the right core's cache.
  parallel_rows(cache.kv_head_count * keys.rows, size_t{8} * cache.head_dim, threads, [&](int item) {
    const int head = item / keys.rows;
    const int row = item % keys.rows;
    const auto [block, offset] = slots[row];
    if (block < 0) return;
    const int col = head * cache.head_dim;
    write(cache, {keys.row(row) + col, values.row(row) + col, cache.head(block, head), offset});
  });
}

}  // namespace coppice::COPPICE_ISA
