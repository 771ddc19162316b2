#include "ir/builder.h"

#include <numeric>

namespace vj {
namespace {

constexpr size_t kMaxAxes = 16;   // past this, views are resolved by division
constexpr int64_t kLeastRun = 4;  // of elements that are worth an axis

// A slice's range along an axis that has this many elements.
struct Cut {
  int64_t size;
  Range range;
};

// A whole axis joins the one before it, unless the kernel's axes already tell them apart.
std::vector<Cut> cuts_of(const Shape& shape, const Box& slice, const Address& position,
                         const Axes& axes) {
  std::vector<Cut> cuts;
  const auto is_apart = [&](size_t d) {
    const int64_t inner = element_count(Shape(shape.begin() + d, shape.end()));
    return cuts.back().range.count < cuts.back().size &&
           compose(position, axes, {element_count(shape) / inner, inner}, {0, {0, 1}}).address;
  };
  for (size_t d = 0; d < shape.size(); ++d) {
    if (cuts.empty() || slice[d].count < shape[d] || cuts.back().range.step > 1 || is_apart(d)) {
      cuts.push_back({shape[d], slice[d]});
      continue;
    }
    auto& [size, range] = cuts.back();
    for (int64_t* length : {&size, &range.start, &range.count}) *length *= shape[d];
  }
  return cuts;
}

// The longest runs that a last axis of `size` can be cut into, such that each lies within one
// `period` of positions.
int64_t runs_of(const Address& position, int64_t size, int64_t period) {
  if (position.steps.back() != 1) return 1;
  int64_t run = std::gcd(std::gcd(size, period), position.offset);
  for (size_t a = 0; a + 1 < position.steps.size(); ++a) run = std::gcd(run, position.steps[a]);
  for (const Indirection& term : position.indirections) run = std::gcd(run, term.step);
  return run;
}

}  // namespace

int KernelBuilder::add(Value value) {
  for (const Indirection& term : value.address.indirections) value.inputs.push_back(term.value);
  const auto [at, is_new] = numbers_.try_emplace(value, kernel_.values.size());
  if (is_new) kernel_.values.push_back(std::move(value));
  return at->second;
}

int KernelBuilder::load(int node, const GraphNode& array, const Dims* strides,
                        const Address& position) {
  ensure(strides == nullptr || strides->size() == array.shape.size(),
         "an array to be stored before it is read");
  Value value{.code = Opcode::Load, .dtype = array.dtype, .node = node};
  value.alignment = array.alignment;
  value.array_bytes = array.bytes();
  value.address = unguarded(
      strides != nullptr ? through(position, array.shape, {0, *strides}) : position, &value.inputs);
  sort_unique(value.inputs);
  if (!value.inputs.empty()) {
    const Extent extent =
        strides != nullptr ? extent_of(array.shape, {0, *strides}) : Extent{0, array.size()};
    std::tie(value.first, value.extent) = std::pair(extent.first, extent.count);
  }
  return add(std::move(value));
}

int KernelBuilder::number(DType dtype, const Address& address) {
  return add({.code = Opcode::Position, .dtype = dtype, .address = unguarded(address)});
}

int KernelBuilder::within(const Address& address, int64_t extent) {
  return add({.code = Opcode::Within,
              .dtype = DType::Bool,
              .address = unguarded(address),
              .extent = extent});
}

Address KernelBuilder::indirect(int value, int64_t step) const {
  return {0, Dims(kernel_.axes.size(), 0), {{value, kernel_.values[value].extent, step}}};
}

Address KernelBuilder::through(const Address& position, const Shape& shape, const Layout& layout) {
  Composed composed = compose(position, kernel_.axes, shape, layout);
  if (composed.address) return std::move(*composed.address);
  // A guarded coordinate may stand for several axes, which a split would part.
  if (!composed.remedy && !position.indirections.empty())
    composed = compose(unguarded(position), kernel_.axes, shape, layout);
  if (!split_ && kernel_.axes.size() < kMaxAxes) split_ = composed.remedy;

  std::vector<StridedDim> dims = coalesce(shape, layout.strides);
  Address address{layout.offset, Dims(kernel_.axes.size(), 0)}, rest = position;
  // Where the last axis never carries into another coordinate, it stays affine, and so do vectors.
  const int64_t last = kernel_.axes.back().size, run = runs_of(position, last, dims.back().size);
  if (run == last) {
    rest.steps.back() = 0;
    rest = divided(std::move(rest), run).value();
    address.steps.back() = dims.back().stride;
    dims.back() = {dims.back().size / run, dims.back().stride * run};
  } else if (!split_ && run % kLeastRun == 0 && kernel_.axes.size() < kMaxAxes &&
             kernel_.residence == Residence::Any) {
    split_ = {kernel_.axes.size() - 1, run};
  }
  for (size_t d = dims.size(); d-- > 1;) {
    Division digits = divide(rest, dims[d].size);
    add_multiple(address, digits.remainder, dims[d].stride);
    rest = std::move(digits.quotient);
  }
  add_multiple(address, rest, dims.front().stride);
  std::erase_if(address.indirections, [](const Indirection& term) { return term.step == 0; });
  return address;
}

KernelBuilder::Division KernelBuilder::divide(const Address& address, int64_t divisor) {
  Address high{0, Dims(address.steps.size(), 0)}, low{address.offset, address.steps};
  for (size_t a = 0; a < low.steps.size(); ++a) {
    if (low.steps[a] % divisor == 0) high.steps[a] = std::exchange(low.steps[a], 0) / divisor;
  }
  for (const auto [value, extent, step] : address.indirections) {
    step % divisor == 0 ? high.indirections.push_back({value, extent, step / divisor})
                        : low.indirections.push_back({value, extent, step});
  }
  const auto [lowest, highest] = bounds_of(low, kernel_.axes);
  high.offset = (lowest - (lowest % divisor + divisor) % divisor) / divisor;
  low.offset -= high.offset * divisor;
  const int64_t quotients = (highest - high.offset * divisor) / divisor + 1;
  if (quotients == 1) return {std::move(high), std::move(low)};
  const int whole = add({.code = Opcode::Position, .dtype = kIndex, .address = low});
  const int quotient = add({.code = Opcode::Quotient,
                            .dtype = kIndex,
                            .inputs = {whole},
                            .divisor = divisor,
                            .extent = quotients});
  add_multiple(high, indirect(quotient), 1);
  return {std::move(high), indirect(add({.code = Opcode::Remainder,
                                         .dtype = kIndex,
                                         .inputs = {whole, quotient},
                                         .extent = divisor}))};
}

// Asks for an axis whose steps are whole periods, so that the rest can be unrolled.
void KernelBuilder::want_period(const Address& coordinate, int64_t period) {
  if (split_ || kernel_.axes.size() >= kMaxAxes || kernel_.residence != Residence::Any) return;
  for (size_t a = 0; a < kernel_.axes.size() && !split_; ++a) {
    const int64_t step = std::abs(coordinate.steps[a]), size = kernel_.axes[a].size;
    const int64_t inner = period / std::gcd(period, step);
    if (inner > 1 && inner < size && size % inner == 0) split_ = {a, inner};
  }
}

std::optional<Address> KernelBuilder::step_of(Address coordinate, const Range& range, int64_t size,
                                              std::vector<int>& conditions) {
  coordinate.offset -= range.start;
  const int64_t span = (range.count - 1) * range.step + 1;
  const auto [lowest, highest] = bounds_of(coordinate, kernel_.axes);
  if (highest < 0 || lowest >= span) return std::nullopt;

  std::optional<Address> steps = divided(coordinate, range.step);
  if (!steps) {
    want_period(coordinate, range.step);
    conditions.push_back(within(coordinate, span));
    const int inside = add({.code = Opcode::Clamp,
                            .dtype = kIndex,
                            .inputs = {number(kIndex, coordinate)},
                            .extent = span});
    Division digits = divide(indirect(inside), range.step);
    conditions.push_back(within(digits.remainder, 1));
    return std::move(digits.quotient);
  }
  if (coordinate.offset % range.step != 0) return std::nullopt;
  coordinate = std::move(*steps);
  if (lowest >= 0 && highest < span) return coordinate;

  const int64_t period = std::gcd(std::gcd(range.start, span), size);
  if (range.step == 1 && size / period <= kMaxJoinedAxis) want_period(coordinate, period);
  conditions.push_back(within(coordinate, range.count));
  const int guarded = add({.code = Opcode::Clamp,
                           .dtype = kIndex,
                           .inputs = {number(kIndex, coordinate)},
                           .extent = range.count,
                           .field = 1});  // unlike its twin from clamped()
  guards_.try_emplace(guarded, Guard{unguarded(coordinate), conditions.back()});
  return indirect(guarded);
}

std::optional<KernelBuilder::Overlap> KernelBuilder::overlap(const Address& position,
                                                             const Shape& shape, const Box& slice) {
  const std::vector<Cut> cuts = cuts_of(shape, slice, position, kernel_.axes);
  Shape sizes;
  for (const Cut& cut : cuts) sizes.push_back(cut.size);
  Overlap found{{0, Dims(kernel_.axes.size(), 0)}, {}};
  int64_t stride = 1;
  for (size_t d = cuts.size(); d-- > 0;) {
    Layout along{0, Dims(cuts.size(), 0)};
    along.strides[d] = 1;
    const std::optional<Address> step =
        step_of(through(position, sizes, along), cuts[d].range, sizes[d], found.conditions);
    if (!step) return std::nullopt;
    if (cuts[d].range.count > 1) add_multiple(found.position, *step, stride);
    stride *= cuts[d].range.count;
  }
  return found;
}

Address KernelBuilder::in_source(const Address& position, const Shape& shape,
                                 const Extension& extension) {
  Layout along{extension.shift, Dims(shape.size(), 0)};
  along.strides[extension.axis] = 1;
  const Address index =
      border_index(through(position, shape, along), extension.border, extension.size);
  Address address = through(position, shape, extension.others);
  add_multiple(address, index, extension.stride);
  std::erase_if(address.indirections, [](const Indirection& term) { return term.step == 0; });
  std::ranges::sort(address.indirections);
  return address;
}

// One form for coordinates that wrap to the same place. So a roll of a roll is one roll.
Address KernelBuilder::congruent(const Address& coordinate, int64_t size) const {
  Address plain{coordinate.offset, coordinate.steps};
  for (const Indirection& term : coordinate.indirections) {
    const Value& index = kernel_.values[term.value];
    const bool wraps = index.code == Opcode::BorderIndex && index.border == Border::Wrap &&
                       std::abs(term.step) * index.extent == size;
    add_multiple(plain, wraps ? index.address : indirect(term.value), term.step);
  }
  const auto [lowest, highest] = bounds_of(plain, kernel_.axes);
  if (highest - lowest > size) return coordinate;
  plain.offset += (lowest % size + size) % size - lowest;
  return plain;
}

Address KernelBuilder::border_index(Address coordinate, Border border, int64_t size) {
  if (border == Border::Wrap) coordinate = congruent(coordinate, size);
  const auto [lowest, highest] = bounds_of(coordinate, kernel_.axes);
  if (const std::optional<Linear> linear = linear_part(border, size, lowest, highest)) {
    Address index{linear->intercept, Dims(kernel_.axes.size(), 0)};
    add_multiple(index, coordinate, linear->slope);
    return index;
  }
  // Where whole groups of elements wrap together, their addresses keep their alignment.
  int64_t group = border == Border::Wrap ? size : 1;
  for (const int64_t step : coordinate.steps) group = std::gcd(group, step);
  for (const Indirection& term : coordinate.indirections) group = std::gcd(group, term.step);
  const int64_t within_group = (coordinate.offset % group + group) % group;
  coordinate.offset -= within_group;
  Address index = indirect(add({.code = Opcode::BorderIndex,
                                .dtype = kIndex,
                                .address = clamped(divided(std::move(coordinate), group).value()),
                                .extent = size / group,
                                .border = border}),
                           group);
  index.offset = within_group;
  return index;
}

Address KernelBuilder::unguarded(const Address& address, std::vector<int>* conditions) const {
  Address result{address.offset, address.steps};
  for (const Indirection& term : address.indirections) {
    const auto guard = guards_.find(term.value);
    add_multiple(result, guard == guards_.end() ? indirect(term.value) : guard->second.affine,
                 term.step);
    if (guard != guards_.end() && conditions != nullptr)
      conditions->push_back(guard->second.condition);
  }
  return result;
}

Address KernelBuilder::clamped(Address position) {
  for (Indirection& term : position.indirections) {
    if (!guards_.contains(term.value)) continue;
    Value twin = kernel_.values[term.value];
    twin.field = 0;
    term.value = add(std::move(twin));
  }
  return position;
}

Kernel KernelBuilder::finish(int result) && {
  std::vector<Value>& values = kernel_.values;
  std::vector<bool> needed(values.size());
  if (result >= 0) needed[result] = true;
  for (const Store& store : kernel_.stores) {
    needed[store.value] = true;
    if (store.index >= 0) needed[store.index] = true;
  }
  for (size_t v = values.size(); v-- > 0;) {
    for (const int input : values[v].inputs) needed[input] = needed[input] || needed[v];
  }

  std::vector<int> numbers(values.size());
  const auto renumber = [&](Address& address) {
    for (Indirection& term : address.indirections) term.value = numbers[term.value];
  };
  std::vector<Value> kept;
  for (size_t v = 0; v < values.size(); ++v) {
    if (!needed[v]) continue;
    numbers[v] = static_cast<int>(kept.size());
    Value& value = kept.emplace_back(std::move(values[v]));
    for (int& input : value.inputs) input = numbers[input];
    renumber(value.address);
  }
  values = std::move(kept);
  for (Store& store : kernel_.stores) {
    store.value = numbers[store.value];
    if (store.index >= 0) store.index = numbers[store.index];
    renumber(store.address);
  }
  return std::move(kernel_);
}

}  // namespace vj
