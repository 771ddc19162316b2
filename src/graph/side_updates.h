// Which updates a forward pass made on the side, such as of BatchNorm's averages, on its way to a
// node. python/bindings/side_updates.h makes them, and undoes them for a step that is skipped.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace vj {

// The first and the last update of each state, so it never outgrows the model.
class SideUpdateSet {
 public:
  struct Update {
    uint64_t state;           // a number for the Var that it changed
    uint64_t number;          // rises with time
    bool is_settled = false;  // it can no longer be undone
  };
  struct Span {
    std::shared_ptr<const Update> first, last;

    uint64_t state() const { return first->state; }
    bool operator==(const Span&) const = default;
  };

  // Null if all its updates of `state` are settled.
  const Span* find(uint64_t state) const;
  void add(const Span& span);
  void drop_settled();

  const std::vector<Span>& spans() const { return spans_; }
  bool operator==(const SideUpdateSet&) const = default;

 private:
  std::vector<Span> spans_;  // by rising state
};

// Null if there are none. Nodes share a set, and a gradient's have none.
using SideUpdates = std::shared_ptr<SideUpdateSet>;

void inherit(SideUpdates& updates, const SideUpdates& from);

}  // namespace vj
