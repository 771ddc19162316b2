#include "schedule/loops/fused_loop.h"

#include "schedule/stream/ops.h"

namespace vj {

FusedBody::FusedBody(const StepLoop& given, const std::vector<bool>& wanted,
                     std::span<const CallOperand> operands)
    : tests_items(given.condition && given.condition->active >= 0),
      loop(pruned(given, wanted, tests_items)),
      wanted(wanted),
      operands(operands),
      written(loop.written()) {}

bool FusedBody::write_out_products() {
  Graph& graph = loop.body;
  const auto is_possible = [&](const GraphNode& node) {
    const Kind kind = node.kind();
    if (kind == Kind::Call) return is_matrix_product(node) && is_float(node.dtype);
    return kind != Kind::Scan && kind != Kind::Scatter &&
           (node.is_input || node.op->state.bytes == 0);
  };
  if (!std::ranges::all_of(graph, is_possible)) return false;
  for (auto n = static_cast<int>(graph.size()); n-- > 0;) {
    if (graph[n].kind() != Kind::Call) continue;
    int total = add_sum(graph, add_terms(graph, n), {2});
    if (graph[total].dtype != graph[n].dtype) {
      total = add_node(graph, kCast, graph[n].dtype, graph[total].shape, {total});
      graph[total].attributes = {};
    }
    graph[n].op = &kReshape, graph[n].inputs = {total}, graph[n].attributes = {};
  }
  return true;
}

FusedLoop FusedBody::described() const {
  return {loop.length, loop.reverse, loop.condition.has_value(), tests_items};
}

int64_t FusedBody::step_of_input(int n) const {
  const auto read = std::ranges::find(loop.reads, n, &StepLoop::Read::node);
  if (read == loop.reads.end() || !read->is_sliced) return 0;
  return operands[loop.operand_of_read(read - loop.reads.begin())].strides[0];
}

int FusedBody::before(size_t carry) {
  int& n = loop.carries[carry].before;
  if (n >= 0) return n;
  const NodeSpec after = loop.body[written[carry]];
  n = add_node(loop.body, kReshape, after.dtype, after.shape, {});
  loop.body[n].is_input = true, loop.body[n].strides = row_major_strides(after.shape);
  return n;
}

bool FusedBody::is_short(int64_t work_of_step) const {
  constexpr int64_t kMaxWorkOfCpuItem = int64_t{1} << 28;
  return loop.length != kUnbounded && loop.length <= kMaxWorkOfCpuItem / work_of_step;
}

std::vector<Decision> describe(const FusedLoop& loop, int64_t items) {
  std::vector<Decision> decisions{{"items", items}, {"conditional", loop.is_conditional}};
  if (loop.length != kUnbounded) decisions.push_back({"steps", loop.length});
  return decisions;
}

}  // namespace vj
