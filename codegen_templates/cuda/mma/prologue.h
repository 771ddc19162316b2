// An operand of a matrix product that is computed as it is needed.
//
// Its prologue is an ordinary pointwise functor, which would store the operand as a dense stack of
// lines. The main loop runs it at places of its own choosing, and keeps what it yields.
#pragma once

#include "cuda/mma/strips.h"

// In the place of a prologue, for an operand that is copied from its array.
struct Stored {
  struct Args {
    i64 unused;
  };
};

template <class Left, class Right, class Second>
struct Prologues {
  typename Left::Args left;
  typename Right::Args right;
  typename Second::Args second;
};

// Each of its points has `Step` neighbouring elements, as a word of packed numbers has. If it
// `OnlyMoves` whole vectors, as a gather of rows does, it just notes where they are.
template <class Index, TileConfig Config, int Step, bool OnlyMoves>
struct PrologueTile : RegisterTile<Config> {
  using Base = RegisterTile<Config>;
  using Position = math::Ring<Index>;
  static constexpr int kWidth = Config.vector_width, kStep = Step, kElements = kWidth * Step;
  static constexpr bool kOnlyMoves = OnlyMoves;
  using Result = Words<2 * kElements>;

  // The compiler puts such halves together again at no cost.
  template <class T>
  struct Loaded : Packed<T, kWidth> {
    VJ_INLINE T operator[](int e) const {
      if constexpr (sizeof(T) == 2 && kWidth > 1) {
        u16 halves[2];
        asm("mov.b32 {%0, %1}, %2;"
            : "=h"(halves[0]), "=h"(halves[1])
            : "r"(this->words.word[e / 2]));
        return bit_cast<T>(halves[e % 2]);
      } else {
        return Packed<T, kWidth>::operator[](e);
      }
    }
  };

  Position positions[Config.vectors];
  Vec<Result, Config.vectors> results;
  const void* sources[Config.vectors];
  bool is_read_once = false;

  template <class F>
  VJ_INLINE void each_vector(F body) {
    VJ_UNROLL
    for (int k = 0; k < Config.vectors; ++k) body(current_ = k, static_cast<Index>(positions[k]));
  }

  using Base::load;
  template <class T>
  VJ_INLINE void load(Loaded<T>& vector, const T* from) {
    if constexpr (OnlyMoves && is_narrow<T>) {
      vector = {}, sources[current_] = from;
    } else if constexpr (sizeof(vector) == kVectorBytes) {
      if (!is_read_once || !this->present) return Base::load(vector, from);
      // A warp takes half a cache line at a time, and L1 is better spent on the other operand.
      auto* w = vector.words.word;
      asm volatile("ld.global.L1::evict_first.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                   : "l"(from));
    } else {
      Base::load(vector, from);
    }
  }

  template <class T>
  VJ_INLINE T gather(Loaded<T>& vector, int e, const T* from, bool wanted = true) {
    if (e == 0) this->present = wanted, load(vector, from), this->present = true;
    return vector[e];
  }

  template <class T>
  VJ_INLINE void yield(const Vec<T, kElements>& vector) {
    results[current_] = bit_cast<Result>(vector);
  }

 private:
  int current_ = 0;
};

// In one matrix of an operand.
struct Place {
  int line, along;
};

// A thread takes kPieces pieces at once, each of `Piece` neighbouring elements of a line.
template <class Prologue, int Piece>
class ComputedOperand {
  using Tile = typename Prologue::Tile;
  using Position = typename Tile::Position;
  static constexpr int kInPiece = Piece / Tile::kElements;  // vectors

 public:
  static constexpr int kPieces = Tile::kVectors / kInPiece;
  using Pieces = Vec<Vec<u32, Piece / 2>, kPieces>;

  // It has `side` rows or columns.
  VJ_INLINE ComputedOperand(const typename Prologue::Args& args, const Strip& strip, int side,
                            bool has_terms_along)
      : args_(args),
        matrix_(strip.matrix),
        lines_(has_terms_along ? side : strip.terms),
        length_(has_terms_along ? strip.terms : side) {}

  // Number i starts at place_of(i). What lies outside the matrix is `Zeros`, or else arbitrary.
  template <bool Zeros, bool Once = false, class F>
  VJ_INLINE Pieces pieces(F place_of) const {
    Tile tile = tile_at(place_of);
    tile.is_read_once = Once;
    Prologue::run(args_, tile);
    VJ_UNROLL
    for (int k = 0; Zeros && k < Tile::kVectors; ++k) {
      const bool is_kept = exists(place_of_vector(place_of, k));
      VJ_UNROLL
      for (auto& word : tile.results[k].word) word = is_kept ? word : 0;
    }
    return bit_cast<Pieces>(tile.results);
  }

  // For a prologue that only moves them: body(i, its address, whether it exists).
  template <class F, class G>
  VJ_INLINE void each_source(F place_of, G body) const {
    Tile tile = tile_at(place_of);
    Prologue::run(args_, tile);
    VJ_UNROLL
    for (int i = 0; i < kPieces; ++i) body(i, tile.sources[i], exists(place_of(i)));
  }

 private:
  template <class F>
  static VJ_INLINE Place place_of_vector(F place_of, int k) {
    const auto [line, along] = place_of(k / kInPiece);
    return {line, along + k % kInPiece * Tile::kElements};
  }

  VJ_INLINE bool exists(Place place) const { return place.line < lines_ && place.along < length_; }

  // A missing vector repeats the first, so that it loads and checks nothing that is not there.
  template <class F>
  VJ_INLINE Tile tile_at(F place_of) const {
    const auto points = [](int elements) { return static_cast<Position>(elements) / Tile::kStep; };
    Tile tile;
    VJ_UNROLL
    for (int k = 0; k < Tile::kVectors; ++k) {
      const Place place = place_of_vector(place_of, k);
      const Position line = Position{matrix_} * lines_ + place.line;
      tile.positions[k] = exists(place) ? line * points(length_) + points(place.along) : 0;
    }
    return tile;
  }

  const typename Prologue::Args& args_;
  u32 matrix_;
  int lines_, length_;
};
