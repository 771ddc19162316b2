// Chooses the fusion roots: the nodes that are computed exactly once.
//
// A root is computed in one kernel, and stored if anything outside that kernel needs it. Every
// other node is inlined into each of its users, which is how cheap producers are recomputed and
// views fold into loads. The graph's inputs count as roots.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace vj {

// A view that needs no kernel: other strides over the memory of `base`.
struct Alias {
  // A kernel decides the layout of what it stores, once the roots are chosen.
  enum class Holds : uint8_t {
    Always,       // the base is in memory already, or must be row-major
    IfPreferred,  // only if it gets its preferred strides; otherwise the view is copied after all
    InPositions,  // for the base's positions, and so follows whatever strides it gets
  };
  int base;
  Layout layout;  // its offset counts from the base's first element
  Holds holds = Holds::Always;
};

struct Role {
  bool is_root = false;
  bool stored = false;       // even if all its users share its kernel
  bool row_major = false;    // otherwise its layout follows the kernel's loops
  bool unrolled = false;     // a short reduction, written out term by term like an elementwise op
  bool ends_kernel = false;  // it frees what it reads, which its users would keep alive
  bool runs_early = false;   // it gathers many roots, so it should follow the last of them
  int size = 0;              // of the expression that it inlines, in nodes
  int follows = -1;          // a reduction of the same size that it is computed from, if any
  int insert = -1;           // perhaps itself; it has a kernel for each input of that Insert
  std::optional<Alias> alias;
  Dims preferred;  // strides, with which a call could read it in place

  bool in_parts() const { return insert >= 0; }  // see schedule/parts.h
};

using Roles = std::vector<Role>;

inline void store(Role& role, bool row_major) {
  role.is_root = role.stored = true;
  role.row_major |= row_major;
}

// What is inlined into its users.
enum class Inlining : uint8_t {
  Nothing,
  Usual,
  Inserts,  // large Inserts too, in the hope that unrolling tells their parts apart
};

Roles choose_fusion_roots(const Graph& graph, const Target& target, Inlining inlining);

// By node: whether a kernel that does not compute it would load it.
inline std::vector<bool> root_flags(const Roles& roles) {
  return map_to_vector(roles, &Role::is_root);
}

// Likewise once the groups are chosen, when some roots need no array.
std::vector<bool> array_flags(const Graph& graph, const Roles& roles);

// Whether it is a reduction or scan whose axes become those of a kernel's rows.
inline bool runs_along_rows(const GraphNode& node, const Role& role) {
  return (node.kind() == Kind::Reduce && !role.unrolled) || node.kind() == Kind::Scan;
}

inline bool is_fusing_call(const GraphNode& node) {
  return node.kind() == Kind::Call && node.op->fuses;
}

// Whether its users can only load it, so that it fuses with none.
inline bool arrives_in_memory(const GraphNode& node, const Role& role) {
  return node.is_input || role.in_parts() || (node.kind() == Kind::Call && !node.op->fuses) ||
         node.kind() == Kind::Result || node.kind() == Kind::Scatter;
}

// Calls take these by value, so that they are never in memory.
inline bool is_scalar_constant(const GraphNode& node) {
  return node.kind() == Kind::Constant && node.shape.empty();
}

}  // namespace vj
