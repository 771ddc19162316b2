// The key of x[key], by NumPy's rules.
#pragma once

#include "bindings/convert.h"
#include "ops/indexing/indices.h"

namespace vj {

// Ints, slices, None and an ellipsis give a view. Any arrays then pick from that view.
struct Selection {
  struct Index {
    Expr array;          // integers, or a mask as a vector
    py::object on_host;  // the same as a NumPy array, if it was given from the host
    int64_t axis;        // of the view
    int source_axis;     // of x
  };

  Selection(std::string_view op, py::handle self, const Shape& shape, py::handle key);

  Expr view_of(const Expr& x) const { return reshape(slice(x, ranges), view); }
  bool is_one_mask() const { return indexes.size() == 1 && indexes[0].array->dtype == DType::Bool; }
  // Reads each mask that is a Var, to count its elements.
  GatherIndices gather_indices() const;
  // Raises the IndexError of an index from the host now, and not when a result is read.
  void check_host_indexes() const;

  std::string_view op;
  Shape source;               // of x
  std::vector<Range> ranges;  // by axis of x
  Shape view;                 // in which the axes of each mask are one
  std::vector<Index> indexes;
  int64_t place = 0;  // of the indexes' axes, among the view's others

 private:
  void keep(Range range);
  void pick_one(int64_t index);
  void pick_many(Index index);
  int64_t next_size() const { return source[ranges.size()]; }
};

}  // namespace vj
