#include "ops/transform/trace.h"

#include "graph/history.h"
#include "graph/subgraph.h"
#include "ops/support.h"

namespace vj {

Trace::Trace(std::string_view name, bool repeats) : name_(name), repeats_(repeats) {
  make_placeholder(DType::Bool, {}, {});  // so that a Var that is made from now on is younger
}

// Each level steps by a large odd number of its own, so that no two draws meet in practice.
Expr Trace::varied(Expr stream) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const Device device = stream->device;
  uint64_t step = 1;
  for (Trace* trace = innermost_; trace != nullptr; trace = trace->outer_) {
    if (!trace->repeats_) continue;
    std::vector<Expr>& indices = trace->indices_;
    auto index = std::ranges::find(indices, device, &Node::device);
    if (index == indices.end())
      index = indices.insert(index, make_placeholder(DType::Int64, {}, device));
    step *= kGoldenRatio;
    stream = stream + cast(*index, DType::UInt64) * full({}, step, DType::UInt64, device);
  }
  return stream;
}

void Trace::note_gradient(std::span<const Expr> outputs, std::span<const Expr> targets) {
  if (innermost_ == nullptr) return;
  const auto shared = std::make_shared<Exprs>(outputs.begin(), outputs.end());
  for (Trace* trace = innermost_; trace != nullptr; trace = trace->outer_) {
    Exprs older;
    std::ranges::copy_if(targets, std::back_inserter(older), [&](const Expr& target) {
      return target_of(*target).id <= trace->last_older_id_;
    });
    if (!older.empty()) trace->gradients_.push_back({shared, std::move(older)});
  }
}

}  // namespace vj
