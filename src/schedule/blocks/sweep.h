// A sweep is what one loop would compute of a region: the sinks that it can give their values, and
// how it gets each block that those need.
#pragma once

#include "schedule/blocks/axes.h"
#include "schedule/blocks/extremes.h"

namespace vj {

// The blocks of a node.
struct Piece {
  int node;
  BlockAxis cut;

  auto operator<=>(const Piece&) const = default;
};

struct Sweep {
  struct Recipe {
    bool is_read = false;  // from the outer graph
    std::vector<Piece> inputs = {};
    bool shows_extreme = false;     // of an earlier loop
    bool compares_extreme = false;  // so it needs the very values that the earlier loop had
  };

  int64_t length;
  std::vector<Piece> sinks = {};
  std::map<Piece, std::optional<Recipe>> recipes = {};  // unset for what it cannot get
  int obstacle = -1;                                    // to the first of those

  const Recipe& recipe(const Piece& piece) const { return recipes.at(piece).value(); }
  // Its sinks, and all that they need. Inputs come before their users.
  std::set<Piece> pieces() const;
};

// One way to cut a region, which need not reach all its values.
struct RegionCut {
  int64_t length;
  std::map<int, BlockAxis> axes;  // by value and sink
};

// One for each axis of the values. A reshape shows which factors of an axis are worth trying.
std::vector<RegionCut> cuts_of(const Graph& graph, const Users& users, const LargeRegion& region);

class Sweeper {
 public:
  // `pending` are the sinks that no earlier loop computes.
  Sweeper(const Graph& graph, const LargeRegion& region, const Extremes& extremes,
          const std::set<int>& pending);

  // It may have no sink.
  Sweep sweep(const RegionCut& cut);

 private:
  const std::optional<Sweep::Recipe>& find(const Piece& piece, int depth);
  std::optional<Sweep::Recipe> compute(const Piece& piece, int depth);
  void add_sinks(const RegionCut& cut);

  const Graph& graph_;
  const LargeRegion& region_;
  const Extremes& extremes_;
  const std::set<int>& pending_;
  // By node.
  std::vector<bool> waits_;        // for a pending sink
  std::vector<bool> is_free_;      // it is cheaply computed from no array
  std::vector<bool> follows_row_;  // it is computed from a reduction that an earlier loop has done
  // Of the sweep that is being tried.
  Sweep sweep_{};
  bool repeats_reductions_ = false, has_refused_extreme_ = false;
};

}  // namespace vj
