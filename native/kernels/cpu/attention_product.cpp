#include "kernels/cpu/attention_product.h"

#include "kernels/cpu/simd/pairs.h"
#include "kernels/cpu/simd/specialize.h"

namespace coppice::COPPICE_ISA {
namespace {

// How a tile reads a type, and adds a term: one k, or in int8 a pair.
template <KvDType Type>
struct Terms {
  static constexpr int kDepth = Type == KvDType::kInt8 ? 2 : 1;
  static constexpr size_t kRegBytes = cpu::kv_element_bytes(Type) * kDepth * kRegLanes;

  COPPICE_INLINE static Reg column(const char* data) {
    const auto* const halves = reinterpret_cast<const uint16_t*>(data);
    if constexpr (Type == KvDType::kF32) return reg_load(data);
    if constexpr (Type == KvDType::kF16) return reg_load_f16(halves);
    if constexpr (Type == KvDType::kBf16) return reg_load_bf16(halves);
    return from_bits(reg_load_pairs(data));
  }

  COPPICE_INLINE static Reg factor(const float* data) {
    if constexpr (Type != KvDType::kInt8) return reg_splat(*data);
    uint32_t pair;
    std::memcpy(&pair, data, sizeof pair);
    return from_bits(RegBits{} + pair);
  }

  COPPICE_INLINE static Reg add(Reg sum, Reg factor, Reg column) {
    if constexpr (Type == KvDType::kInt8) {
      sum = __builtin_bit_cast(
          Reg, reg_add_pair_products(__builtin_bit_cast(RegInts, sum), bits_of(column), bits_of(factor)));
      reg_pin(sum);
    } else {
      reg_accumulate(sum, factor, column);
    }
    return sum;
  }
};

// In vectors. A low tile of floats is made wider, or its few chains would leave the FMA units waiting.
constexpr int widest_tile(KvDType dtype, int height) {
  return dtype != KvDType::kInt8 && 2 * height <= kAttentionRows ? greater(2, kAttentionVecs)
                                                                 : kAttentionVecs;
}

// Holds the factors or the columns in registers, whichever are fewer.
template <KvDType Type, int Height, int Width>
COPPICE_INLINE void add_term(Reg (&sums)[Height][Width * kRegs], const float* left,
                             const char* const (&panels)[Width], int term) {
  using T = Terms<Type>;
  constexpr int kColumns = Width * kRegs;
  const auto column = [&](int r) __attribute__((always_inline)) {
    return T::column(panels[r / kRegs] + (term * kRegs + r % kRegs) * T::kRegBytes);
  };
  if constexpr (Height < kColumns) {
    Reg factors[Height];
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) factors[row] =
        T::factor(left + row * kLanes + term);
    COPPICE_UNROLL for (int r = 0; r < kColumns; ++r) {
      const Reg own = column(r);
      COPPICE_UNROLL for (int row = 0; row < Height; ++row) sums[row][r] =
          T::add(sums[row][r], factors[row], own);
    }
  } else {
    Reg columns[kColumns];
    COPPICE_UNROLL for (int r = 0; r < kColumns; ++r) columns[r] = column(r);
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      const Reg own = T::factor(left + row * kLanes + term);
      COPPICE_UNROLL for (int r = 0; r < kColumns; ++r) sums[row][r] = T::add(sums[row][r], own, columns[r]);
    }
  }
}

template <KvDType Type, int Height, int Width>
__attribute__((noinline)) void segment_tile(const SegmentProduct& product, int query, int vec, int begin,
                                            int end, Lookahead& lookahead) {
  constexpr bool kIsInt8 = Type == KvDType::kInt8;
  constexpr int kDepth = Terms<Type>::kDepth;
  constexpr int kTerms = kLanes / kDepth;
  constexpr int kColumns = Width * kRegs;
  const size_t step = product.step;
  const bool of_values = product.of_values;
  float* const out = product.out + vec * step + query * kLanes;
  const auto out_at = [&](int row, int r) __attribute__((always_inline)) {
    return out + r / kRegs * step + row * kLanes + r % kRegs * kRegLanes;
  };

  Reg sums[Height][kColumns];
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    COPPICE_UNROLL for (int r = 0; r < kColumns; ++r) sums[row][r] =
        of_values && !kIsInt8 ? reg_load(out_at(row, r)) : Reg{};
  }
  for (int chunk = begin / kLanes; chunk * kLanes < end; ++chunk) {
    lookahead.advance(Width);
    const float* const left = product.left + chunk * step + query * kLanes;
    const char* panels[Width];
    COPPICE_UNROLL for (int v = 0; v < Width; ++v) {
      panels[v] = product.heads[of_values ? chunk : vec + v] + product.offset +
                  (of_values ? vec + v : chunk) * cpu::kv_panel_bytes(Type);
    }
    const int first = greater(0, begin - chunk * kLanes) / kDepth;
    const int last = ceil_div(lesser(kLanes, end - chunk * kLanes), kDepth);
    // Only the tiles that do most of the work are worth the code.
    constexpr bool kUnrolls = Height == kAttentionRows && Width == kAttentionVecs;
    if (kUnrolls && last - first == kTerms) {
      COPPICE_UNROLL for (int term = 0; term < kTerms; ++term) add_term<Type>(sums, left, panels, term);
    } else {
      _Pragma("GCC unroll 1") for (int term = first; term < last; ++term)
          add_term<Type>(sums, left, panels, term);
    }
  }
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    const Reg unit = reg_splat(kIsInt8 ? product.units[query + row] : 1);
    COPPICE_UNROLL for (int r = 0; r < kColumns; ++r) {
      Reg sum = sums[row][r];
      if constexpr (kIsInt8) {
        sum = __builtin_convertvector(__builtin_bit_cast(RegInts, sum), Reg);
        sum = of_values ? reg_fma(sum, unit, reg_load(out_at(row, r))) : sum * unit;
      }
      std::memcpy(out_at(row, r), &sum, sizeof sum);
    }
  }
}

// The columns from `vec` on, in tiles of this width and then of half of it.
template <KvDType Type, int Height, int Width>
COPPICE_INLINE void segment_tiles(const SegmentProduct& product, int query, int vec, int begin, int end,
                                  Lookahead& lookahead) {
  for (; vec + Width <= product.vecs; vec += Width)
    segment_tile<Type, Height, Width>(product, query, vec, begin, end, lookahead);
  if constexpr (Width > 1) segment_tiles<Type, Height, Width / 2>(product, query, vec, begin, end, lookahead);
}

template <class Body>
COPPICE_INLINE void with_kv_dtype(KvDType dtype, const Body& body) {
  if (dtype == KvDType::kF32) return body.template operator()<KvDType::kF32>();
  if (dtype == KvDType::kF16) return body.template operator()<KvDType::kF16>();
  if (dtype == KvDType::kBf16) return body.template operator()<KvDType::kBf16>();
  body.template operator()<KvDType::kInt8>();
}

}  // namespace

void multiply_segment(const SegmentProduct& product, int first_query, int query_count, int begin, int end,
                      Lookahead& lookahead) {
  if (begin >= end) return;
  with_kv_dtype(product.dtype, [&]<KvDType Type>() {
    for (int done = 0; done < query_count; done += kAttentionRows) {
      with_count<kAttentionRows>(query_count - done, [&]<int Height>() {
        segment_tiles<Type, Height, widest_tile(Type, Height)>(product, first_query + done, 0, begin, end,
                                                               lookahead);
      });
    }
  });
}

}  // namespace coppice::COPPICE_ISA
