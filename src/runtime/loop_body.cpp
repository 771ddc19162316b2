#include "runtime/loop_body.h"

namespace vj {
namespace {

void move_on(Step::Repeat& repeat, size_t launches, int cursors) {
  repeat.first += launches;
  for (Step::Cursor& cursor : repeat.cursors) cursor.number += cursors;
  for (Step::Repeat& inner : repeat.inner) move_on(inner, launches, cursors);
}

bool is_same_place(const Argument& a, const Argument& b) {
  return a.source != Argument::Source::Literal && std::tie(a.source, a.node, a.value, a.cursor) ==
                                                      std::tie(b.source, b.node, b.value, b.cursor);
}

}  // namespace

PlannedBody::PlannedBody(Graph graph, std::vector<int> origins, const Target& target,
                         PlanOptions options)
    : graph_(std::move(graph)),
      origins_(std::move(origins)),
      options_(options),
      plan_(make_plan(graph_, target, options)),
      bases_(bases_of(plan_, graph_.size())),
      layout_(arena_layout(plan_, graph_, {map_to_vector(graph_, &GraphNode::is_output), {}})),
      arrays_(graph_.size()) {}

const Step::Output* PlannedBody::output_of(int n) const {
  for (const Step& step : plan_.steps) {
    const auto found = std::ranges::find(step.outputs, n, &Step::Output::node);
    if (found != step.outputs.end()) return &*found;
  }
  return nullptr;
}

int PlannedBody::storage_of(int output) const {
  for (const Step& step : plan_.steps) {
    for (const auto& [view, alias] : step.aliases) {
      if (view == output && !is_row_major(graph_[view].shape, alias.layout.strides)) return -1;
    }
  }
  int n = bases_[output];
  while (layout_.places[n].takes_donor) n = output_of(n)->donation.donor;
  return graph_[n].size() == graph_[output].size() && layout_.places[n].result >= 0 ? n : -1;
}

bool PlannedBody::updates(int input, int output) const {
  return output_of(storage_of(output))->donation.donor == input && can_replace(input, output);
}

bool PlannedBody::can_replace(int input, int output) const {
  const int storage = storage_of(output);
  const Step::Output& written = *output_of(storage);
  const bool is_in_place =
      written.donation.donor == input || std::ranges::count(written.overwritable, input) > 0;
  bool is_written = false;
  for (const Step& step : plan_.steps) {
    bool reads = false;
    for_each_argument(step, [&](const Argument& argument) {
      reads |= argument.node >= 0 && bases_[argument.node] == input;
    });
    is_written |= step.makes(storage);
    if (reads && is_written && !(is_in_place && step.makes(storage))) return false;
  }
  return true;
}

Argument PlannedBody::add_cursor(Step& step, Step::Cursor cursor) {
  cursor.number = step.cursors++;
  repeat_.cursors.push_back(cursor);
  return {.source = Argument::Source::Cursor, .cursor = cursor.number};
}

Step::Repeat& PlannedBody::add_rounds(Step& step, int64_t rounds, bool is_conditional) {
  repeat_.first = step.launches.size(), repeat_.rounds = rounds;
  is_conditional_ = is_conditional;
  for (Step& inner : plan_.steps) add_step(step, inner);
  repeat_.count = step.launches.size() - repeat_.first;
  step.time += plan_.time * static_cast<double>(rounds);
  return step.repeats.emplace_back(std::move(repeat_));
}

void PlannedBody::add_step(Step& step, Step& inner) {
  for (const auto& [view, alias] : inner.aliases) {
    arrays_[view] = arrays_[alias.base];
    arrays_[view].place.value += alias.layout.offset * size_of(graph_[view].dtype);
  }
  size_t first = 0;
  for (const Step::Output& output : inner.outputs) {
    const auto [result, offset, takes_donor] = layout_.places[output.node];
    const int donor = output.donation.donor;
    BodyArray& array = arrays_[output.node];
    if (takes_donor) {
      array = arrays_[donor];
    } else if (result < 0) {
      array.place = {Argument::Source::Scratch, -1, offset};
    }
    if (donor >= 0 && is_same_place(array.place, arrays_[donor].place)) first = 1;
    for (const int n : output.sources) add_origins(array, BodyArray(arrays_[n]));
    for (const int n : output.checks) array.checks.push_back(origins_[n]);
  }
  for (const Step::Output& output : inner.outputs) {
    int n = output.node;
    while (layout_.places[n].takes_donor) n = output_of(n)->donation.donor;
    add_origins(arrays_[n], BodyArray(arrays_[output.node]));
  }
  for (const int n : inner.checks) step.checks.push_back(origins_[n]);
  if (inner.launches.size() == first) return;

  add_parts(step, inner, inner.launches.size() - first);
  for_each_argument(inner, [&](Argument& argument) { rebind(argument, step.cursors); });
  for (Step::Repeat& repeat : inner.repeats) {
    move_on(repeat, step.launches.size(), step.cursors);
    repeat_.inner.push_back(std::move(repeat));
  }
  step.cursors += inner.cursors;
  for (size_t i = first; i < inner.launches.size(); ++i) {
    step.launches.push_back(std::move(inner.launches[i]));
    if (options_.explains) step.descriptions.push_back(std::move(inner.descriptions[i]));
  }
}

void PlannedBody::rebind(Argument& argument, int first_cursor) const {
  using Source = Argument::Source;
  if (argument.source == Source::Cursor) argument.cursor += first_cursor;
  if (argument.node < 0) return;
  const Argument& place = arrays_[argument.node].place;
  if (argument.source == Source::Buffer ||
      (argument.source == Source::Constant && place.source == Source::Cursor)) {
    argument = {place.source, place.node, place.value + argument.value, place.cursor};
  } else {
    argument.node = origins_[argument.node];
  }
}

void PlannedBody::add_parts(Step& step, const Step& inner, size_t launches) const {
  step.bytes_read += repeat_.rounds * inner.bytes_read;
  step.bytes_written += repeat_.rounds * inner.bytes_written;
  if (!options_.explains) return;
  const auto outer = [&](const std::vector<int>& nodes) {
    std::vector<int> found = items_at(origins_, nodes);
    std::erase(found, -1);
    sort_unique(found);
    return found;
  };
  for (Step::Part part : parts_of(graph_, inner)) {
    if (inner.parts.empty()) part.launches = launches;
    part.rounds = part.rounds.value_or(1) * repeat_.rounds;
    part.is_conditional |= is_conditional_;
    part.nodes = outer(part.nodes), part.stored = outer(part.stored);
    step.parts.push_back(std::move(part));
  }
}

}  // namespace vj
