// Pointwise kernels with operands that are contiguous along the last axis but one.
//
// A block takes a patch of those two axes, `members` threads wide. It reads such an operand down
// the patch, where its accesses coalesce, and turns it through shared memory. The functor calls
// t.packs_down(f), whose packs run down the patch, and then t.turn.
#pragma once

#include "cuda/tile.h"

// `Widest` is the size of the largest element that is turned.
template <class Index, Tiling How, int Widest>
struct TransposeTile : Registers<How> {
  static constexpr int kLanes = How.lanes, kPacks = How.packs;
  static constexpr int kColumns = How.members * kLanes;
  static constexpr int kRows = How.threads / How.members * kPacks;
  template <class T>
  using Outer = Single<T>;

  Index origin, pitch;
  int rows, columns;  // of the patch that lie within the array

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
  VJ_INLINE void tiles(F body) const {
    body(0);
  }

  template <class F>
  VJ_INLINE void sweep(F body) const {
    body();
  }

  template <class F>
  VJ_INLINE void packs(F body) {
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k)
      visit_at(k, element(k) / kColumns, element(k) % kColumns, body);
  }

  template <class F>
  VJ_INLINE void packs_down(F body) {
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) visit_at(k, element(k) % kRows, element(k) / kRows, body);
  }

  template <class T>
  static VJ_INLINE void turn(const Packed<T, kLanes> (&down)[kPacks],
                             Lanes<T, kLanes> (&across)[kPacks]) {
    auto* board = reinterpret_cast<T(*)[kColumns + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)]>(memory());
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      TransposeTile::lanes(
          [&](int lane) { board[element(k) % kRows + lane][element(k) / kRows] = down[k][lane]; });
    }
    __syncthreads();
    VJ_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      TransposeTile::lanes([&](int lane) {
        across[k][lane] = board[element(k) / kColumns][element(k) % kColumns + lane];
      });
    }
    __syncthreads();  // before the next operand overwrites it
  }

 private:
  static VJ_INLINE u32 element(int k) { return (k * How.threads + threadIdx.x) * kLanes; }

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
