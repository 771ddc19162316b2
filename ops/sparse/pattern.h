// Where the entries of a sparse matrix lie.
//
// A Pattern is only the user's two index arrays. All else is derived from those lazily, checked on
// the way, and kept for as long as they live (graph/memo.h). So every matrix on the same arrays
// shares it, as does a transpose, and a kernel never sees an index that is out of range.
#pragma once

#include "ops/support.h"

namespace vj {

// The dtype of indices up to `limit`. Kernels count a tile or so past the end.
inline DType sparse_index_type(int64_t limit) {
  constexpr int64_t kMargin = 1 << 16;
  return index_type(limit + kMargin);
}

// The entries grouped by row or by column. Those that are padding come last, past every line.
struct Lines {
  Expr offsets;  // where each line starts, and the last one ends
  Expr minors;   // each entry's other coordinate
  Expr order;    // each entry's place as it is stored; null if that is the same
};

class Pattern {
 public:
  enum class Format : uint8_t { Compressed, Coordinates };

  // From (indices, indptr) or (row, col). If `transposed`, they describe the transpose of `shape`.
  // Errors name `op`.
  Pattern(std::string_view op, Format format, const Expr& first, const Expr& second,
          const Shape& shape, bool transposed);

  // A Composite of the `arguments` and this pattern, and the pattern of such a node.
  template <class F>
  Expr composite(const Op& op, Exprs arguments, F compute) const {
    arguments.insert(arguments.end(), {first_, second_});
    return vj::composite(op, std::move(arguments), attributes(stored_axis(0)), compute);
  }
  static Pattern of(const Node& node);

  Pattern transpose() const;
  Pattern with_parts(const Expr& first, const Expr& second) const;  // of the same shapes

  Format format() const { return format_; }
  Device device() const { return first_->device; }
  int64_t size(int axis) const { return stored_[stored_axis(axis)]; }
  Shape shape() const { return {size(0), size(1)}; }
  int64_t entries() const { return first_->size(); }
  bool is_empty() const { return entries() == 0 || stored_[0] == 0 || stored_[1] == 0; }
  DType index_dtype() const;  // of all that is derived
  DType given_dtype() const { return promote("sparse", first_->dtype, second_->dtype); }

  Lines lines(int axis) const;
  Expr coordinates(int axis) const;  // of each entry; the axis's size for padding
  Expr is_stored() const;            // whether each entry is not padding

  // An array of zeros that cannot be read if the pattern is bad.
  Expr checked_zeros(const Shape& shape, DType dtype) const;

 private:
  Pattern() = default;

  int stored_axis(int axis) const { return transposed_ ? 1 - axis : axis; }
  bool is_compressed() const { return format_ == Format::Compressed; }

  Attributes attributes(int stored_axis) const;
  template <class F>
  Expr derived(const Op& op, int stored_axis, F compute) const;
  Expr checked_offsets() const;
  Expr checked_minors() const;
  Expr checked_rows() const;
  Expr expanded_offsets() const;

  Format format_ = Format::Compressed;
  bool transposed_ = false;
  Shape stored_;  // the shape that the parts describe
  Expr first_, second_;
};

// One of a pattern's arrays under another name, for a user. Other libraries get only copies of it.
Expr as_index_part(const Expr& x);
bool is_index_part(const Node& node);

}  // namespace vj
