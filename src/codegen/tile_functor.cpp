#include <algorithm>

#include "codegen/expressions.h"
#include "codegen/functors.h"

namespace vj {
namespace {

class TileWriter {
 public:
  TileWriter(const Kernel& kernel, const Schedule& schedule, ArgumentList& arguments)
      : kernel_(kernel),
        schedule_(schedule),
        timings_(time_values(kernel)),
        text_(kernel, subscripts(), arguments, &schedule),
        windows_(map_to_vector(schedule.windows,
                               [&](const Window& w) { return window_source(w, arguments); })) {}

  std::string methods() && {
    std::string prefetch;
    if (prefetches()) {
      write_prefetch();
      prefetch = tile_method("prefetch", std::exchange(lines_.text, {}));
    }
    write_run();
    return prefetch + tile_method("run", lines_.text);
  }

 private:
  bool prefetches() const {
    return std::ranges::any_of(schedule_.values, &ValueSchedule::prefetched);
  }

  // The arguments of t.load_window that follow the window.
  std::string window_source(const Window& window, ArgumentList& arguments) const {
    const Value& load = value(window.members.front());
    const auto pointer = [&](int64_t offset) {
      return arguments.add(strf("const {}*", text_.type(window.members.front())), "in",
                           {{Argument::Source::Buffer, load.node, offset * window.bytes}});
    };
    const std::string index = text_.vector_index(load.address);
    std::string wanted =
        join(map_to_vector(window.conditions,
                           [&](int condition) {
                             return text_.holds_in_vector(condition, schedule_.vector_width);
                           }),
             " && ");
    if (!window.is_bounded)
      return strf("{}, Index{{{}}}{}", pointer(window.offset), index,
                  wanted.empty() ? "" : ", " + wanted);
    const Value& bounded =
        value(*std::ranges::find_if(window.members, [&](int v) { return value(v).extent > 0; }));
    const int64_t origin = bounded.first & -int64_t{window.unit};
    const auto number = [&](const std::string& name, int64_t n) {
      return arguments.add("Index", name, {Argument::literal(n)});
    };
    const std::string array = pointer(origin), start = number("start", window.offset - origin);
    return strf("{}, {} + {}, {}, {}", array, start, index, wanted.empty() ? "true" : wanted,
                number("extent", bounded.first + bounded.extent - origin));
  }

  int holder_of(int window) const {
    const int other = schedule_.windows[window].loaded_into;
    return other >= 0 ? other : window;
  }

  std::string window_type(const Window& window) const {
    const std::string type = text_.type(window.members.front());
    if (window.units != 0)
      return strf("Window<{}, /*unit=*/{}, /*units=*/{:#b}>", type, window.unit, window.units);
    if (!window.is_bounded) return strf("Tile::Loaded<{}>", type);
    return strf("Tile::Guarded<{}, /*step=*/{}, /*span=*/{}>", type, window.step,
                value(window.members.back()).address.offset - window.offset + 1);
  }

  // As in "3 * e + 1".
  static std::string place_in(const Window& window, const Address& address) {
    const int64_t offset = address.offset - window.offset;
    if (window.step == 0) return std::to_string(offset);
    return (window.step == 1 ? "e" : strf("{} * e", window.step)) +
           (offset == 0 ? "" : strf(" + {}", offset));
  }

  void write_prefetch() {
    write_row_coordinates();
    open_vectors();
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (schedule_.values[v].prefetched)
        lines_.add(strf("t.prefetch({});", text_.loaded_vector(v)));
    }
    lines_.close();
  }

  void write_run() {
    for (const std::string& checker : text_.checkers()) lines_.add(checker);
    std::vector<std::string> totals;
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (value(v).code != Opcode::CrossRowReduce) continue;
      totals.push_back(strf("v{}", v));
      lines_.add(strf("Tile::CrossRowTotal<{}, {}> v{};", value(v).op->formula, text_.type(v), v));
    }
    if (totals.empty()) {
      write_row();
    } else {
      lines_.open("t.grid_stride", "");
      if (prefetches()) lines_.add("t.in_next_row([&] { prefetch(a, t); });");
      write_row();
      lines_.close();
      lines_.add(strf("if (!t.finish_across_rows({})) return;", join(totals, ", ")));
      store_cross_row_totals();
    }
  }

  std::vector<std::string> subscripts() const {
    std::vector<std::string> all;
    all.reserve(timings_.size());
    for (size_t v = 0; v < timings_.size(); ++v) {
      const ValueSchedule& own = schedule_.values[v];
      all.emplace_back(!timings_[v].per_element ? "[e]"
                       : own.held               ? "[k][e]"
                       : own.outlives_loop      ? "[e]"
                                                : "");
    }
    return all;
  }

  void write_row_coordinates() {
    const std::vector<std::string> coordinates = text_.coordinates(false, "row");
    if (!coordinates.empty()) lines_.add("Index row = t.first_row;");
    for (const std::string& statement : coordinates) lines_.add(statement);
  }

  void write_row() {
    write_row_coordinates();
    declare_held();
    for (int w = 0; w < std::ssize(windows_); ++w) {
      if (holder_of(w) == w)
        lines_.add(strf("{} window{}[Tile::kVectors];", window_type(schedule_.windows[w]), w));
    }
    for (int pass = 0; pass <= std::ssize(schedule_.passes); ++pass) {
      write_per_row(pass);
      if (pass < std::ssize(schedule_.passes)) write_pass(pass);
    }
  }

  void store_cross_row_totals() {
    open_vectors();
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) {
      const Store& store = kernel_.stores[s];
      if (kernel_.is_cross_row(store))
        lines_.add(strf("t.store(v{}[k].part, {});", store.value, stored_vector(s)));
    }
    lines_.close();
  }

  Access access(int v) const { return schedule_.values[v].access; }

  const Window* interleaving(int s) const {
    const auto found = std::ranges::find_if(schedule_.interleaved, [&](const Window& window) {
      return std::ranges::count(window.members, s) > 0;
    });
    return found == schedule_.interleaved.end() ? nullptr : &*found;
  }

  std::string stored_vector(int s) const {
    return text_.stored_vector(s, schedule_.stores[s] == Access::Strided);
  }

  void open_vectors(const std::string& call = "t.each_vector") {
    lines_.open(call, schedule_.layout == Template::Transpose ? "int k, auto position"
                                                              : "int k, Index position");
    for (const std::string& statement : text_.coordinates(true, "position")) lines_.add(statement);
  }

  const Value& value(int v) const { return kernel_.values[v]; }

  std::string total_type(int v) const {
    return strf("Tile::Total<{}, {}>", value(v).op->formula, text_.type(v));
  }

  std::string definition(int v) const {
    if (const int window = value(v).window; window >= 0)
      return strf("window{}[k][{}]", holder_of(window),
                  place_in(schedule_.windows[window], value(v).address));
    if (schedule_.values[v].by_address) return text_.reference(value(v).inputs[0]);
    if (schedule_.values[v].reciprocal) {
      const int divisor = value(v).inputs[1];
      const std::string reciprocal =
          timings_[divisor].per_element ? "refined_reciprocal({1})" : strf("over{}[e]", divisor);
      return text_.applied(
          v, strf("quotients{}.estimate({{0}}, {{1}}, {})", quotient_groups_, reciprocal));
    }
    if (access(v) != Access::Gathered) return text_.definition(v);
    const std::string wanted = text_.all_hold(value(v));
    return strf("t.gather(gathered{}, e, {}{})", v, text_.loaded_vector(v),
                wanted.empty() ? "" : ", " + wanted);
  }

  void assign(const std::string& target, int v) {
    lines_.add(strf("{} = {};{}", target, definition(v), text_.remark(v)));
  }

  void declare_held() {
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (!schedule_.values[v].held) continue;
      const std::string_view holder = access(v) == Access::Shifted     ? "Tile::Shifted"
                                      : access(v) == Access::Broadcast ? "Single"
                                      : access(v) == Access::Vector || access(v) == Access::InPlace
                                          ? "Tile::Loaded"
                                          : "Tile::Vector";
      lines_.add(strf("{}<{}> v{}[Tile::kVectors];", holder, text_.type(v), v));
    }
  }

  // What is computed once for each row, when that many passes have finished.
  void write_per_row(int pass) {
    std::vector<int> values;
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (timings_[v].per_element || timings_[v].pass != pass) continue;
      if (value(v).code != Opcode::Reduce && value(v).code != Opcode::Constant) values.push_back(v);
    }
    std::vector<std::string> stores;
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) {
      const Store& store = kernel_.stores[s];
      if (store.per_element || kernel_.is_cross_row(store) || timings_[store.value].pass != pass)
        continue;
      stores.push_back(
          strf("if (t.leads()) {} = {};", text_.stored_element(s), text_.reference(store.value)));
    }
    std::vector<int> divisors;
    for (size_t v = 0; v < kernel_.values.size(); ++v) {
      const int divisor = schedule_.values[v].reciprocal ? kernel_.values[v].inputs[1] : -1;
      if (divisor >= 0 && !timings_[divisor].per_element && timings_[divisor].pass == pass)
        divisors.push_back(divisor);
    }
    sort_unique(divisors);
    if (values.empty() && stores.empty() && divisors.empty()) return;
    for (const int v : divisors) lines_.add(strf("Tile::PerRow<f32> over{};", v));
    for (const int v : values) lines_.add(strf("Tile::PerRow<{}> v{};", text_.type(v), v));
    lines_.open("t.each_row", "int e");
    for (const int v : values) {
      if (value(v).code != Opcode::Check || pass == 0) {
        assign(text_.reference(v), v);
      } else {  // a thread past the last row has totals of no elements, which must raise no fault
        lines_.add(strf("{} = t.leads() ? {} : {};{}", text_.reference(v), text_.definition(v),
                        text_.reference(value(v).inputs[0]), text_.remark(v)));
      }
    }
    for (const int v : divisors)
      lines_.add(strf("over{}[e] = kept_reciprocal({});", v, text_.typed(v).as(DType::Float32)));
    for (const std::string& store : stores) lines_.add(store);
    lines_.close();
  }

  void write_pass(int pass) {
    std::vector<std::string> totals;
    std::vector<std::string> carries;
    for (const Stage& stage : schedule_.passes[pass]) {
      for (const int v : stage.accumulators) {
        if (value(v).code == Opcode::CrossRowReduce) continue;
        auto& names = value(v).code == Opcode::Scan ? carries : totals;
        names.push_back(value(v).code == Opcode::Scan ? carry(v, pass) : strf("v{}", v));
        lines_.add(strf("{} {};", total_type(v), names.back()));
      }
    }
    lines_.open("t.each_chunk", "",
                schedule_.product && prefetches() ? "[&] { prefetch(a, t); }, " : "");
    for (const Stage& stage : schedule_.passes[pass]) {
      write_loads(stage);
      write_elements(stage);
      for (const int v : stage.accumulators) {
        if (value(v).code != Opcode::Scan) continue;
        const bool against = value(v).reverse != (schedule_.order == Order::Backward);
        lines_.add(strf("t.scan</*exclusive=*/{}{}>({}, v{});", value(v).exclusive,
                        against ? ", /*against=*/true" : "", carry(v, pass), v));
      }
    }
    lines_.close();
    if (!totals.empty()) lines_.add(strf("if (!t.finish({})) return;", join(totals, ", ")));
  }

  static std::string carry(int v, int pass) { return strf("carry{}_{}", v, pass); }

  void write_load(int v) {
    const std::string from = text_.loaded_vector(v, access(v) == Access::Strided);
    lines_.add(access(v) == Access::Broadcast
                   ? strf("v{}[k][0] = {};", v, text_.loaded_element(v, false))
                   : strf("t.load(v{}[k], {});", v, from));
  }

  void write_window_load(int w) {
    const std::vector<int>& alternatives = schedule_.windows[w].alternatives;
    if (alternatives.empty())
      return lines_.add(strf("t.load_window(window{}[k], {});", w, windows_[w]));
    lines_.add(strf("WindowSource<{}> source{}({});",
                    text_.type(schedule_.windows[w].members.front()), w, windows_[w]));
    for (const int other : alternatives)
      lines_.add(strf("source{}.prefer({});", w, windows_[other]));
    lines_.add(
        strf("t.load_window(window{0}[k], source{0}.first, Index{{0}}, source{0}.is_wanted);", w));
  }

  // All of a thread's loads are issued before any is waited for.
  void write_loads(const Stage& stage) {
    std::vector<int> transposed, others, windows;
    for (const int v : stage.values) {
      if (value(v).window >= 0) windows.push_back(holder_of(value(v).window));
      if (value(v).is_direct_load() && !schedule_.values[v].late)
        (access(v) == Access::Transposed ? transposed : others).push_back(v);
    }
    for (const int v : transposed)
      lines_.add(strf("Tile::Down<{}> down{}[Tile::kDownVectors];", text_.type(v), v));
    if (!transposed.empty()) {
      open_vectors("t.each_vector_down");
      for (const int v : transposed)
        lines_.add(strf("t.load(down{}[k], {});", v, text_.loaded_vector(v)));
      lines_.close();
    }
    sort_unique(windows);
    if (!others.empty() || !windows.empty()) {
      open_vectors();
      for (const int v : others) write_load(v);
      for (const int w : windows) write_window_load(w);
      lines_.close();
    }
    for (const int v : transposed) lines_.add(strf("t.transpose(down{0}, v{0});", v));
  }

  using Results = std::vector<std::pair<std::string, int>>;  // an element, and the value for it

  // Computes a stage's values from `first` up to `end`, and takes the results that are then known.
  void write_element_loop(const Stage& stage, size_t first, size_t end, Results& results) {
    const auto values = std::span(stage.values).subspan(first, end - first);
    std::vector<int> estimated;
    std::ranges::copy_if(values, std::back_inserter(estimated),
                         [&](int v) { return schedule_.values[v].reciprocal; });
    if (!estimated.empty()) lines_.add(strf("Quotients quotients{};", ++quotient_groups_));
    lines_.open("t.each_element", "int e");
    for (const int v : values) {
      if (value(v).is_direct_load()) continue;
      const bool is_declared = schedule_.values[v].held || schedule_.values[v].outlives_loop;
      assign(is_declared ? text_.reference(v) : strf("const {} v{}", text_.type(v), v), v);
    }
    std::vector<int> divisors = map_to_vector(estimated, [&](int v) { return value(v).inputs[1]; });
    sort_unique(divisors);
    for (const int v : divisors) {
      if (timings_[v].per_element)
        lines_.add(strf("quotients{}.check_divisor({});", quotient_groups_,
                        text_.typed(v).as(DType::Float32)));
    }
    std::erase_if(results, [&](const auto& result) {
      const auto& [element, v] = result;
      const bool is_known = std::ranges::count(std::span(stage.values).subspan(end), v) +
                                std::ranges::count(estimated, v) ==
                            0;
      if (is_known) lines_.add(strf("{} = {};", element, text_.reference(v)));
      return is_known;
    });
    lines_.close();
    if (estimated.empty()) return;
    lines_.open(strf("if (!quotients{}.are_exact()) t.each_element", quotient_groups_), "int e");
    for (const int v : estimated)
      lines_.add(strf("{} = {};", text_.reference(v), text_.applied(v, "divide_slowly({0}, {1})")));
    lines_.close();
  }

  void write_elements(const Stage& stage) {
    Results results;
    std::vector<std::string> afterwards, stores;
    const bool defers = stage.defers_stores;
    const auto declare_stored = [&](int s, std::string_view suffix) {
      const std::string_view type = info(kernel_.stores[s].dtype).kernel_type;
      const Window* window = interleaving(s);
      if (window == nullptr) lines_.add(strf("Tile::Vector<{}> out{}{};", type, s, suffix));
      if (window != nullptr && window->members.front() == s)
        lines_.add(strf("Tile::Interleaved<{}, {}> out{}{};", type, window->step, s, suffix));
    };
    if (defers) {
      for (const int s : stage.stores) declare_stored(s, "[Tile::kVectors]");
    }
    open_vectors();
    for (const int v : stage.values) {
      if (schedule_.values[v].late) write_load(v);
      if (access(v) == Access::Gathered)
        lines_.add(strf("Tile::Loaded<{}> gathered{};", text_.type(v), v));
      if (access(v) == Access::Shifted) lines_.add(strf("t.align(v{}[k]);", v));
    }
    const auto declare_vector = [&](const std::string& name, std::string_view type, int v) {
      lines_.add(strf("Tile::Vector<{}> {};", type, name));
      results.emplace_back(name + "[e]", v);
    };
    for (const int v : stage.accumulators) {
      if (value(v).code == Opcode::Scan) {
        results.emplace_back(strf("v{}[k][e]", v), value(v).inputs[0]);
      } else if (access(value(v).inputs[0]) == Access::InPlace) {
        afterwards.push_back(strf("t.accumulate(v{}, v{}[k]);", v, value(v).inputs[0]));
      } else {
        declare_vector(strf("terms{}", v), text_.type(v), value(v).inputs[0]);
        afterwards.push_back(value(v).code == Opcode::CrossRowReduce
                                 ? strf("t.accumulate_across_rows(v{0}[k], terms{0});", v)
                                 : strf("t.accumulate(v{0}, terms{0});", v));
      }
    }
    for (const int s : stage.stores) {
      const Store& store = kernel_.stores[s];
      const Window* window = interleaving(s);
      const int first = window != nullptr ? window->members.front() : s;
      const std::string vector = strf("out{}{}", first, defers ? "[k]" : "");
      if (!defers) declare_stored(s, "");
      results.emplace_back(
          strf("{}[{}]", vector, window != nullptr ? place_in(*window, store.address) : "e"),
          store.value);
      if (s != first) continue;
      if (schedule_.stores[s] == Access::Operand) {
        stores.push_back(
            strf("t.yield({}{});", vector,
                 schedule_.has_rows() ? ", " + text_.vector_index(store.address) : ""));
      } else if (window != nullptr) {
        stores.push_back(strf("t.store_interleaved</*step=*/{}, /*unit=*/{}>({}, {}, Index{{{}}});",
                              window->step, window->unit, vector, text_.output(s),
                              text_.vector_index(store.address)));
      } else if (store.monoid != nullptr) {
        const bool is_whole = schedule_.stores[s] == Access::Vector;
        lines_.add(is_whole ? "Index last;" : "Tile::Vector<Index> indices;");
        results.emplace_back(is_whole ? "last" : "indices[e]", store.index);
        stores.push_back(strf("scatter<{}>(t, {}, {}, {});", store.monoid->formula, vector,
                              is_whole ? "last" : "indices", text_.output(s)));
      } else {
        stores.push_back(strf("t.store({}, {});", vector, stored_vector(s)));
      }
    }

    for (const int v : stage.values) {
      if (schedule_.values[v].outlives_loop && !schedule_.values[v].held)
        lines_.add(strf("Tile::Vector<{}> v{};", text_.type(v), v));
    }
    size_t done = 0;
    for (const size_t end : stage.breaks)
      write_element_loop(stage, std::exchange(done, end), end, results);
    if (!results.empty()) write_element_loop(stage, done, stage.values.size(), results);
    for (const std::string& statement : afterwards) lines_.add(statement);
    if (defers && !stores.empty()) {
      lines_.close();
      open_vectors();
    }
    for (const std::string& statement : stores) lines_.add(statement);
    lines_.close();
  }

  const Kernel& kernel_;
  const Schedule& schedule_;
  std::vector<Timing> timings_;
  Expressions text_;
  std::vector<std::string> windows_;  // where each is loaded from
  FunctorText lines_;
  int quotient_groups_ = 0;
};

}  // namespace

std::string tile_methods(const Kernel& kernel, const Schedule& schedule, ArgumentList& arguments) {
  return TileWriter(kernel, schedule, arguments).methods();
}

}  // namespace vj
