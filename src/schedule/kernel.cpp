#include "schedule/kernel.h"

#include <algorithm>

namespace vj {

int Kernel::count(Value::Code code) const {
  return static_cast<int>(std::count_if(values.begin(), values.end(),
                                        [&](const Value& value) { return value.code == code; }));
}

std::vector<Address*> Kernel::addresses() {
  std::vector<Address*> all;
  for (Value& value : values) {
    if (value.addressed()) all.push_back(&value.address);
  }
  for (Store& store : stores) all.push_back(&store.address);
  return all;
}

std::vector<Timing> time_values(const Kernel& kernel) {
  std::vector<Timing> timings;
  for (const Value& value : kernel.values) {
    Timing timing;
    for (size_t a = 0; a < value.address.steps.size(); ++a) {
      timing.full |= kernel.axes[a].tile && value.address.steps[a] != 0;
    }
    for (const int input : value.inputs) {
      timing.full |= timings[input].full;
      timing.sweep = std::max(timing.sweep, timings[input].sweep);
      timing.level = std::max(timing.level, timings[input].level);
    }
    if (value.code == Value::Code::Reduce) timing = {false, timing.sweep + 1, 0};
    if (value.code == Value::Code::Scan) timing = {true, timing.sweep, timing.level + 1};
    if (value.code == Value::Code::Side) timing.full = true;
    timings.push_back(timing);
  }
  return timings;
}

int count_sweeps(const Kernel& kernel) {
  const std::vector<Timing> timings = time_values(kernel);
  int sweeps = 0;
  for (const Timing& timing : timings) sweeps = std::max(sweeps, timing.sweep);
  for (const Store& store : kernel.stores) {
    if (store.full || kernel.is_side(store))
      sweeps = std::max(sweeps, timings[store.value].sweep + 1);
  }
  return sweeps;
}

}  // namespace vj
