#include "ir/address.h"

#include <algorithm>
#include <cstdlib>

namespace vj {
namespace {

// The coordinates of a row-major position.
Dims digits_of(int64_t position, const std::vector<StridedDim>& dims) {
  Dims digits(dims.size());
  for (size_t d = dims.size(); d-- > 1;) {
    digits[d] = position % dims[d].size;
    position /= dims[d].size;
  }
  digits[0] = position;
  return digits;
}

int64_t locate(const Dims& digits, const std::vector<StridedDim>& dims) {
  int64_t place = 0;
  for (size_t d = 0; d < dims.size(); ++d) place += digits[d] * dims[d].stride;
  return place;
}

// An axis that walks through a whole number of some dimension's periods.
std::optional<AxisSplit> find_split(const Address& position, const Axes& axes,
                                    const std::vector<StridedDim>& dims) {
  int64_t period = 1;
  for (size_t d = dims.size(); d-- > 1;) {
    period *= dims[d].size;
    for (size_t a = 0; a < axes.size(); ++a) {
      const int64_t step = std::abs(position.steps[a]);
      if (step == 0 || step >= period || period % step != 0) continue;
      const int64_t inner = period / step;
      if (axes[a].size > inner && axes[a].size % inner == 0) return AxisSplit{a, inner};
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<StridedDim> coalesce(const Shape& shape, const Dims& strides) {
  std::vector<StridedDim> dims;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    if (!dims.empty() && dims.back().stride == strides[d] * shape[d]) {
      dims.back() = {dims.back().size * shape[d], strides[d]};
    } else {
      dims.push_back({shape[d], strides[d]});
    }
  }
  return dims;
}

Shape sizes_of(const Axes& axes) {
  Shape sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.size);
  return sizes;
}

int64_t point_count(const Axes& axes, AxisSet among) {
  int64_t count = 1;
  for (size_t a = 0; a < axes.size(); ++a) count *= (among & axis_bit(a)) != 0 ? axes[a].size : 1;
  return count;
}

int64_t elements_reached(const Axes& axes, const Address& address) {
  return point_count(axes, address.indirections.empty() ? moving_axes(address) : every_axis(axes));
}

AxisSet row_axes(const Axes& axes) {
  AxisSet found = 0;
  for (size_t a = 0; a < axes.size(); ++a) found |= axes[a].in_row ? axis_bit(a) : 0;
  return found;
}

AxisSet moving_axes(const Address& address) {
  AxisSet found = 0;
  for (size_t a = 0; a < address.steps.size(); ++a)
    found |= address.steps[a] != 0 ? axis_bit(a) : 0;
  return found;
}

Address row_major_address(const Axes& axes, AxisSet among) {
  Address address{0, Dims(axes.size(), 0)};
  int64_t step = 1;
  for (size_t a = axes.size(); a-- > 0;) {
    if (axes[a].size == 1 || (among & axis_bit(a)) == 0) continue;
    address.steps[a] = step;
    step *= axes[a].size;
  }
  return address;
}

std::pair<int64_t, int64_t> bounds_of(const Address& address, const Axes& axes) {
  std::pair bounds(address.offset, address.offset);
  const auto reach = [&](int64_t step, int64_t count) {
    (step < 0 ? bounds.first : bounds.second) += step * (count - 1);
  };
  for (size_t a = 0; a < address.steps.size(); ++a) reach(address.steps[a], axes[a].size);
  for (const Indirection& term : address.indirections) reach(term.step, term.extent);
  return bounds;
}

void add_multiple(Address& sum, const Address& term, int64_t factor) {
  sum.offset += factor * term.offset;
  for (size_t a = 0; a < sum.steps.size(); ++a) sum.steps[a] += factor * term.steps[a];
  for (const auto [value, extent, step] : term.indirections)
    sum.indirections.push_back({value, extent, factor * step});
}

std::optional<Address> divided(Address address, int64_t divisor) {
  bool is_exact = true;
  const auto divide = [&](int64_t& step) {
    is_exact &= step % divisor == 0;
    step /= divisor;
  };
  for (int64_t& step : address.steps) divide(step);
  for (Indirection& term : address.indirections) divide(term.step);
  address.offset /= divisor;
  return is_exact ? std::optional(std::move(address)) : std::nullopt;
}

// Adding steps is adding coordinates, as long as no coordinate carries into the next.
Composed compose(const Address& position, const Axes& axes, const Shape& shape,
                 const Layout& layout) {
  const std::vector<StridedDim> dims = coalesce(shape, layout.strides);
  if (dims.empty()) return {Address{layout.offset, Dims(axes.size(), 0)}, std::nullopt};

  Address result = position;
  std::vector<std::pair<int64_t*, int64_t>> terms;  // a step, and how often it is taken at most
  for (size_t a = 0; a < axes.size(); ++a) terms.emplace_back(&result.steps[a], axes[a].size - 1);
  for (Indirection& term : result.indirections) terms.emplace_back(&term.step, term.extent - 1);

  int64_t lowest = position.offset;
  for (const auto& [step, times] : terms) lowest += std::min<int64_t>(*step, 0) * times;
  Dims highest = digits_of(lowest, dims);
  result.offset = layout.offset + locate(highest, dims);
  for (const auto& [step, times] : terms) {
    const Dims digits = digits_of(times == 0 ? 0 : std::abs(*step), dims);
    for (size_t d = 0; d < dims.size(); ++d) highest[d] += digits[d] * times;
    const int64_t moved = locate(digits, dims);
    if (*step < 0) result.offset += moved * times;
    *step = *step < 0 ? -moved : moved;
  }
  for (size_t d = 1; d < dims.size(); ++d) {
    if (highest[d] >= dims[d].size) return {std::nullopt, find_split(position, axes, dims)};
  }
  std::erase_if(result.indirections, [](const Indirection& term) { return term.step == 0; });
  return {std::move(result), std::nullopt};
}

std::optional<Layout> compose(const Shape& outer_shape, const Layout& outer, const Shape& shape,
                              const Layout& inner) {
  Axes axes;
  for (const int64_t size : outer_shape) axes.push_back({size});
  Composed composed = compose({outer.offset, outer.strides}, axes, shape, inner);
  if (!composed.address) return std::nullopt;
  return Layout{composed.address->offset, std::move(composed.address->steps)};
}

}  // namespace vj
