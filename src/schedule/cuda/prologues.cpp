#include "schedule/cuda/prologues.h"

#include "schedule/cuda/candidates.h"
#include "schedule/cuda/registers.h"

namespace vj {
namespace {

constexpr size_t kMaxValues = 160;  // a thread runs them for several vectors
constexpr double kRequestInstructions = 8;
constexpr int kMaxHoistedVectors = 8, kMaxHoistedRegisters = 120;

// Whether neighbouring elements lie in one word, or in different parts of a concatenation.
bool may_gain_by_unrolling(const Kernel& kernel) {
  return kernel.axes.back().size <= kLeastPiece ||
         kernel.count(Opcode::Select) + kernel.count(Opcode::Quotient) > 0;
}

// Only its loads bound it, since nothing is stored. A line has so many points.
int widest_vector(Kernel kernel, Schedule schedule, int64_t points) {
  const auto most = static_cast<int>(kMaxPiece / kernel.stores.size());
  kernel.stores.clear();
  schedule.interleaved.clear();
  int width = widths_of(kernel, schedule, true).aligned;
  const VectorAccesses loads = vector_accesses(kernel);
  const auto is_bytes = [](const VectorAccess& load) { return load.bytes == 1 || !load.streams(); };
  if (width == kMaxWidth && schedule.windows.empty() && std::ranges::all_of(loads, is_bytes) &&
      std::ranges::none_of(kernel.values, &Value::is_gather))
    width = aligned_width(kernel.axes, kernel.axes.size() - 1, loads, kVectorBytes);
  const int64_t multiples = width | most | points;
  return static_cast<int>(multiples & -multiples);
}

void add_widths(std::vector<Prologue>& found, Prologue given, int64_t length,
                const Target& target) {
  Kernel& kernel = given.kernel;
  given.schedule.values.resize(kernel.values.size());
  given.schedule.stores.resize(kernel.stores.size(), Access::Scalar);
  apply(Form{Template::Pointwise}, given.schedule, kernel);
  const int unrolled = given.unrolled();
  if (unrolled > 1 && given.schedule.interleaved.empty()) return;
  // The main loop counts elements, not points.
  given.schedule.wide_index |= point_count(kernel.axes) * unrolled > INT32_MAX;
  int width = widest_vector(kernel, given.schedule, length / unrolled);
  do {
    Prologue& prologue = found.emplace_back(given);
    Schedule& s = prologue.schedule;
    s.vector_width = width;
    choose_accesses(s, kernel);
    s.tail = Tail::Repeated, s.staged_bytes = 0;
    complete_schedule(s, kernel, target);
    for (ValueSchedule& value : s.values) value.prefetched = false;
    const Tally tally = tally_of(kernel, s, true);
    prologue.bytes = tally.memory / unrolled - size_of(kernel.stores.front().dtype);
    prologue.instructions = (tally.instructions + kRequestInstructions * tally.requests) / unrolled;
    prologue.registers = (tally.loaded + 1) / prologue.elements();
    prologue.trips = tally.trips;
    std::ranges::fill(s.stores, Access::Operand);
  } while ((width /= 2) > 0 && width * unrolled >= kLeastPiece);
}

bool only_reduces_rows(const Kernel& kernel) {
  const auto is_unsuited = [](const Value& value) {
    return value.code == Opcode::Scan || value.code == Opcode::CrossRowReduce ||
           value.code == Opcode::ScatterIndex || value.state_bytes() > 0;
  };
  return kernel.residence == Residence::Any && kernel.axes.back().in_row &&
         kernel.count(Opcode::Reduce) > 0 && kernel.values.size() <= kMaxValues &&
         std::ranges::none_of(kernel.values, is_unsuited) &&
         std::ranges::all_of(kernel.stores, [&](const Store& s) { return kernel.is_sole(s); });
}

}  // namespace

std::vector<Prologue> prologues_for(const Graph& graph, const Memory& memory, int node,
                                    bool is_left, double saved_time, const Target& target) {
  std::vector<Prologue> found;
  for (const bool transposes : {false, true}) {
    const int64_t length = graph[node].shape[transposes ? 1 : 2];
    for (int unrolled = 1; unrolled <= kLeastPiece && length % unrolled == 0; unrolled *= 2) {
      Kernel kernel = lower_matrices(graph, memory, node, transposes, unrolled);
      if (kernel.values.size() > kMaxValues) break;
      const bool is_last = unrolled == 1 && !may_gain_by_unrolling(kernel);
      add_widths(found, {std::move(kernel), {}, is_left != transposes, saved_time}, length, target);
      if (is_last) break;
    }
  }
  std::ranges::stable_sort(found, {}, &Prologue::instructions);
  return found;
}

std::optional<Prologue> hoisted_prologue(Kernel kernel, int array, int node, bool is_kept,
                                         double saved_time, const Target& target) {
  const auto stored = std::ranges::find(kernel.stores, array, &Store::node);
  const int64_t rows = row_count(kernel.axes);
  if (!only_reduces_rows(kernel) || rows > kSkinnyThreads || !stored->per_element ||
      stored->address.steps.back() != 1)
    return std::nullopt;
  Schedule s{.layout = Template::Row};
  s.values.resize(kernel.values.size());
  s.stores.resize(kernel.stores.size(), Access::Scalar);
  apply(Form{.layout = Template::Row, .holds_rows = true}, s, kernel);
  s.vector_width = widths_of(kernel, s, true).aligned;
  choose_accesses(s, kernel);

  Store operand = *stored;
  operand.node = node;
  if (!is_kept) kernel.stores.erase(stored);
  kernel.stores.insert(kernel.stores.begin(), operand);
  s.stores.resize(kernel.stores.size(), Access::Scalar);

  const int64_t vectors = row_length(kernel.axes) / s.vector_width;
  const auto group =
      static_cast<int>(std::min(kSkinnyThreads / ceil_pow2(rows), ceil_pow2(vectors)));
  apply(Division{Strategy::Persistent, kSkinnyThreads, group,
                 static_cast<int>(ceil_div(vectors, group))},
        s, kernel);
  complete_schedule(s, kernel, target);
  const Tally tally = tally_of(kernel, s, true);
  if (s.vectors > kMaxHoistedVectors || registers_needed(kernel, s, tally) > kMaxHoistedRegisters)
    return std::nullopt;
  s.stores.front() = Access::Operand;
  return Prologue{.kernel = std::move(kernel),
                  .schedule = std::move(s),
                  .has_terms_along = true,
                  .saved_time = saved_time,
                  .bytes = tally.memory + tally.cache,
                  .instructions = tally.instructions + kRequestInstructions * tally.requests,
                  .registers = 0.5,
                  .trips = tally.trips};
}

std::shared_ptr<const Prologue> taking(Prologue prologue, int elements) {
  if (!prologue.is_hoisted()) prologue.schedule.vectors = elements / prologue.elements();
  return std::make_shared<const Prologue>(std::move(prologue));
}

}  // namespace vj
