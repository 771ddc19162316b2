// Pointwise kernels with operands that are contiguous along the last axis but one.
//
// A block takes a tile of those two axes, `threads_per_row` threads wide. It reads such an operand
// down the tile, where its accesses coalesce, and transposes it in shared memory. The functor calls
// t.each_vector_down(f), whose vectors run down the tile, and then t.transpose.
#pragma once

#include "cuda/fused/tile.h"

// A position whose last two coordinates are already known, so that finding them takes no division.
template <class Index>
struct TilePosition {
  Index rest[3];  // last first: the column, the row, and the position among the other axes
  int popped = 0;

  VJ_INLINE operator Index() const { return rest[popped]; }
};

template <class Index>
VJ_INLINE Index pop_coordinate(TilePosition<Index>& position, const Divisor& size) {
  return position.popped < 2 ? position.rest[position.popped++]
                             : pop_coordinate(position.rest[2], size);
}

// `DownWidth` is the width of those vectors, and `Widest` the size of their largest element.
template <class Index, TileConfig Config, int DownWidth, int Widest>
struct TransposeTile : RegisterTile<Config> {
  static constexpr int kVectorWidth = Config.vector_width, kVectors = Config.vectors;
  static constexpr int kColumns = Config.threads_per_row * kVectorWidth;
  static constexpr int kRows = Config.threads / Config.threads_per_row * kVectors;
  static constexpr int kDownVectors = kVectors * kVectorWidth / DownWidth;
  template <class T>
  using Down = Packed<T, DownWidth>;

  Index matrix, top, left;
  int rows, columns;  // of the tile that lie within the array

  VJ_INLINE TransposeTile(const Geometry& g, u32 block) {
    const auto height = static_cast<Index>(g.span), width = static_cast<Index>(g.inner);
    const auto across = static_cast<u32>((width + kColumns - 1) / kColumns);
    const auto down = static_cast<u32>((height + kRows - 1) / kRows);
    matrix = static_cast<Index>(block / across / down);
    top = static_cast<Index>(block / across % down) * kRows;
    left = static_cast<Index>(block % across) * kColumns;
    rows = static_cast<int>(math::minimum<Index>(height - top, kRows));
    columns = static_cast<int>(math::minimum<Index>(width - left, kColumns));
  }

  template <class F>
  VJ_INLINE void each_vector(F body) {
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      const auto [row, column] = place<kVectorWidth, kColumns>(k);
      visit_at(k, row, column, body);
    }
  }

  template <class F>
  VJ_INLINE void each_vector_down(F body) {
    VJ_UNROLL
    for (int k = 0; k < kDownVectors; ++k) {
      const auto [column, row] = place<DownWidth, kRows>(k);
      visit_at(k, row, column, body);
    }
  }

  template <class T>
  static VJ_INLINE void transpose(const Down<T> (&down)[kDownVectors],
                                  Vec<T, kVectorWidth> (&across)[kVectors]) {
    auto* buffer = reinterpret_cast<T(*)[kColumns + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)]>(memory());
    VJ_UNROLL
    for (int k = 0; k < kDownVectors; ++k) {
      const Place at = place<DownWidth, kRows>(k);
      VJ_UNROLL
      for (int e = 0; e < DownWidth; ++e) buffer[at.along + e][at.line] = down[k][e];
    }
    __syncthreads();
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      const Place at = place<kVectorWidth, kColumns>(k);
      TransposeTile::each_element([&](int e) { across[k][e] = buffer[at.line][at.along + e]; });
    }
    __syncthreads();  // before the next operand overwrites it
  }

 private:
  struct Place {
    int line, along;
  };

  // Of a thread's vector `k`, in a tile whose lines have `Length` elements.
  template <int Width, int Length>
  static VJ_INLINE Place place(int k) {
    static_assert(Config.threads * Width % Length == 0);
    const u32 first = threadIdx.x * Width;
    return {static_cast<int>(first / Length) + k * (Config.threads * Width / Length),
            static_cast<int>(first % Length)};
  }

  // Rows are padded by a bank or an element, so that a column's elements fall in different banks.
  static VJ_INLINE u64* memory() {
    __shared__ u64 words[kRows * (kColumns * Widest + 8) / 8];
    return words;
  }

  template <class F>
  VJ_INLINE void visit_at(int k, int row, int column, F& body) {
    this->visit(k, row < rows && column < columns,
                TilePosition<Index>{{left + column, top + row, matrix}}, body,
                Config.tail == Tail::Skipped, {{left, top, matrix}});
  }
};
