#include "graph/retained.h"

namespace vj {
namespace {

constexpr int64_t kLeastBytes = 4096;  // a graph is too deep before smaller arrays matter

struct Pile {
  int64_t bytes = 0;
  uint64_t started_at = 0;
  int later_arrays = 0;  // that were made since
};

Pile pile;

}  // namespace

void note_retained(Node& node) {
  if (node.retained_since != 0 || node.bytes() < kLeastBytes) return;
  node.retained_since = last_node_id();
  if (pile.bytes == 0) pile.started_at = node.retained_since;
  pile.bytes += node.bytes();
  if (node.id > pile.started_at) ++pile.later_arrays;
  retained_arrays_pile_up = pile.bytes >= kPileBytes && pile.later_arrays >= kPileArrays;
}

void forget_retained(const Node& node) {
  if (node.retained_since < pile.started_at) return;
  pile.bytes -= node.bytes();
  if (node.id > pile.started_at) --pile.later_arrays;
  if (pile.bytes <= 0) start_new_pile();
}

void start_new_pile() {
  pile = {};
  retained_arrays_pile_up = false;
}

}  // namespace vj
