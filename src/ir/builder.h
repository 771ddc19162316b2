// Makes a kernel's values and addresses. Equal values are made once.
//
// A coordinate that may be out of range, as in a padded array, is a *guarded* coordinate. Addresses
// take it as an index that is in range, so that they pass through views. A load then puts its
// affine form back, and is predicated on its being in range.
#pragma once

#include <map>

#include "graph/graph.h"
#include "ir/kernel.h"

namespace vj {

class KernelBuilder {
 public:
  KernelBuilder(Residence residence, Axes axes) : kernel_{residence, std::move(axes)} {}

  Kernel& kernel() { return kernel_; }
  Address point() const { return row_major_address(kernel_.axes, every_axis(kernel_.axes)); }

  int add(Value value);
  int load(int node, const GraphNode& array, const Dims* strides, const Address& position);
  int number(DType dtype, const Address& address);

  // Where `layout` puts the element at a row-major `position` in `shape`.
  Address through(const Address& position, const Shape& shape, const Layout& layout);

  // Whether a position lies in a slice, and where.
  struct Overlap {
    Address position;             // in the slice. Arbitrary unless the conditions hold
    std::vector<int> conditions;  // values. With none, it always does
  };
  std::optional<Overlap> overlap(const Address& position, const Shape& shape, const Box& slice);

  // Where the element at `position` in `shape` lies in the extension's source.
  Address in_source(const Address& position, const Shape& shape, const Extension& extension);

  // With its guarded coordinates clamped, so that what is computed there is a real element.
  Address clamped(Address position);

  // The first split of an axis that would have made an address affine, or a condition constant.
  const std::optional<AxisSplit>& wanted_split() const { return split_; }

  // Without the values that neither the stores nor `result` need.
  Kernel finish(int result = -1) &&;

 private:
  struct Guard {
    Address affine;
    int condition;
  };

  // The step of `range` at `coordinate`. Unset if there is never one.
  std::optional<Address> step_of(Address coordinate, const Range& range, int64_t size,
                                 std::vector<int>& conditions);
  // Of an address that is never negative. Only the steps that `divisor` does not divide are divided
  // at run time.
  struct Division {
    Address quotient, remainder;
  };
  Division divide(const Address& address, int64_t divisor);
  Address border_index(Address coordinate, Border border, int64_t size);
  Address congruent(const Address& coordinate, int64_t size) const;
  int within(const Address& address, int64_t extent);
  Address unguarded(const Address& address, std::vector<int>* conditions = nullptr) const;
  Address indirect(int value, int64_t step = 1) const;
  void want_period(const Address& coordinate, int64_t period);

  Kernel kernel_;
  std::map<Value, int> numbers_;
  std::map<int, Guard> guards_;  // by the value of each guarded coordinate
  std::optional<AxisSplit> split_;
};

}  // namespace vj
