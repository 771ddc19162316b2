#include "codegen/emit_loop.h"
#include "codegen/expressions.h"
#include "codegen/functors.h"
#include "codegen/instantiate.h"

namespace vj {
namespace {

using Source = Argument::Source;

// Against the interface in codegen_templates/cuda/block_loop.h. The sizes of an item are written
// into the source, and its loads are printed here.
class BlockLoopWriter {
 public:
  BlockLoopWriter(const BlockLoop& loop, ArgumentList& arguments)
      : loop_(loop), arguments_(arguments) {}

  std::string types() const {
    std::string carries, others;
    for (const auto& [n, array] : loop_.arrays) {
      if (loop_.results.contains(n)) continue;
      (loop_.first_values.contains(n) ? carries : others) +=
          strf("    {} at{}[{}];\n", info(array.dtype).kernel_type, n, array.size);
    }
    return strf(
        "  static constexpr int kThreads = {};\n  struct Carries {{\n{}  }};\n  struct Arrays "
        "{{\n{}  }};\n",
        loop_.threads, carries, others);
  }

  std::string methods() {
    FunctorText start, step, finish;
    for (const auto& [stored, n] : loop_.next_carries) {
      const int64_t size = loop_.arrays.at(n).size;
      start.add(strf("Block::template each<{}>([&](Index i) {{ now.at{}[i] = {}[{} + i]; }});",
                     size, n, input(n, loop_.arrays.at(n).dtype), first_of_item(n)));
      if (loop_.final_carries.contains(stored))
        finish.add(strf("Block::template each<{}>([&](Index i) {{ {} }});", size,
                        store(stored, "i", strf("now.at{}[i]", n))));
    }
    for (const BlockLoop::Phase& phase : loop_.phases) add_phase(phase, step);
    std::string text =
        method("start(const Args& a, Index i1, Carries& now)", start) +
        method(
            "step(const Args& a, Index i0, Index i1, const Carries& now, Carries& next, Arrays& s)",
            step) +
        method("finish(const Args& a, Index i1, const Carries& now)", finish);
    if (!loop_.is_conditional) return text;
    return text +
           strf(
               "\n  static VJ_INLINE bool goes_on(const Carries& now) {{ return now.at{}[0]; }}\n"
               "  static VJ_INLINE Index position(const Carries& now) {{ return {}; }}\n",
               loop_.goes_on, loop_.position < 0 ? "0" : strf("now.at{}[0]", loop_.position));
  }

 private:
  static std::string method(std::string_view signature, const FunctorText& body) {
    return strf("\n  template <class Block>\n  static VJ_INLINE void {} {{\n{}  }}\n", signature,
                body.text);
  }

  std::string input(int n, DType dtype) {
    std::string& field = inputs_[n];
    if (field.empty())
      field =
          arguments_.add(strf("const {}*", info(dtype).kernel_type), "in", {{Source::Buffer, n}});
    return field;
  }

  std::string stride(int64_t step) {
    std::string& field = strides_[step];
    if (field.empty()) field = arguments_.add("i64", "step", {Argument::literal(step)});
    return field;
  }

  std::string first_of_item(int n) const {
    const BlockLoop::Array& array = loop_.arrays.at(n);
    return array.is_common ? "0" : strf("i64{{i1}} * {}", array.size);
  }

  // To memory. One block stores what all have, unless it may stop before the others.
  std::string store(int n, const std::string& at, const std::string& value) {
    const BlockLoop::Array& array = loop_.arrays.at(n);
    const std::string out =
        arguments_.add(strf("{}*", info(array.dtype).kernel_type), "out", {{Source::Buffer, n}});
    const auto row = loop_.rows.find(n);
    return strf("{}{}[{}{} + {}] = {};",
                array.is_common && !loop_.tests_items ? "if (i1 == 0) " : "", out,
                row == loop_.rows.end() ? "" : strf("i0 * {} + ", stride(row->second)),
                first_of_item(n), at, value);
  }

  std::string load(const Value& value, const Expressions& text) {
    const Address& address = value.address;
    std::string base =
        strf("{}.at{}", loop_.first_values.contains(value.node) ? "now" : "s", value.node);
    std::string index = std::to_string(address.offset), outer;
    const bool is_on_chip = loop_.arrays.contains(value.node);
    for (size_t a = 0; a < address.steps.size(); ++a) {
      const int64_t step = address.steps[a];
      if (step == 0) continue;
      a < 2 && !is_on_chip ? outer += strf(" + i{} * {}", a, stride(step))
                           : index += strf(" + i{} * {}", a, step);
    }
    for (const Indirection& term : address.indirections)
      index += strf(" + {} * {}", text.reference(term.value), term.step);
    if (!is_on_chip) base = strf("({}{})", input(value.node, value.dtype), outer);
    std::string element = strf("{}[{}]", base, index);
    if (value.conditions().empty()) return element;
    return strf("({}) ? {} : {}{{}}", text.all_hold(value), element, info(value.dtype).kernel_type);
  }

  static void add_coordinates(const Axes& axes, bool in_row, std::string_view number,
                              FunctorText& lines) {
    int64_t inner = 1;
    for (size_t a = axes.size(); a-- > 2;) {
      if (axes[a].in_row != in_row) continue;
      lines.add(strf("const Index i{} = u32({}) / {} % {};", a, number, inner, axes[a].size));
      inner *= axes[a].size;
    }
  }

  // Returns its last value.
  Typed add_values(const Kernel& kernel, FunctorText& lines) {
    Kernel without_loads = kernel;
    for (Axis& axis : without_loads.axes) axis.in_row = true;  // so that none gets a divisor
    for (Value& value : without_loads.values) {
      if (value.code == Opcode::Load) value.code = Opcode::CallResult;
    }
    const Expressions text(without_loads, std::vector<std::string>(kernel.values.size()),
                           arguments_);
    for (const std::string& checker : text.checkers()) lines.add(checker);
    for (int v = 0; v < std::ssize(kernel.values); ++v) {
      const Value& value = kernel.values[v];
      if (value.code == Opcode::Constant) continue;
      lines.add(strf("const {} v{} = {};{}", text.type(v), v,
                     value.code == Opcode::Load ? load(value, text) : text.definition(v),
                     text.remark(v)));
    }
    return text.typed(static_cast<int>(kernel.values.size()) - 1);
  }

  void add_phase(const BlockLoop::Phase& phase, FunctorText& lines) {
    const Axes& axes = phase.kernel.axes;
    const DType dtype = loop_.arrays.at(phase.node).dtype;
    if (phase.waits) lines.add("Block::wait();");
    if (phase.monoid != nullptr) {
      lines.open(
          strf("Block::template reduce<{}, /*Length=*/{}, /*Together=*/{}, {}>", phase.points(),
               row_length(axes), phase.threads_per_row, phase.monoid->formula),
          "Index point, Index term", strf("s.at{}, ", phase.node));
    } else {
      lines.open(strf("Block::template each<{}>", phase.points()), "Index point");
    }
    add_coordinates(axes, false, "point", lines);
    add_coordinates(axes, true, "term", lines);
    const std::string value = add_values(phase.kernel, lines).as(dtype);
    const auto carry = loop_.next_carries.find(phase.node);
    lines.add(phase.monoid != nullptr           ? strf("return {};", value)
              : loop_.rows.contains(phase.node) ? store(phase.node, "point", value)
              : carry != loop_.next_carries.end()
                  ? strf("next.at{}[point] = {};", carry->second, value)
                  : strf("s.at{}[point] = {};", phase.node, value));
    lines.close();
  }

  const BlockLoop& loop_;
  ArgumentList& arguments_;
  std::map<int, std::string> inputs_;       // by node
  std::map<int64_t, std::string> strides_;  // by their values
};

}  // namespace

Launch emit_fused_loop(const BlockLoop& loop, const Target& target) {
  ArgumentList arguments;
  arguments.add("Index", "steps", {Argument::literal(loop.length)});
  BlockLoopWriter writer(loop, arguments);
  const std::string methods = writer.methods();
  std::vector<const Op*> ops;
  for (const BlockLoop::Phase& phase : loop.phases) {
    std::ranges::copy(phase.kernel.ops, std::back_inserter(ops));
    if (phase.monoid != nullptr) ops.push_back(phase.monoid);
  }
  Launch launch = fused_loop_launch(loop, ops, "block_loop",
                                    strf("BlockLoop<Functor, /*Reverse=*/{}, /*Conditional=*/{}>",
                                         loop.reverse, loop.is_conditional),
                                    functor(ops, false, writer.types(), arguments, methods),
                                    loop.items * loop.work, target);
  launch.arguments = arguments.words();
  launch.threads = target.is_cuda() ? loop.threads : 1;
  launch.blocks = loop.items;
  return launch;
}

}  // namespace vj
