// Sinkhorn on small matrices: one thread to a matrix, which never leaves its registers.
// `Vector` elements are moved at a time. Included by the device's sinkhorn.h.
#pragma once

#include "common/math.h"

template <class Stored, int Rows, int Columns, int Vector>
struct SmallMatrix {
  using T = Arithmetic<Stored>;
  static constexpr int kSize = Rows * Columns, kPacks = kSize / Vector;
  using Pack = Packed<Stored, Vector>;
  using Access = ItemAccess<Pack, kPacks>;

  T at[kSize];

  VJ_INLINE SmallMatrix(const Stored* matrices, const Access& access) {
    Pack packs[kPacks];
    access.load(packs, matrices);
    VJ_UNROLL
    for (int i = 0; i < kSize; ++i) at[i] = to<T>(packs[i / Vector][i % Vector]);
  }

  VJ_INLINE void store(Stored* matrices, const Access& access) const {
    Pack packs[kPacks];
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      Lanes<Stored, Vector> lanes;
      VJ_UNROLL
      for (int lane = 0; lane < Vector; ++lane) lanes[lane] = to<Stored>(at[k * Vector + lane]);
      packs[k] = bit_cast<Pack>(lanes);
    }
    access.store(packs, matrices);
  }

  // body(line, each) for every row or column, where each(f) calls f with its elements' indices.
  template <bool ByRow, class F>
  static VJ_INLINE void lines(F body) {
    VJ_UNROLL
    for (int line = 0; line < (ByRow ? Rows : Columns); ++line) {
      body(line, [line](auto f) {
        VJ_UNROLL
        for (int i = 0; i < (ByRow ? Columns : Rows); ++i)
          f(ByRow ? line * Columns + i : i * Columns + line);
      });
    }
  }

  // The softmax of each row, plus eps.
  VJ_INLINE void start(T eps) {
    lines<true>([&](int row, auto each) {
      T peak = at[row * Columns];
      each([&](int i) { peak = math::maximum(peak, at[i]); });
      T sum = 0;
      each([&](int i) { sum += at[i] = math::exp(at[i] - peak); });
      const T scale = math::fast_reciprocal(sum);
      each([&](int i) { at[i] = math::fma(at[i], scale, eps); });
    });
  }

  template <bool ByRow>
  VJ_INLINE void normalize(T eps, T* scales) {
    lines<ByRow>([&](int line, auto each) {
      T sum = eps;
      each([&](int i) { sum += at[i]; });
      const T scale = scales[line] = math::fast_reciprocal(sum);
      each([&](int i) { at[i] *= scale; });
    });
  }

  // Takes the matrix and its gradient back to before `normalize`.
  template <bool ByRow>
  VJ_INLINE void undo(const T* scales, SmallMatrix& gradient) {
    lines<ByRow>([&](int line, auto each) {
      T dot = 0;
      each([&](int i) { dot = math::fma(gradient.at[i], at[i], dot); });
      const T scale = scales[line];
      // fabs is free, and hides from ptxas that this is the sum again, or it would keep both.
      const T divisor = math::fast_reciprocal(math::fabs(scale));
      const T shift = -dot * scale;
      each([&](int i) {
        gradient.at[i] = math::fma(gradient.at[i], scale, shift);
        at[i] *= divisor;
      });
    });
  }
};

template <class Stored, int Rows, int Columns, int Vector>
struct Sinkhorn {
  using Matrix = SmallMatrix<Stored, Rows, Columns, Vector>;

  struct Args {
    const Stored* logits;
    Stored* out;
    i64 items, iterations;
    typename Matrix::T eps;
  };

  static VJ_INLINE void run(const Args& a, i64 item) {
    const typename Matrix::Access access(item, a.items);
    Matrix m(a.logits, access);
    typename Matrix::T unused[Rows + Columns];
    m.start(a.eps);
    m.template normalize<false>(a.eps, unused);
    for (auto left = static_cast<int>(a.iterations); left > 1; --left) {
      m.template normalize<true>(a.eps, unused);
      m.template normalize<false>(a.eps, unused);
    }
    m.store(a.out, access);
  }
};

// Runs forwards again keeping only each line's scale, then divides them out to recover each state.
// If `Unrolled`, the scales stay in registers too.
template <class Stored, int Rows, int Columns, int Vector, int Iterations, bool Unrolled>
struct SinkhornGradient {
  using Matrix = SmallMatrix<Stored, Rows, Columns, Vector>;
  using T = typename Matrix::T;

  struct Args {
    const Stored* logits;
    const Stored* seed;
    Stored* out;
    i64 items;
    T eps;
  };

  template <class F>
  static VJ_INLINE void iterate(F body) {
    if constexpr (Unrolled) {
      VJ_UNROLL
      for (int step = 0; step < Iterations; ++step) body(step);
    } else {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int step = 0; step < Iterations; ++step) body(step);
    }
  }

  static VJ_INLINE void run(const Args& a, i64 item) {
    T rows[Iterations][Rows];
    T columns[Iterations][Columns];
    const typename Matrix::Access access(item, a.items);
    Matrix m(a.logits, access);
    m.start(a.eps);
    iterate([&](int step) {
      if (step > 0) m.template normalize<true>(a.eps, rows[step]);
      m.template normalize<false>(a.eps, columns[step]);
    });

    Matrix gradient(a.seed, access);
    iterate([&](int back) {
      const int step = Iterations - 1 - back;
      m.template undo<false>(columns[step], gradient);
      if (step > 0) m.template undo<true>(rows[step], gradient);
    });

    // Taking eps off the recovered state would lose the small probabilities.
    Matrix softmax(a.logits, access);
    softmax.start(0);
    Matrix::template lines<true>([&](int /*row*/, auto each) {
      T dot = 0;
      each([&](int i) { dot = math::fma(gradient.at[i], softmax.at[i], dot); });
      each([&](int i) { gradient.at[i] = softmax.at[i] * (gradient.at[i] - dot); });
    });
    gradient.store(a.out, access);
  }
};
