// Addresses: affine functions of a kernel's loop axes, and how they pass through views.
//
// Every view, broadcast and memory layout is a strided map from row-major positions. `compose`
// pushes an address through such a map, so that a chain of views costs nothing at run time.
#pragma once

#include <compare>
#include <optional>

#include "base/shape.h"

namespace vj {

// A kernel's space is a matrix. Each row is the points of the axes that are `in_row`, which are
// those that reductions and scans run along. The other axes number the rows.
struct Axis {
  int64_t size;
  bool in_row = false;

  bool operator==(const Axis&) const = default;
};

using Axes = std::vector<Axis>;

using AxisSet = uint64_t;  // a bit for each axis

constexpr AxisSet axis_bit(size_t axis) { return AxisSet{1} << axis; }
inline AxisSet every_axis(const Axes& axes) { return axis_bit(axes.size()) - 1; }
AxisSet row_axes(const Axes& axes);

// A multiple of a kernel value that lies in [0, extent), such as a gathered index.
struct Indirection {
  int value;
  int64_t extent;
  int64_t step;

  auto operator<=>(const Indirection&) const = default;
};

// offset + sum(steps[a] * the coordinate on axis a) + the indirections.
struct Address {
  int64_t offset = 0;
  Dims steps;
  std::vector<Indirection> indirections = {};

  auto operator<=>(const Address&) const = default;
};

struct StridedDim {
  int64_t size;
  int64_t stride;

  auto operator<=>(const StridedDim&) const = default;
};

// The same map with as few dimensions as possible.
std::vector<StridedDim> coalesce(const Shape& shape, const Dims& strides);

Shape sizes_of(const Axes& axes);
// The product of the sizes of some axes, or of all.
int64_t point_count(const Axes& axes, AxisSet among = ~AxisSet{});
inline int64_t row_length(const Axes& axes) { return point_count(axes, row_axes(axes)); }
inline int64_t row_count(const Axes& axes) { return point_count(axes, ~row_axes(axes)); }
// At most: an indirection may lead to another at each point.
int64_t elements_reached(const Axes& axes, const Address& address);

// The row-major position among some of the axes.
Address row_major_address(const Axes& axes, AxisSet among);

// The axes along which an address moves.
AxisSet moving_axes(const Address& address);

// The least and the greatest that it may be.
std::pair<int64_t, int64_t> bounds_of(const Address& address, const Axes& axes);

// sum += factor * term.
void add_multiple(Address& sum, const Address& term, int64_t factor);

// Unset unless `divisor` divides every step. The offset is rounded towards 0.
std::optional<Address> divided(Address address, int64_t divisor);

// Cutting `axis` in two, the second part of size `inner`.
struct AxisSplit {
  size_t axis;
  int64_t inner;
};

struct Composed {
  std::optional<Address> address;   // unset if the result is not affine
  std::optional<AxisSplit> remedy;  // which may make it so
};

// Where `layout` puts the element of an array of `shape` that is at row-major `position`.
Composed compose(const Address& position, const Axes& axes, const Shape& shape,
                 const Layout& layout);

// `outer` addresses row-major positions of `shape`. Gives the layout of the same elements in
// `inner`, if strides can express it.
std::optional<Layout> compose(const Shape& outer_shape, const Layout& outer, const Shape& shape,
                              const Layout& inner);

}  // namespace vj
