// A small left operand that takes reductions to compute, as the result of a norm does.
//
// Its prologue is an ordinary row functor. Each block runs all of it ahead of the main loop, which
// is quicker than waiting for a kernel that does, and keeps the operand in shared memory. Only the
// first block stores any other results.
#pragma once

#include "cuda/fused/row.h"
#include "cuda/mma/prologue.h"

template <class Index, TileConfig Config>
struct HoistedRowTile : RowTile<Index, Config> {
  VJ_INLINE HoistedRowTile(const Geometry& g, void* operand)
      : HoistedRowTile::RowTile(g, 0), operand_(operand), has_row_(this->active) {
    this->active &= blockIdx.x == 0;
  }

  template <class T, int Width>
  VJ_INLINE void yield(const Vec<T, Width>& vector, Index first) const {
    if (has_row_ && this->present)
      Packed<T, Width>::store(vector, static_cast<T*>(operand_) + first);
  }

 private:
  void* operand_;
  bool has_row_;
};

template <class Prologue>
inline constexpr bool is_hoisted = requires(typename Prologue::Args args) {
  args.geometry0;
};

// Like a ComputedOperand, whose `Count` pieces it has. A row is whole vectors.
template <class Prologue, int Piece, int Count>
class HoistedOperand {
 public:
  // By all of a block's threads.
  VJ_INLINE HoistedOperand(const typename Prologue::Args& args, void* shared, int rows, int terms)
      : vectors_(static_cast<const Words<kVectorBytes>*>(shared)), rows_(rows), terms_(terms) {
    typename Prologue::Tile tile(args.geometry0, shared);
    Prologue::run(args, tile);
    __syncthreads();
  }

  template <bool Zeros, class F>
  VJ_INLINE auto pieces(F place_of) const {
    Vec<Words<kVectorBytes>, Count * kInPiece> found;
    VJ_UNROLL
    for (int k = 0; k < Count * kInPiece; ++k) {
      const auto [row, first] = place_of(k / kInPiece);
      const int term = first + k % kInPiece * kLeastPiece;
      found[k] = {};
      if (!Zeros || term < terms_)
        found[k] = vectors_[static_cast<u32>(lesser(row, rows_ - 1) * terms_ + term) / kLeastPiece];
    }
    return bit_cast<Vec<Vec<u32, Piece / 2>, Count>>(found);
  }

 private:
  static constexpr int kInPiece = Piece / kLeastPiece;  // vectors

  const Words<kVectorBytes>* vectors_;
  int rows_, terms_;
};
