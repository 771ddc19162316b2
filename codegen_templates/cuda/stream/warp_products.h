// A warp's share of a stream's products, for `Count` fragments of 16 rows. The sums lie as
// cuda/stream/fragments.h has them. 16-bit floats go by mma.sync, and float32 by fused
// multiply-adds or in TF32.
#pragma once

#include "cuda/mma/boxes.h"
#include "cuda/mma/product.h"

// A tile of a panel in shared memory: boxes of `Lines` positions, one after another.
template <class T, int Lines, int Features>
struct PanelTile {
  using Element = T;
  static constexpr int kFeatures = Features, kInBox = terms_of_step(sizeof(T));
  const u8* boxes;

  VJ_INLINE const u8* box_of(int feature) const {
    return boxes + feature / kInBox * Lines * kLineOfBoxBytes;
  }

  // Of 16 positions and features. Whichever are summed are its terms.
  template <bool SumsFeatures, bool TermsFirst>
  VJ_INLINE Vec<u32, 4> fragment(int position, int feature) const {
    const int along = feature % kInBox;
    return load_fragment<SumsFeatures, TermsFirst>(shared_address(box_of(feature)),
                                                   SumsFeatures ? position : along,
                                                   SumsFeatures ? along : position);
  }

  // Some float32 features of position 8 * eights + ones.
  template <int Count>
  VJ_INLINE Vec<f32, Count> at(u32 eights, u32 ones, u32 feature) const {
    return Float32Boxes<true>{box_of(feature)}.template at<Count>(eights, ones, feature % kInBox);
  }
};

template <int Count, int Columns, bool Tf32>
struct WarpProducts {
  // sums_of(i) is for fragment i of the `rows` from `top` on.
  template <class Rows, class Others, class F>
  static VJ_INLINE void source(Rows rows, int top, Others columns, F sums_of) {
    using T = typename Rows::Element;
    if constexpr (sizeof(T) == 2) {
      VJ_UNROLL
      for (int term = 0; term < Rows::kFeatures; term += 16) {
        Vec<u32, 4> left[Count];
        VJ_UNROLL
        for (int i = 0; i < Count; ++i)
          left[i] = rows.template fragment<true, false>(top + 16 * i, term);
        VJ_UNROLL
        for (int j = 0; j < Columns; j += 16)
          multiply<T>(left, columns.template fragment<true, true>(j, term), sums_of, j / 2);
      }
    } else if constexpr (Tf32) {
      // Both operands take their terms in one order, which makes a thread's two neighbours.
#pragma unroll 4
      for (u32 term = 2 * place(); term < Rows::kFeatures; term += 8) {
        Vec<u32, 4> left[Count];
        VJ_UNROLL
        for (int n = 0; n < 2 * Count; ++n) {
          const Vec<f32, 2> two = rows.template at<2>(top / 8 + n, quad(), term);
          left[n / 2][n % 2] = to_tf32(two[0]), left[n / 2][n % 2 + 2] = to_tf32(two[1]);
        }
        VJ_UNROLL
        for (int j = 0; j < Columns / 8; ++j)
          multiply_tf32(left, columns.template at<2>(j, quad(), term), sums_of, 4 * j);
      }
    } else {
#pragma unroll 2
      for (u32 term = 0; term < Rows::kFeatures; term += 4) {
        Vec<f32, 4> left[2 * Count];
        VJ_UNROLL
        for (int n = 0; n < 2 * Count; ++n)
          left[n] = rows.template at<4>(top / 8 + n, quad(), term);
        VJ_UNROLL
        for (int c = 0; c < Columns / 4; ++c) {
          const Vec<f32, 4> right = columns.template at<4>(c / 2, 2 * place() + c % 2, term);
          VJ_UNROLL
          for (int k = 0; k < 8 * Count; ++k) {
            const int t = k / (2 * Count), n = k % (2 * Count);
            f32& sum = sums_of(n / 2)[c / 2 * 4 + n % 2 * 2 + c % 2];
            sum = math::fma(left[n][t], right[t], sum);
          }
        }
      }
    }
  }

  // Adds weights_of(i) times the `panel` to sums_of(i).
  template <class Weights, class Panel, class F>
  static VJ_INLINE void mix(Weights weights_of, Panel panel, F sums_of) {
    using T = typename Panel::Element;
    if constexpr (sizeof(T) == 2) {
      VJ_UNROLL
      for (int term = 0; term < Columns; term += 16) {
        Vec<u32, 4> left[Count];
        VJ_UNROLL
        for (int n = 0; n < 4 * Count; ++n) {
          const f32* const two = weights_of(n / 4) + term / 2 + n % 4 * 2;
          left[n / 4][n % 4] = rounded_pair<T>(two[0], two[1]);
        }
        VJ_UNROLL
        for (int j = 0; j < Panel::kFeatures; j += 16)
          multiply<T>(left, panel.template fragment<false, true>(term, j), sums_of, j / 2);
      }
    } else if constexpr (Tf32) {
      VJ_UNROLL
      for (int eights = 0; eights < Columns / 8; ++eights) {
        Vec<u32, 4> left[Count];
        VJ_UNROLL
        for (int n = 0; n < 4 * Count; ++n)
          left[n / 4][n % 4] = to_tf32(weights_of(n / 4)[4 * eights + n % 2 * 2 + n % 4 / 2]);
        VJ_UNROLL
        for (int j = 0; j < Panel::kFeatures / 8; ++j) {
          const auto of = [&](int e) {
            return panel.template at<1>(eights, 2 * place() + e, 8 * j + quad())[0];
          };
          multiply_tf32(left, {{of(0), of(1)}}, sums_of, 4 * j);
        }
      }
    } else {
      // Each of a row's four threads in turn gives the others its weights.
#pragma unroll 1
      for (int owner = 0; owner < 4; ++owner) {
        VJ_UNROLL
        for (int c = 0; c < Columns / 4; ++c) {
          f32 left[2 * Count];
          VJ_UNROLL
          for (int n = 0; n < 2 * Count; ++n)
            left[n] = shuffle_from<4>(weights_of(n / 2)[c / 2 * 4 + n % 2 * 2 + c % 2], owner);
          VJ_UNROLL
          for (int j = 0; j < Panel::kFeatures / 8; ++j) {
            const Vec<f32, 2> right =
                panel.template at<2>(c / 2, 2 * owner + c % 2, 8 * j + 2 * place());
            VJ_UNROLL
            for (int k = 0; k < 4 * Count; ++k) {
              f32& sum = sums_of(k / 4)[4 * j + k % 4];
              sum = math::fma(left[k / 2], right[k % 2], sum);
            }
          }
        }
      }
    }
  }

 private:
  static VJ_INLINE u32 quad() { return threadIdx.x % kWarp / 4; }
  static VJ_INLINE u32 place() { return threadIdx.x % 4; }

  template <class T, class F>
  static VJ_INLINE void multiply(const Vec<u32, 4> (&left)[Count], const Vec<u32, 4>& right,
                                 F sums_of, int first) {
    VJ_UNROLL
    for (int n = 0; n < 2 * Count; ++n)
      mma_sync<T, T>(sums_of(n / 2) + first + n % 2 * 4, left[n / 2], right.data + n % 2 * 2);
  }

  template <class F>
  static VJ_INLINE void multiply_tf32(const Vec<u32, 4> (&left)[Count], Vec<f32, 2> right,
                                      F sums_of, int first) {
    const u32 rounded[] = {to_tf32(right[0]), to_tf32(right[1])};
    VJ_UNROLL
    for (int i = 0; i < Count; ++i) mma_sync_tf32(sums_of(i) + first, left[i], rounded);
  }
};
