// Pointwise kernels with operands that are contiguous along the last axis but one.
//
// A block takes a tile of those two axes, `threads_per_row` threads wide. It reads such an operand
// down the tile, where its accesses coalesce, and transposes it in shared memory. The functor calls
// t.each_vector_down(f), whose vectors run down the tile, and then t.transpose.
#pragma once

#include "cuda/fused/tile.h"

// `Widest` is the size of the largest element that is transposed.
template <class Index, TileConfig Config, int Widest>
struct TransposeTile : RegisterTile<Config> {
  static constexpr int kVectorWidth = Config.vector_width, kVectors = Config.vectors;
  static constexpr int kColumns = Config.threads_per_row * kVectorWidth;
  static constexpr int kRows = Config.threads / Config.threads_per_row * kVectors;

  Index origin, pitch;
  int rows, columns;  // of the tile that lie within the array

  VJ_INLINE TransposeTile(const Geometry& g, u32 block) : pitch(static_cast<Index>(g.inner)) {
    const auto height = static_cast<Index>(g.span);
    const auto across = static_cast<u32>((pitch + kColumns - 1) / kColumns);
    const auto down = static_cast<u32>((height + kRows - 1) / kRows);
    const Index column = static_cast<Index>(block % across) * kColumns;
    const Index row = static_cast<Index>(block / across % down) * kRows;
    origin = (static_cast<Index>(block / across / down) * height + row) * pitch + column;
    rows = static_cast<int>(math::minimum<Index>(height - row, kRows));
    columns = static_cast<int>(math::minimum<Index>(pitch - column, kColumns));
  }

  template <class F>
  VJ_INLINE void each_vector(F body) {
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k)
      visit_at(k, element(k) / kColumns, element(k) % kColumns, body);
  }

  template <class F>
  VJ_INLINE void each_vector_down(F body) {
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k) visit_at(k, element(k) % kRows, element(k) / kRows, body);
  }

  template <class T>
  static VJ_INLINE void transpose(const Packed<T, kVectorWidth> (&down)[kVectors],
                                  Vec<T, kVectorWidth> (&across)[kVectors]) {
    auto* buffer = reinterpret_cast<T(*)[kColumns + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)]>(memory());
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      TransposeTile::each_element(
          [&](int e) { buffer[element(k) % kRows + e][element(k) / kRows] = down[k][e]; });
    }
    __syncthreads();
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k) {
      TransposeTile::each_element(
          [&](int e) { across[k][e] = buffer[element(k) / kColumns][element(k) % kColumns + e]; });
    }
    __syncthreads();  // before the next operand overwrites it
  }

 private:
  static VJ_INLINE u32 element(int k) { return (k * Config.threads + threadIdx.x) * kVectorWidth; }

  // Rows are padded by a bank or an element, so that a column's elements fall in different banks.
  static VJ_INLINE u64* memory() {
    __shared__ u64 words[kRows * (kColumns * Widest + 8) / 8];
    return words;
  }

  template <class F>
  VJ_INLINE void visit_at(int k, int row, int column, F& body) {
    this->visit(k, row < rows && column < columns, origin + row * pitch + column, body);
  }
};
