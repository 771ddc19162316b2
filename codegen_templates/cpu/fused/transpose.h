// Pointwise kernels with operands that are contiguous along the last axis but one.
//
// A block takes a square tile of those two axes, and has a vector for each of its rows. Such an
// operand is read down the tile, where its cache lines are used whole, and then transposed.
#pragma once

#include "cpu/fused/tile.h"

template <class Index, int Side>
struct TransposeTile : Strips<Side> {
  static constexpr int kVectors = Side, kDownVectors = Side;
  template <class T>
  using Down = InPlace<T>;
  template <class T>
  using PerRow = Single<T>;

  VJ_INLINE TransposeTile(const Geometry& g, i64 block) : pitch_(g.inner) {
    const i64 across = (g.inner + Side - 1) / Side, down = (g.span + Side - 1) / Side;
    const i64 column = block % across * Side, row = block / across % down * Side;
    this->position = (block / across / down * g.span + row) * pitch_ + column;
    this->width = static_cast<int>(math::minimum<i64>(g.inner - column, Side));
    height_ = static_cast<int>(math::minimum<i64>(g.span - row, Side));
  }

  template <class F>
  VJ_INLINE void each_vector(F body) const {
    for (int k = 0; k < height_; ++k) body(k, this->position + k * pitch_);
  }

  template <class F>
  VJ_INLINE void each_vector_down(F body) const {
    for (int k = 0; k < this->width; ++k) body(k, this->position + k);
  }

  using Strips<Side>::load;

  // The processor does not prefetch so many short stretches by itself.
  template <class T>
  static VJ_INLINE void load(InPlace<T>& vector, const T* from) {
    vector.data = from;
    for (int i = 0; i < Side; i += kCacheLine / sizeof(T)) __builtin_prefetch(from + i, 0, 2);
  }

  template <class T>
  VJ_INLINE void transpose(const InPlace<T> (&down)[Side], Vec<T, Side> (&across)[Side]) const {
    const int rows = height_ / 4 * 4;
    int column = 0;
    for (; column + 4 <= this->width; column += 4) {
      for (int row = 0; row < rows; row += 4) {
        Quad<Word<T>> quads[4];
        for (int i = 0; i < 4; ++i)
          __builtin_memcpy(&quads[i], down[column + i].data + row, sizeof quads[i]);
        transpose_quads<Word<T>>(quads);
        for (int i = 0; i < 4; ++i)
          __builtin_memcpy(across[row + i].data + column, &quads[i], sizeof quads[i]);
      }
    }
    for (int k = 0; k < this->width; ++k) {
      VJ_ROLLED
      for (int row = k < column ? rows : 0; row < height_; ++row) across[row][k] = down[k][row];
    }
  }

 private:
  // Interleaving a matrix's halves twice transposes it.
  template <class Word>
  static VJ_INLINE void transpose_quads(Quad<Word> (&q)[4]) {
    for (int round = 0; round < 2; ++round) {
      const Quad<Word> a = q[0], b = q[1], c = q[2], d = q[3];
      q[0] = VJ_SHUFFLE(Word, a, c, 0, 4, 1, 5);
      q[1] = VJ_SHUFFLE(Word, a, c, 2, 6, 3, 7);
      q[2] = VJ_SHUFFLE(Word, b, d, 0, 4, 1, 5);
      q[3] = VJ_SHUFFLE(Word, b, d, 2, 6, 3, 7);
    }
  }

  i64 pitch_;
  int height_;
};
