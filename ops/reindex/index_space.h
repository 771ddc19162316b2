// Integer functions of the coordinates of a space, and reads of arrays at them.
//
// A function stays affine for as long as it can, and a read at affine indices that are in range is
// a view. The rest becomes elementwise ops and gathers. Either way its numbers are kernel
// arguments. Bounds on each function leave out the checks that cannot fail, and keep arithmetic in
// 32 bits.
#pragma once

#include "ops/indexing/indices.h"
#include "ops/reindex/index_program.h"

namespace vj {

struct Term {
  int64_t low, high;  // bounds, both included
  Layout map;         // of an affine one, or a digit's
  Expr array;         // of any other; it broadcasts to the space
  Expr valid;         // where it has read no extra out of range; null for everywhere
  // If it is a quotient or a remainder of `map`, which then lies from 0 to `most`.
  struct Digit {
    IndexOp op;
    int64_t radix, most;
  };
  std::optional<Digit> digit;

  bool is_affine() const { return !array && !valid; }
  bool is_constant() const { return !array && low == high; }
};

using Terms = std::vector<Term>;

// Null stands for true.
Expr both(const Expr& a, const Expr& b);

class IndexSpace {
 public:
  // `shape` must not be empty.
  IndexSpace(Shape shape, Device device) : shape_(std::move(shape)), device_(device) {}

  Term number(int64_t value) const { return {value, value, {value, Dims(shape_.size(), 0)}}; }
  Term coordinate(size_t axis) const;
  Term linear(const Layout& map) const;
  // As C would in 64 bits, but it wraps, and gives 0 for a division by 0.
  Term apply(IndexOp op, const Term& a, const Term& b) const;
  Term apply(IndexOp op, const Term& a, int64_t b) const { return apply(op, a, number(b)); }
  // The space is the program's `y`.
  Term run(const IndexProgram& program, const Shape& x, const Exprs& extras) const;

  Expr truth(const Term& term) const;
  // Where the indices are valid and within `shape`; null for everywhere.
  Expr inside(const Terms& indices, const Shape& shape) const;
  // The elements of `x` there, and any of them elsewhere. It broadcasts to the space, and has no
  // gradient. With `once`, about each element is read once.
  Expr read(const Expr& x, const Terms& indices, bool once = false) const;
  // Likewise, with the scalar `fill` wherever the indices are not valid and within `x`.
  Expr read_or(const Expr& x, const Terms& indices, const Expr& fill, bool once = false) const;
  GatherIndices gather_indices(const Terms& indices, const Shape& shape) const;

 private:
  std::optional<Term> affine_term(int64_t scale, const Term& a, int64_t other, const Term& b) const;
  Term digit(IndexOp op, const Term& a, int64_t radix) const;
  Term choose(const Term& condition, const Term& a, const Term& b) const;
  Term read_extra(const Expr& extra, const Terms& indices) const;
  Expr view(const Expr& x, const Layout& map, bool once = false) const;
  Expr numbers(const Term& term, DType dtype) const;
  Shape shape_along(const Layout& map) const;

  Shape shape_;
  Device device_;
};

}  // namespace vj
