// Ties a run of an Executable to live nodes: it reads their values, and commits the new ones.
#pragma once

#include "runtime/executable.h"

namespace vj {

// `entry` must be empty.
inline void fill_entry(CallFrame::Entry& entry, const Node& node) {
  entry.bits = node.bits;
  if (node.fault) entry.fault = node.fault;
  if (!node.evaluated()) return;
  entry.buffer = node.value.buffer;
  entry.offset = node.value.layout.offset;
}

class NodeFrame final : public CallFrame {
 public:
  // `nodes` are those of a snapshot with the plan's key, and each is let go of after its last use.
  // Some may be null: those that the plan has added, and any that `constants` has the entries of.
  NodeFrame(const Plan& plan, std::span<Expr> nodes, std::span<const Entry> constants = {});

  void computed(int node, const Dims& strides) override;
  bool can_donate(int donor, int node) const override;
  void released(std::span<const int> nodes) override;

 private:
  void find_wanted(const Plan& plan);
  bool is_left_pending(int n) const;

  const Plan& plan_;
  std::span<Expr> nodes_;
  bool takes_gradient_ = false;  // of marked Vars
  std::vector<bool> wanted_;     // by node, if so
};

}  // namespace vj
