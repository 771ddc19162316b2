#include "codegen/emit_loop.h"

#include "codegen/emit.h"
#include "codegen/expressions.h"
#include "codegen/functors.h"
#include "codegen/instantiate.h"

namespace vj {
namespace {

// Against the interface in codegen_templates/cuda/thread_loop.h.
class ThreadLoopWriter {
 public:
  ThreadLoopWriter(const ThreadLoop& loop, ArgumentList& arguments)
      : loop_(loop),
        kernel_(loop.kernel),
        text_(kernel_, std::vector<std::string>(kernel_.values.size()), arguments) {
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      const Value& value = kernel_.values[v];
      if (value.is_direct_load()) (value.address.steps[0] == 0 ? held_ : fetched_).push_back(v);
    }
  }

  std::string types() const { return fields("State", held_) + fields("Slices", fetched_); }

  std::string methods() const {
    std::string text =
        method("State start(const Args& a, Index item)", loads(held_)) +
        method("Slices fetch(const Args& a, Index item, Index i0)", loads(fetched_)) +
        method("void step(const Args& a, Index item, Index i0, const Slices& x, State& s)",
               step()) +
        method("void finish(const Args& a, Index item, const State& s)", finish());
    if (loop_.goes_on < 0) return text;
    return text +
           method("bool goes_on(const State& s)", strf("    return s.v{};\n", loop_.goes_on)) +
           method("Index position(const State& s)",
                  loop_.position < 0 ? "    return 0;\n"
                                     : strf("    return s.v{};\n", loop_.position));
  }

 private:
  static std::string method(std::string_view signature, const std::string& body) {
    return strf("\n  static VJ_INLINE {} {{\n{}  }}\n", signature, body);
  }

  std::string fields(std::string_view name, const std::vector<int>& values) const {
    std::string text = strf("  struct {} {{\n", name);
    for (const int v : values) text += strf("    {} v{};\n", text_.type(v), v);
    return text + "  };\n";
  }

  FunctorText with_coordinates() const {
    FunctorText lines;
    lines.add("Index rest = item;");
    for (const std::string& line : text_.coordinates(false, "rest")) lines.add(line);
    return lines;
  }

  std::string loads(const std::vector<int>& values) const {
    FunctorText lines = with_coordinates();
    lines.add("return {");
    for (const int v : values) lines.add(strf("    {},", text_.definition(v)));
    lines.add("};");
    return lines.text;
  }

  // One thread stores what all have, unless it may stop before the others.
  std::string store(int s, const std::string& value) const {
    const Dims& steps = kernel_.stores[s].address.steps;
    const bool is_shared = std::count(steps.begin() + 1, steps.end(), 0) == std::ssize(steps) - 1;
    return strf("{}{} = {};", is_shared && !loop_.tests_items ? "if (item == 0) " : "",
                text_.stored_element(s), value);
  }

  std::string stored(int s) const {
    return text_.typed(kernel_.stores[s].value).as(kernel_.stores[s].dtype);
  }

  std::string step() const {
    FunctorText lines = with_coordinates();
    for (const std::string& checker : text_.checkers()) lines.add(checker);
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      const Value& value = kernel_.values[v];
      if (value.code == Opcode::Constant) continue;
      const std::string definition =
          value.is_direct_load() ? strf("{}.v{}", value.address.steps[0] == 0 ? "s" : "x", v)
                                 : text_.definition(v);
      lines.add(strf("const {} v{} = {};{}", text_.type(v), v, definition, text_.remark(v)));
    }
    std::set<int> of_carries;
    for (const auto& [v, s] : loop_.carried) {
      lines.add(strf("s.v{} = {};", v, stored(s)));
      of_carries.insert(s);
    }
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) {
      if (!of_carries.contains(s)) lines.add(store(s, stored(s)));
    }
    return lines.text;
  }

  std::string finish() const {
    FunctorText lines = with_coordinates();
    for (const auto& [v, s] : loop_.carried) {
      if (loop_.final_stores.contains(s)) lines.add(store(s, strf("s.v{}", v)));
    }
    return lines.text;
  }

  const ThreadLoop& loop_;
  const Kernel& kernel_;
  Expressions text_;
  std::vector<int> held_, fetched_;  // loads
};

}  // namespace

Launch fused_loop_launch(const FusedLoop& loop, const std::vector<const Op*>& ops,
                         std::string_view header, std::string_view instance,
                         const std::string& definitions, int64_t work_of_step,
                         const Target& target) {
  KernelSource source =
      instantiate(target.is_cuda(), header, "loop" + name_suffix(ops), instance, definitions);
  source.instance.clear(), source.ops = op_names(ops);
  const double steps = loop.length == kUnbounded ? kMostWork : static_cast<double>(loop.length);
  return {
      .routine = std::move(source),
      .work = static_cast<int64_t>(std::min(steps * static_cast<double>(work_of_step), kMostWork))};
}

Launch emit_fused_loop(const ThreadLoop& loop, const Target& target) {
  const bool cuda = target.is_cuda();
  ArgumentList arguments;
  arguments.add("Index", "items", {Argument::literal(loop.items())});
  arguments.add("Index", "steps", {Argument::literal(loop.length)});
  const ThreadLoopWriter writer(loop, arguments);
  const std::string instance = loop.goes_on >= 0
                                   ? "WhileLoop<Functor>"
                                   : strf("CountedLoop<Functor, /*Reverse=*/{}, /*AtOnce=*/{}>",
                                          loop.reverse, loop.steps_at_once);
  Launch launch =
      fused_loop_launch(loop, loop.kernel.ops, "thread_loop", instance,
                        functor(loop.kernel.ops, true, writer.types(), arguments, writer.methods()),
                        loop.items() * std::ssize(loop.kernel.values), target);
  launch.arguments = arguments.words();
  launch.threads = cuda ? kLoopThreads : 1;
  launch.blocks = ceil_div(loop.items(), cuda ? kLoopThreads : kLoopItemsOnCpu);
  return launch;
}

std::vector<Launch> emit_loop_copies(std::span<const LoopCopy> copies,
                                     const std::optional<LoopPosition>& position,
                                     const Target& target) {
  const Argument none = Argument::literal(0);
  std::vector<Launch> launches;
  while (!copies.empty()) {
    const auto own = copies.first(std::min<size_t>(copies.size(), kMaxLoopCopies));
    copies = copies.subspan(own.size());
    const int64_t items = ceil_div(std::ranges::max(own, {}, &LoopCopy::bytes).bytes, kVectorBytes);
    Launch& launch = launches.emplace_back(
        each_item(target.is_cuda(), "loop_copies", "loop_copies", "LoopCopies", items));
    std::vector<Argument>& words = launch.arguments;
    words = {position ? position->position : none, position ? position->goes_on : none};
    add_literals(words, {position && position->reverse ? -1 : 1, std::ssize(own)});
    const size_t first = words.size();
    for (const LoopCopy& copy : own) {
      words.insert(words.end(), {copy.to, copy.from});
      add_literals(words, {copy.bytes, copy.to_step, copy.from_step});
      launch.work += copy.bytes;
    }
    words.resize(first + (words.size() - first) / own.size() * kMaxLoopCopies, none);
    launch.edge = position && copies.empty() ? position->edge : LoopEdge::None;
    words.push_back(Argument::literal(kNoCondition));
  }
  return launches;
}

}  // namespace vj
