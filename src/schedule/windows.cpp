#include "schedule/windows.h"

#include <map>

#include "common/sizes.h"

namespace vj {
namespace {

constexpr int64_t kMaxStep = 32;        // and the most that members may be apart, in elements
constexpr int64_t kMaxGuardedStep = 4;  // on the CPU, where such a window may be copied
constexpr int64_t kMaxVectorWidth = 8;  // a window has up to 64 units, of at least one element
// For each thread, in shared memory; or for each element of a strip, on the stack.
constexpr int64_t kMaxGpuStoredBytes = 512, kMaxCpuStoredBytes = 128;

// Offsets, each with its value or store, by array and steps.
using Neighbours = std::map<std::pair<int, Dims>, std::map<std::pair<int64_t, int>, int>>;

bool could_be_transposed(const Value& load) {
  const Dims& steps = load.address.steps;
  return load.inputs.empty() && std::find(steps.begin(), steps.end() - 1, 1) != steps.end() - 1;
}

// Otherwise its members are as well served by accesses of their own.
bool is_worth_having(const Window& window, const Kernel& kernel, bool is_gpu) {
  const Value& first = kernel.values[window.members.front()];
  const auto has_conditions = [&](int v) { return !kernel.values[v].inputs.empty(); };
  if (window.step > 1 || std::ranges::any_of(window.members, has_conditions)) return true;
  // Such rows are peeled, if they are not aligned.
  const int64_t multiples = first.alignment / window.bytes | kernel.axes.back().size;
  return is_gpu && window.members.size() > 1 && window.step == 1 &&
         largest_unit(first.address, window.bytes, multiples, kMaxVectorWidth) > 1;
}

std::vector<int> count_uses(const Kernel& kernel) {
  std::vector<int> uses(kernel.values.size());
  for (const Value& value : kernel.values) {
    for (const int input : value.inputs) ++uses[input];
  }
  for (const Store& store : kernel.stores) ++uses[store.value];
  return uses;
}

// Whether the members of both would lie in the same registers.
bool are_alike(const Window& a, const Window& b, const Kernel& kernel) {
  const auto form = [&](const Window& window) {
    const Value& load = kernel.values[window.members.front()];
    return std::tuple(load.dtype, load.address.offset - window.offset, window.step, window.unit,
                      window.units);
  };
  return form(a) == form(b);
}

}  // namespace

int largest_unit(const Address& address, int bytes, int64_t multiples, int width) {
  multiples |= kVectorBytes / bytes | address.steps.back() * width;
  for (size_t a = 0; a + 1 < address.steps.size(); ++a) multiples |= address.steps[a];
  for (const Indirection& term : address.indirections) multiples |= term.step;
  return static_cast<int>(multiples & -multiples);
}

bool is_uniform(const Value& condition, const Axes& axes, int width) {
  const Address& address = condition.address;
  const int64_t ends = address.offset | condition.extent | axes.back().size;
  return condition.code == Opcode::Within && address.steps.back() == 1 && width > 1 &&
         largest_unit(address, 1, ends, width) >= width;
}

std::vector<Window> find_windows(Kernel& kernel, bool is_gpu) {
  const std::vector<Timing> timings = time_values(kernel);
  Neighbours neighbours;
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Value& load = kernel.values[v];
    if (load.code != Opcode::Load || !timings[v].per_element) continue;
    const int64_t step = load.address.steps.back();
    if (load.address.indirections.empty() && step >= 0 && step <= kMaxStep &&
        !(step > 1 && could_be_transposed(load)) &&
        (is_gpu || load.inputs.empty() || step <= kMaxGuardedStep))
      neighbours[{load.node, load.address.steps}][{load.address.offset, v}] = v;
  }
  std::vector<Window> windows;
  for (const auto& [key, loads] : neighbours) {
    const int64_t step = key.second.back();
    const int64_t most_apart = step <= 1 ? kMaxStep : std::max(step - 1, kMaxStep / 2);
    for (auto load = loads.begin(); load != loads.end();) {
      Window window{{}, load->first.first, step, size_of(kernel.values[load->second].dtype)};
      for (; load != loads.end() && load->first.first - window.offset <= most_apart; ++load)
        window.members.push_back(load->second);
      if (!is_worth_having(window, kernel, is_gpu)) continue;
      for (const int v : window.members) kernel.values[v].window = static_cast<int>(windows.size());
      windows.push_back(std::move(window));
    }
  }
  return windows;
}

std::vector<Window> find_interleaved_stores(const Kernel& kernel, bool is_gpu) {
  Neighbours neighbours;
  if (count_passes(kernel) > 1 || kernel.count(Opcode::Scan) > 0) return {};  // stages may differ
  for (int s = 0; s < std::ssize(kernel.stores); ++s) {
    const Store& store = kernel.stores[s];
    const int64_t step = store.address.steps.back();
    if (store.per_element && store.monoid == nullptr && step > 1 &&
        step * size_of(store.dtype) <= (is_gpu ? kMaxGpuStoredBytes : kMaxCpuStoredBytes))
      neighbours[{store.node, store.address.steps}][{store.address.offset, s}] = s;
  }
  std::vector<Window> windows;
  for (const auto& [key, stores] : neighbours) {
    Window window{.step = key.second.back()};
    for (const auto& [place, s] : stores) {
      if (place.first != window.offset + std::ssize(window.members)) window.members.clear();
      if (window.members.empty()) window.offset = place.first;
      window.members.push_back(s);
      window.bytes = size_of(kernel.stores[s].dtype);
      if (std::ssize(window.members) < window.step) continue;
      windows.push_back(window);
      window.members.clear();
    }
  }
  return windows;
}

void align_window(Window& window, const Kernel& kernel, int width) {
  const Value& first = kernel.values[window.members.front()];
  window.unit = largest_unit(first.address, window.bytes, first.alignment / window.bytes, width);
  window.offset &= -int64_t{window.unit};
  for (const int v : window.members) {
    const Value& load = kernel.values[v];
    for (int e = 0; e < width; ++e) {
      const int64_t unit = (load.address.offset - window.offset + e * window.step) / window.unit;
      ensure(unit < 64, "a window of up to 64 units");
      window.units |= uint64_t{1} << unit;
    }
  }
  guard_window(window, kernel, width);
}

void guard_window(Window& window, const Kernel& kernel, int width) {
  window.conditions = kernel.values[window.members.front()].inputs;
  for (const int v : window.members) {
    std::erase_if(window.conditions,
                  [&](int c) { return std::ranges::count(kernel.values[v].inputs, c) == 0; });
  }
  const auto step_of = [&](int c) {
    const Value& condition = kernel.values[c];
    return width > 1 && !is_uniform(condition, kernel.axes, width) ? condition.address.steps.back()
                                                                   : 0;
  };
  std::erase_if(window.conditions, [&](int c) {
    return !kernel.values[c].inputs.empty() || (step_of(c) != 0 && step_of(c) != 1);
  });
  const auto exact = std::ranges::count(window.conditions, 0, step_of);
  window.is_bounded = std::ranges::any_of(
      window.members, [&](int v) { return std::ssize(kernel.values[v].inputs) > exact; });
}

void align_interleaved_store(Window& window, const Kernel& kernel, int width) {
  const Address& first = kernel.stores[window.members.front()].address;
  window.unit = largest_unit(first, window.bytes, window.offset, width);
}

std::vector<int> choose_by_address(std::vector<Window>& windows, const Kernel& kernel) {
  if (kernel.count(Opcode::Select) == 0) return {};
  const std::vector<int> uses = count_uses(kernel);
  std::vector<int> holders(uses.size(), -1);  // by value: a window that holds it and nothing else
  for (int w = 0; w < std::ssize(windows); ++w) {
    if (windows[w].members.size() == 1 && !windows[w].is_bounded)
      holders[windows[w].members[0]] = w;
  }
  const auto sole_holder = [&](int v) { return uses[v] == 1 ? holders[v] : -1; };
  std::vector<int> selects;
  for (int v = 0; v < std::ssize(uses); ++v) {
    const Value& select = kernel.values[v];
    if (select.code != Opcode::Select || kernel.values[select.inputs[0]].window < 0) continue;
    const int part = sole_holder(select.inputs[0]), rest = sole_holder(select.inputs[1]);
    if (part < 0 || rest < 0 || kernel.values[select.inputs[0]].dtype != select.dtype ||
        !are_alike(windows[part], windows[rest], kernel))
      continue;
    // The load may have more conditions than the Select. Where only those fail, it is arbitrary.
    const auto guards_part = [&](int c) { return std::ranges::count(windows[part].conditions, c); };
    if (!std::ranges::all_of(select.conditions(), guards_part)) continue;
    windows[rest].alternatives.push_back(part);
    windows[part].loaded_into = holders[v] = rest;
    selects.push_back(v);
  }
  return selects;
}

}  // namespace vj
