#include "schedule/blocks/region.h"

#include "schedule/blocks/axes.h"

namespace vj {
namespace {

// A mask lacks the axes of a batch, and a distance that of the coordinates.
constexpr int64_t kRegionSteps[] = {8, 64, 512, 4096};
constexpr int64_t kWorthWidening = 4;  // if that saves one in so many of the bytes that are moved

class RegionGrower {
 public:
  RegionGrower(const Graph& graph, const Users& users, int seed, int64_t small)
      : graph_(graph), users_(users), seed_(seed), small_(small) {}

  LargeRegion run() && {
    add(seed_);
    while (!left_.empty()) {
      const int n = left_.back();
      left_.pop_back();
      for (const int input : graph_[n].inputs) {
        if (are_joined(input, n)) add(input);
      }
      if (!is_value(n)) continue;
      for (const int user : users_[n]) {
        if (are_joined(n, user)) add(user);
      }
    }
    find_sinks();
    for (const int sink : found_.sinks) add_keys(sink);
    count_reads();
    return std::move(found_);
  }

 private:
  bool is_large(int n) const { return graph_[n].size() > small_ && has_blocks(graph_[n]); }

  bool are_joined(int input, int user) const {
    const int64_t a = graph_[input].size(), b = graph_[user].size();
    return is_large(input) && is_large(user) &&
           (!is_matrix_product(graph_[user]) || kSmaller * std::min(a, b) > std::max(a, b) ||
            (a > b && is_summed_further(user)));
  }

  // Whether the matrices of a product are only the parts of a longer one.
  bool is_summed_further(int product) const {
    int n = product;
    while (users_[n].size() == 1 && (n == product || graph_[n].is_view())) n = users_[n].front();
    const Shape &parts = graph_[product].shape, &sum = graph_[n].shape;
    return graph_[n].kind() == Kind::Reduce && sum.size() > 2 &&
           std::equal(parts.begin() + 1, parts.end(), sum.end() - 2);
  }

  // Each large node below `root` is looked at once, after its inputs.
  bool is_value(int root) {
    std::vector<int> stack{root};
    while (!stack.empty()) {
      const int n = stack.back();
      const size_t depth = stack.size();
      const Kind kind = graph_[n].kind();
      bool is = n == seed_ || kind == Kind::Call || kind == Kind::Reduce || kind == Kind::Scan;
      for (const int input : graph_[n].inputs) {
        if (is || !are_joined(input, n)) continue;
        const auto known = is_value_.find(input);
        known == is_value_.end() ? stack.push_back(input) : void(is = known->second);
      }
      if (stack.size() > depth) continue;
      is_value_[n] = is;
      stack.pop_back();
    }
    return is_value_[root];
  }

  void add(int n) {
    if ((is_value(n) ? found_.values : found_.cheap).insert(n).second) left_.push_back(n);
  }

  void find_sinks() {
    for (const int n : found_.values) {
      if (graph_[n].is_output) found_.obstacle = n;
      for (const int user : users_[n]) {
        if (found_.holds(user)) continue;
        if (!has_blocks(graph_[user])) {
          found_.obstacle = user;
        } else if (found_.sinks.insert(user).second) {
          found_.bytes_written += graph_[user].bytes();
        }
      }
    }
  }

  // Those of a table's gradient come from its indices, which have an element for each pair too.
  void add_keys(int sink) {
    if (graph_[sink].op->algebra != Algebra::KeyedSum) return;
    const auto is_read = [&](int n) {
      const Kind kind = graph_[n].kind();
      return !is_large(n) || found_.holds(n) || kind == Kind::Reduce || kind == Kind::Scan ||
             (kind == Kind::Call && !is_key_order(graph_, n));
    };
    found_.cheap.merge(nodes_below(graph_, {sink}, is_read).inlined);
    found_.cheap.erase(sink);
  }

  // An array counts once, however many views of it are read.
  void count_reads() {
    std::map<int, int64_t> arrays;
    for (const std::set<int>* nodes : {&found_.values, &found_.cheap, &found_.sinks}) {
      for (const int n : *nodes) {
        for (const int input : graph_[n].inputs) {
          int base = input;
          while (graph_[base].is_view()) base = graph_[base].inputs[0];
          if (found_.holds(base) || found_.sinks.contains(base)) continue;
          int64_t& bytes = arrays[base];
          bytes = std::max(bytes, std::min(graph_[input].bytes(), graph_[base].bytes()));
        }
      }
    }
    for (const auto& [n, bytes] : arrays) found_.bytes_read += bytes;
  }

  const Graph& graph_;
  const Users& users_;
  int seed_;
  int64_t small_;  // the most elements of a node that is left out
  std::map<int, bool> is_value_;
  std::vector<int> left_;
  LargeRegion found_;
};

}  // namespace

std::vector<LargeRegion> regions_around(const Graph& graph, const Users& users, int seed) {
  const int64_t small = graph[seed].size() / kSmaller;
  std::vector<LargeRegion> found{RegionGrower(graph, users, seed, small).run()};
  for (const int64_t step : kRegionSteps) {
    LargeRegion wider = RegionGrower(graph, users, seed, small / step).run();
    if (wider.obstacle >= 0) break;
    const int64_t bytes = found.front().bytes_moved();
    if ((bytes - wider.bytes_moved()) * kWorthWidening > bytes)
      found.insert(found.begin(), std::move(wider));
  }
  return found;
}

}  // namespace vj
