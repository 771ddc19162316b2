// Which Inserts are written in parts, and which updates are made in place.
//
// An Insert is either inlined, as a choice among its inputs, or each input gets a kernel that
// writes it to its place. Those kernels may compute the Insert's elementwise users too.
#pragma once

#include "ir/kernel.h"
#include "schedule/roots.h"

namespace vj {

// A small update of an array in memory costs only its own size, if that array can be donated.
bool updates_in_place(const Graph& graph, const Roles& roles, int n);

// How the kernel that writes one part of an array reads the old array.
enum class SelfRead : uint8_t {
  Apart,    // only outside that part, if at all
  InPlace,  // each element is read only by the thread that replaces it
  Across,
};

SelfRead self_read(const Kernel& part, int base, const Shape& shape);

// Stores what such an update reads of its base, if that would be overwritten before it is read.
void prepare_donation(const Graph& graph, Roles& roles, int n, const Target& target);

// Launches that must not be repeated, once they have begun to overwrite an array, run to their end
// with the host's lock. On the CPU that is allowed only for so much work.
inline bool can_run_uninterrupted(int64_t work, const Target& target) {
  return target.is_cuda() || work <= int64_t{1} << 30;
}

// Whether an Insert should not be inlined. `parts` and `cost` are those of all that it would
// inline.
bool has_too_many_parts(const Graph& graph, const GraphNode& node, int parts, int cost,
                        Inlining inlining);

// Whether such an Insert, if it is inlined, had better load its parts than compute them all for
// each element.
bool has_costly_parts(const Graph& graph, const GraphNode& node, int cost, Inlining inlining);

// By node, or -1.
std::vector<int> find_sole_users(const Graph& graph);

// The stored node that `insert` leads to through elementwise ops alone, with no other user on the
// way; or else itself.
int last_elementwise_user(const Graph& graph, const Roles& roles, std::span<const int> sole_users,
                          int insert);

void write_in_parts(Roles& roles, int n, int insert);

}  // namespace vj
