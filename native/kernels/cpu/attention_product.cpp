#include "kernels/cpu/attention_product.h"

#include "kernels/cpu/simd/pairs.h"
#include "kernels/cpu/simd/specialize.h"

namespace coppice::COPPICE_ISA {
namespace {

COPPICE_INLINE Reg widen_bf16(const uint16_t* data) {
#ifdef COPPICE_ISA_AVX2
  // One shuffle, where reg_load_bf16 takes two turns of units that the FMAs need too.
  const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(data)));
  const RegBits places = RegBits{0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000U + 0x0100ffffU;
  return _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, __builtin_bit_cast(__m256i, places)));
#else
  return reg_load_bf16(data);
#endif
}

// How a tile reads a type, and adds a term: one k, or in int8 a pair.
template <KvDType Type>
struct Terms {
  static constexpr int kDepth = Type == KvDType::kInt8 ? 2 : 1;
  static constexpr size_t kRegBytes = cpu::kv_element_bytes(Type) * kDepth * kRegLanes;

  COPPICE_INLINE static Reg column(const char* data) {
    const auto* const halves = reinterpret_cast<const uint16_t*>(data);
    if constexpr (Type == KvDType::kF32) return reg_load(data);
    if constexpr (Type == KvDType::kF16) return reg_load_f16(halves);
    if constexpr (Type == KvDType::kBf16) return widen_bf16(halves);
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

// The registers have room for kAttentionVecs vectors of columns. A wider tile reads its factors again.
template <KvDType Type, int Height, int Width>
COPPICE_INLINE void add_term(Reg (&sums)[Height][Width * kRegs], const float* left,
                             const char* const (&panels)[Width], size_t term) {
  using T = Terms<Type>;
  constexpr int kHeld = lesser(Width, kAttentionVecs) * kRegs;
  COPPICE_UNROLL for (int first = 0; first < Width * kRegs; first += kHeld) {
    Reg columns[kHeld];
    COPPICE_UNROLL for (int r = 0; r < kHeld; ++r) columns[r] =
        T::column(panels[(first + r) / kRegs] + (term * kRegs + r % kRegs) * T::kRegBytes);
    if (first > 0) {
      __asm__("" : "+r"(left));  // Or the compiler would keep them, and spill sums.
    }
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      const Reg factor = T::factor(left + row * kLanes + term);
      COPPICE_UNROLL for (int r = 0; r < kHeld; ++r) sums[row][first + r] =
          T::add(sums[row][first + r], factor, columns[r]);
    }
  }
}

// The columns from `vec` on, in tiles of this width and then of half of it.
template <KvDType Type, int Height, int Width>
__attribute__((noinline)) void segment_tiles(const SegmentProduct& product, int query, int vec, int begin,
                                             int end, Lookahead& shared_lookahead) {
  constexpr bool kIsInt8 = Type == KvDType::kInt8;
  constexpr int kDepth = Terms<Type>::kDepth;
  constexpr int kTerms = kLanes / kDepth;
  constexpr int kColumns = Width * kRegs;
  constexpr size_t kPanelBytes = cpu::kv_panel_bytes(Type);
  constexpr int kStepTerms = kTerms * Lookahead::kStepBytes / (Width * kPanelBytes);
  Lookahead lookahead = shared_lookahead;  // in registers
  const size_t step = product.step;
  const bool of_values = product.of_values;
  // From a panel to the next along k, and to the next along the columns.
  const size_t k_heads = of_values ? 1 : 0;
  const size_t k_bytes = of_values ? 0 : kPanelBytes;
  const size_t vec_heads = 1 - k_heads;
  const size_t vec_bytes = kPanelBytes - k_bytes;
  const int first_panel = begin / kLanes;

  for (; vec + Width <= product.vecs; vec += Width) {
    float* const out = product.out + vec * step + query * kLanes;
    const auto out_at = [&](int row, int r) __attribute__((always_inline)) {
      return out + r / kRegs * step + row * kLanes + r % kRegs * kRegLanes;
    };
    Reg sums[Height][kColumns];
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      COPPICE_UNROLL for (int r = 0; r < kColumns; ++r) sums[row][r] =
          of_values && !kIsInt8 ? reg_load(out_at(row, r)) : Reg{};
    }
    const float* left = product.left + first_panel * step + query * kLanes;
    char* const* heads = product.heads + first_panel * k_heads + vec * vec_heads;
    size_t offset = product.offset + first_panel * k_bytes + vec * vec_bytes;
    for (int k = first_panel * kLanes; k < end;
         k += kLanes, left += step, heads += k_heads, offset += k_bytes) {
      const char* panels[Width];
      COPPICE_UNROLL for (int v = 0; v < Width; ++v) panels[v] =
          heads[v * vec_heads] + offset + v * vec_bytes;
      // Only the tiles that do most of the work are worth unrolling.
      if (Width == widest_tile(Type, Height) && k >= begin && k + kLanes <= end) [[likely]] {
        constexpr int kUnrolled = greater(kStepTerms, Height == kAttentionRows ? 8 : 4);
        _Pragma("GCC unroll 1") for (size_t done = 0; done < kTerms; done += kUnrolled) {
          COPPICE_UNROLL for (int term = 0; term < kUnrolled; ++term) {
            if (term % kStepTerms == 0) lookahead.step();
            add_term<Type>(sums, left, panels, done + term);
          }
        }
      } else {
        const int last = ceil_div(lesser(kLanes, end - k), kDepth);
        _Pragma("GCC unroll 1") for (int term = greater(0, begin - k) / kDepth; term < last; ++term) {
          if (term % kStepTerms == 0) lookahead.step();
          add_term<Type>(sums, left, panels, term);
        }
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
  shared_lookahead = lookahead;
  if constexpr (Width > 1) {
    if (vec < product.vecs)
      segment_tiles<Type, Height, Width / 2>(product, query, vec, begin, end, shared_lookahead);
  }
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
