// Sinkhorn on matrices that never leave registers.
//
// A `Holder` gives each thread kRows x kColumns elements of a matrix, and supplies:
//
//   load, store          move them
//   has<ByRow>(line)     whether a row or column exists, or only pads the thread's part
//   starts<ByRow>()      true in one of the threads that share a line
//   complete<ByRow, M>   turns the threads' totals of their lines into the whole lines'
//
// The iterations leave the matrix as it is and update a scale for each row and column, which takes
// one multiply-add for each element. Every `Period` iterations the scales are multiplied in, before
// they can overflow.
#pragma once

#include "common/vector.h"

// One thread holds all of a matrix. `Mover` is the device's Items.
template <class Mover, class Element, int Rows, int Columns, int Alignment>
struct WholeMatrix : Mover {
  using Mover::Mover;
  using Stored = Element;
  static constexpr int kRows = Rows, kColumns = Columns;

  VJ_INLINE Vec<Stored, Rows * Columns> load(const Stored* matrices) const {
    return this->unpack(this->template fetch<Rows * Columns, Alignment>(matrices));
  }

  template <bool ByRow>
  static VJ_INLINE bool has(int /*line*/) {
    return true;
  }

  template <bool ByRow>
  static VJ_INLINE bool starts() {
    return true;
  }

  template <bool ByRow, class Monoid, class Totals>
  static VJ_INLINE void complete(Totals& /*totals*/) {}
};

// body(0) to body(count - 1). Unrolling lets arrays that it indexes stay in registers.
template <bool Unrolled, class F>
VJ_INLINE void repeat(int count, F body) {
  if constexpr (Unrolled) {
    VJ_UNROLL
    for (int i = 0; i < count; ++i) body(i);
  } else {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int i = 0; i < count; ++i) body(i);
  }
}

// A thread's part of a matrix.
template <class Holder>
struct MatrixPart {
  using Stored = typename Holder::Stored;
  using T = Arithmetic<Stored>;
  static constexpr int kRows = Holder::kRows, kColumns = Holder::kColumns;
  template <bool ByRow>
  using Lines = Vec<T, ByRow ? kRows : kColumns>;  // a number for each row or column

  Holder& holder;
  T at[kRows][kColumns];

  template <class F>
  static VJ_INLINE void each(F body) {
    VJ_UNROLL
    for (int r = 0; r < kRows; ++r) {
      VJ_UNROLL
      for (int c = 0; c < kColumns; ++c) body(r, c);
    }
  }

  template <bool ByRow, class F>
  static VJ_INLINE Lines<ByRow> lines(F f) {
    Lines<ByRow> result;
    VJ_UNROLL
    for (int line = 0; line < (ByRow ? kRows : kColumns); ++line) result[line] = f(line);
    return result;
  }

  VJ_INLINE MatrixPart(Holder& holder, const Stored* matrices, T padding) : holder(holder) {
    const auto elements = holder.load(matrices);
    each([&](int r, int c) { at[r][c] = has(r, c) ? to<T>(elements[r * kColumns + c]) : padding; });
  }

  VJ_INLINE void store(Stored* matrices) const {
    Vec<Stored, kRows * kColumns> elements;
    each([&](int r, int c) { elements[r * kColumns + c] = to<Stored>(at[r][c]); });
    holder.store(elements, matrices);
  }

  VJ_INLINE bool has(int r, int c) const {
    return holder.template has<true>(r) && holder.template has<false>(c);
  }

  template <bool ByRow, class Monoid>
  VJ_INLINE Lines<ByRow> totals() const {
    Lines<ByRow> result;
    each([&](int r, int c) {
      T& total = result[ByRow ? r : c];
      total = (ByRow ? c : r) == 0 ? at[r][c] : Monoid{}(total, at[r][c]);
    });
    holder.template complete<ByRow, Monoid>(result);
    return result;
  }

  // The softmax of each row, plus eps.
  VJ_INLINE void start(T eps) {
    const auto peaks = totals<true, Max>();
    each([&](int r, int c) { at[r][c] = math::exp(at[r][c] - peaks[r]); });
    const auto sums = totals<true, Sum>();
    const auto scales = lines<true>([&](int r) { return math::fast_reciprocal(sums[r]); });
    each([&](int r, int c) { at[r][c] = has(r, c) ? math::fma(at[r][c], scales[r], eps) : 0; });
  }

  // The start for an eps of 0, where a whole column could underflow. Each is scaled to have its
  // greatest element near 1, which dividing it by its sum undoes.
  VJ_INLINE void start_without_eps() {
    const auto peaks = totals<true, Max>();
    MatrixPart weights = *this;
    each([&](int r, int c) { weights.at[r][c] = math::exp(at[r][c] - peaks[r]); });
    const auto sums = weights.template totals<true, Sum>();
    const auto scales = lines<true>([&](int r) { return math::fast_reciprocal(sums[r]); });
    each([&](int r, int c) { at[r][c] = has(r, c) ? at[r][c] - peaks[r] : lowest<T>(); });
    const auto tops = totals<false, Max>();
    each([&](int r, int c) {
      at[r][c] = has(r, c) ? math::exp(at[r][c] - tops[c]) * scales[r] : 0;
    });
  }

  template <bool HasEps>
  VJ_INLINE void begin(T eps) {
    if constexpr (HasEps) {
      start(eps);
    } else {
      start_without_eps();
    }
  }

  // keep(step, what the rows were divided by, and the columns). Step 0 leaves the rows alone.
  template <int Period, bool Unrolled, class F>
  VJ_INLINE void iterate(int iterations, T eps, F keep) {
    Scales<true> rows;
    Scales<false> columns;
    const auto absorb = [&] {
      each([&](int r, int c) { at[r][c] *= rows.scale[r] * columns.scale[c]; });
      rows = {};
      columns = {};
    };
    keep(0, rows.scale, normalize(columns, rows, eps));
    absorb();
    repeat<Unrolled>((iterations - 1 + Period - 1) / Period, [&](int period) {
      const int first = 1 + period * Period;
      // An unrolled loop needs a constant count.
      repeat<Unrolled>(Unrolled ? Period : math::minimum(Period, iterations - first), [&](int i) {
        if (Unrolled && first + i >= iterations) return;
        const auto by_row = normalize(rows, columns, eps);
        keep(first + i, by_row, normalize(columns, rows, eps));
      });
      absorb();
    });
  }

  // Takes the matrix back to before its lines were divided by `divisors`, and with it `weighted`,
  // the product of the matrix and its gradient.
  template <bool ByRow>
  VJ_INLINE void undo(const Lines<ByRow>& divisors, MatrixPart& weighted) {
    const auto sums = weighted.template totals<ByRow, Sum>();
    each([&](int r, int c) {
      weighted.at[r][c] = math::fma(-sums[ByRow ? r : c], at[r][c], weighted.at[r][c]);
      at[r][c] *= divisors[ByRow ? r : c];
    });
  }

 private:
  template <bool ByRow>
  struct Scales {
    Lines<ByRow> scale = lines<ByRow>([](int) { return T{1}; });
    Lines<ByRow> inverse = scale;
  };

  // Dividing a line by its sum plus eps makes its inverse scale the sum without its own scale, plus
  // eps times the old inverse. Returns the divisors.
  template <bool ByRow>
  VJ_INLINE Lines<ByRow> normalize(Scales<ByRow>& own, const Scales<!ByRow>& other, T eps) const {
    auto sums = lines<ByRow>([&](int line) {
      const T share = holder.template has<ByRow>(line) ? eps : 1;  // padding keeps a scale of 1
      return (holder.template starts<ByRow>() ? share : 0) * own.inverse[line];
    });
    each([&](int r, int c) {
      T& sum = sums[ByRow ? r : c];
      sum = math::fma(at[r][c], other.scale[ByRow ? c : r], sum);
    });
    holder.template complete<ByRow, Sum>(sums);
    const auto divisors = lines<ByRow>([&](int line) { return sums[line] * own.scale[line]; });
    own.inverse = sums;
    own.scale = lines<ByRow>([&](int line) { return math::fast_reciprocal(sums[line]); });
    return divisors;
  }
};

template <class Holder, bool HasEps, int Period>
struct Sinkhorn {
  using Tile = Holder;
  using Matrix = MatrixPart<Holder>;
  using T = typename Matrix::T;

  struct Args {
    const typename Holder::Stored* logits;
    typename Holder::Stored* out;
    i64 items0, iterations;
    T eps;
  };

  static VJ_INLINE void run(const Args& a, Holder& holder) {
    Matrix m(holder, a.logits, lowest<T>());
    m.template begin<HasEps>(a.eps);
    m.template iterate<Period, false>(static_cast<int>(a.iterations), a.eps, [](const auto&...) {});
    m.store(a.out);
  }
};

// Runs forwards again keeping only each line's divisor, then multiplies them back to recover each
// state. If `Unrolled`, the divisors stay in registers too.
template <class Holder, bool HasEps, int Period, int Iterations, bool Unrolled>
struct SinkhornGradient {
  using Tile = Holder;
  using Matrix = MatrixPart<Holder>;
  using T = typename Matrix::T;

  struct Args {
    const typename Holder::Stored *logits, *seed;
    typename Holder::Stored* out;
    i64 items0;
    T eps;
  };

  static VJ_INLINE void run(const Args& a, Holder& holder) {
    typename Matrix::template Lines<true> rows[Iterations];
    typename Matrix::template Lines<false> columns[Iterations];
    Matrix m(holder, a.logits, lowest<T>());
    m.template begin<HasEps>(a.eps);
    m.template iterate<Period, Unrolled>(Iterations, a.eps,
                                         [&](int step, const auto& by_row, const auto& by_column) {
                                           rows[step] = by_row;
                                           columns[step] = by_column;
                                         });

    Matrix weighted(holder, a.seed, 0);
    Matrix::each([&](int r, int c) { weighted.at[r][c] *= m.at[r][c]; });
    repeat<Unrolled>(Iterations, [&](int back) {
      const int step = Iterations - 1 - back;
      m.template undo<false>(columns[step], weighted);
      if (step > 0) m.template undo<true>(rows[step], weighted);
    });

    // Taking eps off the recovered state would lose the small probabilities.
    Matrix softmax(holder, a.logits, lowest<T>());
    softmax.start(0);
    Matrix::each([&](int r, int c) {
      const T start = softmax.at[r][c] + a.eps;
      const bool normal = start >= static_cast<T>(sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022);
      if (normal) weighted.at[r][c] *= softmax.at[r][c] * math::fast_reciprocal(start);
    });
    const auto sums = weighted.template totals<true, Sum>();
    Matrix::each([&](int r, int c) {
      weighted.at[r][c] = math::fma(-sums[r], softmax.at[r][c], weighted.at[r][c]);
    });
    weighted.store(a.out);
  }
};
