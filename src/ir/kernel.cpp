#include "ir/kernel.h"

#include <algorithm>

namespace vj {

int Kernel::count(Opcode code) const {
  return static_cast<int>(std::ranges::count(values, code, &Value::code));
}

std::vector<Address*> Kernel::addresses() {
  std::vector<Address*> all;
  for (Value& value : values) {
    if (value.addressed()) all.push_back(&value.address);
  }
  for (Store& store : stores) all.push_back(&store.address);
  return all;
}

Address interior_address(const Kernel& kernel, const Address& address) {
  Address interior{address.offset, address.steps};
  for (const Indirection& term : address.indirections) {
    const Value& index = kernel.values[term.value];
    if (index.code == Opcode::BorderIndex) {
      add_multiple(interior, interior_address(kernel, index.address), term.step);
    } else {
      interior.indirections.push_back(term);
    }
  }
  return interior;
}

std::vector<Timing> time_values(const Kernel& kernel) {
  std::vector<Timing> timings;
  for (const Value& value : kernel.values) {
    Timing timing;
    for (size_t a = 0; a < value.address.steps.size(); ++a) {
      timing.per_element |= kernel.axes[a].in_row && value.address.steps[a] != 0;
    }
    for (const int input : value.inputs) {
      timing.per_element |= timings[input].per_element;
      timing.pass = std::max(timing.pass, timings[input].pass);
      timing.stage = std::max(timing.stage, timings[input].stage);
    }
    if (value.code == Opcode::Reduce) timing = {false, timing.pass + 1, 0};
    if (value.code == Opcode::Scan) timing = {true, timing.pass, timing.stage + 1};
    if (value.code == Opcode::CrossRowReduce) timing.per_element = true;
    timings.push_back(timing);
  }
  return timings;
}

std::vector<AxisSet> varying_axes(const Kernel& kernel) {
  const AxisSet row = row_axes(kernel.axes);
  std::vector<AxisSet> varying;
  for (const Value& value : kernel.values) {
    AxisSet axes = moving_axes(value.address) & row;
    for (const int input : value.inputs) axes |= varying[input];
    if (value.code == Opcode::Scan) axes |= row & ~value.kept_axes;
    varying.push_back(value.code == Opcode::Reduce ? axes & value.kept_axes : axes);
  }
  return varying;
}

int count_passes(const Kernel& kernel) {
  const std::vector<Timing> timings = time_values(kernel);
  int passes = 0;
  for (const Timing& timing : timings) passes = std::max(passes, timing.pass);
  for (const Store& store : kernel.stores) {
    if (store.per_element || kernel.is_cross_row(store))
      passes = std::max(passes, timings[store.value].pass + 1);
  }
  return passes;
}

}  // namespace vj
