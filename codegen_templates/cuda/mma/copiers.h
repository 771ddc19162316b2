// A thread's part in copying the boxes of an operand for each step, by cp.async. Eight threads
// take a line, in pieces of 16 bytes. What lies outside the operand is not read, and becomes zeros.
#pragma once

#include "cuda/mma/boxes.h"
#include "cuda/mma/product.h"
#include "cuda/mma/prologue.h"

template <class T>
struct Copier {
  static constexpr int kLinesAtOnce = kMmaSyncThreads / 8;
  static constexpr int kInPiece = 16 / sizeof(T), kTerms = terms_of_step(sizeof(T));
  // Where the terms go down the lines, a box has a line for each.
  static constexpr int kCopies = kTileRows / kLinesAtOnce, kCopiesInBox = kTerms / kLinesAtOnce;

  static VJ_INLINE int line() { return static_cast<int>(threadIdx.x / 8); }
  static VJ_INLINE int piece() { return static_cast<int>(threadIdx.x % 8); }

  // Of copy `number`, from this thread's first.
  static VJ_INLINE Place offset_of(int number, bool has_terms_along) {
    return has_terms_along
               ? Place{number * kLinesAtOnce, 0}
               : Place{number % kCopiesInBox * kLinesAtOnce, number / kCopiesInBox * kTerms};
  }

  static VJ_INLINE u32 target_of(u32 boxes, int number) {
    return boxes + swizzled(line(), piece()) + number * kLinesAtOnce * kLineOfBoxBytes;
  }

  static VJ_INLINE void copy(u32 boxes, int number, const void* from, bool exists) {
    copy_piece(target_of(boxes, number), from, exists);
  }

  // This takes several more instructions.
  static VJ_INLINE void copy_part(u32 boxes, int number, const void* from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target_of(boxes, number)),
                 "l"(from), "r"(bytes)
                 : "memory");
  }
};

// Of `Side` rows or columns. With `WholePieces`, no line ends within a piece.
template <class T, bool HasTermsAlong, bool WholePieces, int Side = kTileRows>
class BoxCopier : Copier<T> {
  using Base = Copier<T>;
  using Base::kInPiece, Base::kLinesAtOnce, Base::kTerms, Base::line, Base::piece;

 public:
  // The tile has `side` rows or columns left from number `first` on.
  VJ_INLINE BoxCopier(const MatrixStack<T>& stack, const Strip& strip, u32 first, int side)
      : leading_(stack.leading),
        lines_((HasTermsAlong ? side : strip.terms) - line()),
        length_((HasTermsAlong ? strip.terms : side) - kInPiece * piece()),
        from_(stack.first + strip.matrix * stack.batch_stride +
              (line() + (HasTermsAlong ? first : strip.first_term)) * leading_ +
              kInPiece * piece() + (HasTermsAlong ? strip.first_term : first)) {}

  // With two `Halves`, it copies only half a step's lines, to that `half` of each box.
  template <int Halves = 1>
  VJ_INLINE void copy_step(u32 boxes, int half = 0) {
    boxes += half * kTerms / Halves * kLineOfBoxBytes;
    VJ_UNROLL
    for (int i = 0; i < Side / kLinesAtOnce; ++i) {
      const auto [down, along] = Base::offset_of(i, HasTermsAlong);
      if (Halves > 1 && down >= kTerms / Halves) continue;
      const T* const from = from_ + down * leading_ + along;
      if constexpr (WholePieces) {
        Base::copy(boxes, i, from, down < lines_ && along < length_);
      } else {
        const int bytes = sizeof(T) * lesser(greater(length_ - along, 0), kInPiece);
        Base::copy_part(boxes, i, from, down < lines_ ? bytes : 0);
      }
    }
    from_ += kTerms * (HasTermsAlong ? 1 : leading_);
    (HasTermsAlong ? length_ : lines_) -= kTerms;
  }

 private:
  i64 leading_;
  int lines_, length_;  // that are left from this thread's place on
  const T* from_;
};

// A box of each of two operands.
template <class T, bool HasTermsAlong, bool WholePieces>
struct PairCopier {
  BoxCopier<T, HasTermsAlong, WholePieces, kBoxSide> first, second;

  VJ_INLINE void copy_step(u32 boxes) {
    first.copy_step(boxes), second.copy_step(boxes + kBoxBytes);
  }
};

// Takes as many of a prologue's pieces at a time as its tile holds. Those that it computes go
// through registers.
template <class T, bool HasTermsAlong, class Prologue>
class ComputedCopier : Copier<T> {
  using Base = Copier<T>;
  using Operand = ComputedOperand<Prologue, kLeastPiece>;

 public:
  // From row or column `first` on, of `side` in all.
  VJ_INLINE ComputedCopier(const typename Prologue::Args& args, const Strip& strip, int first,
                           int side)
      : operand_(args, strip, side, HasTermsAlong),
        own_{Base::line() + (HasTermsAlong ? first : 0),
             kLeastPiece * Base::piece() + (HasTermsAlong ? 0 : first)} {}

  VJ_INLINE void copy_step(u32 boxes) {
#pragma unroll 1
    for (int done = 0; done < Base::kCopies; done += Operand::kPieces) {
      const auto place_of = [&](int i) {
        const auto [down, along] = Base::offset_of(done + i, HasTermsAlong);
        return Place{own_.line + down, own_.along + along};
      };
      if constexpr (Prologue::Tile::kOnlyMoves) {
        operand_.each_source(place_of, [&](int i, const void* from, bool exists) {
          Base::copy(boxes, done + i, from, exists);
        });
      } else {
        const auto pieces = operand_.template pieces<true>(place_of);
        VJ_UNROLL
        for (int i = 0; i < Operand::kPieces; ++i)
          store(Base::target_of(boxes, done + i), pieces[i]);
      }
    }
    (HasTermsAlong ? own_.along : own_.line) += Base::kTerms;
  }

 private:
  static VJ_INLINE void store(u32 to, const Vec<u32, 4>& words) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3])
                 : "memory");
  }

  Operand operand_;
  Place own_;
};

// Each of a line's eight threads finds the pixel for one of their eight copies, or one for each
// half of the line.
template <class T, bool HasTermsAlong, int Axes, int Halves>
class PatchCopier : Copier<T> {
  using Base = Copier<T>;
  using Base::kCopies, Base::kCopiesInBox, Base::kInPiece, Base::kLinesAtOnce, Base::kTerms;
  using Base::line, Base::piece, Base::copy;

 public:
  VJ_INLINE PatchCopier(const T* images, const Patches& patches, const Strip& strip)
      : images_(images),
        patches_(patches),
        matrix_(strip.matrix),
        position_(line() + (HasTermsAlong
                                ? strip.top + piece() * kLinesAtOnce
                                : strip.first_term + piece() % kCopiesInBox * kLinesAtOnce)),
        end_(HasTermsAlong ? strip.top + strip.height : strip.first_term + strip.terms),
        box_(HasTermsAlong ? 0 : strip.top / kTerms + piece() / kCopiesInBox) {}

  VJ_INLINE void copy_step(u32 boxes) {
    copy_step(boxes,
              [&](int half) { return patches_.tap<Axes>(box_ * Halves + half, kTerms / Halves); });
  }

  template <class F>
  VJ_INLINE void copy_step(u32 boxes, F tap_of_half) {
    constexpr int kPiecesOfHalf = 8 / Halves;
    const auto window = patches_.window<Axes>(matrix_, position_);
    int pixels[Halves], firsts[Halves];
    VJ_UNROLL
    for (int half = 0; half < Halves; ++half) {
      const Patches::Tap<Axes> tap = tap_of_half(half);
      pixels[half] = position_ < end_ ? patches_.pixel(window, tap) : -1;
      firsts[half] = tap.channel;
    }
    const auto own = [](const int(&of_halves)[Halves], int i, bool differs) {
      const auto of = [&](int half) {
        return differs ? shuffle_from<kCopies>(of_halves[half], i) : of_halves[half];
      };
      const int first = of(0), last = Halves > 1 ? of(Halves - 1) : first;
      return piece() < kPiecesOfHalf ? first : last;
    };
    const int channels = static_cast<int>(patches_.channels);
    VJ_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      const int pixel = own(pixels, i, true);
      const int channel = kInPiece * (piece() % kPiecesOfHalf) + own(firsts, i, !HasTermsAlong);
      copy(boxes, i, images_ + (i64{pixel} * channels + channel), pixel >= 0 && channel < channels);
    }
    HasTermsAlong ? ++box_ : position_ += kTerms;
  }

 private:
  const T* images_;
  const Patches& patches_;
  int matrix_, position_, end_, box_;
};
