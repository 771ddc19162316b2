#include "graph/verify.h"

#include <algorithm>

#include "graph/print.h"

namespace vj {
namespace {

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](int64_t own, int64_t whole) { return own == 1 || own == whole; });
}

class NodeVerifier {
 public:
  NodeVerifier(const Graph& graph, int n) : graph_(graph), n_(n), node_(graph[n]) {}

  void run() const {
    for (const int input : node_.inputs) {
      require(input >= 0 && input < n_ && !graph_[input].is_removed, "inputs that come before it");
      require(is_owner(graph_[input]) == (node_.kind() == Kind::Result),
              "to be a Result exactly if its input has several outputs");
    }
    switch (node_.kind()) {
      case Kind::Data:
        return require(node_.strides.size() == node_.shape.size(), "a stride for each axis");
      case Kind::Constant:
        return require(node_.inputs.empty(), "no input");
      case Kind::Iota:
        return require(node_.inputs.empty() && has_map(), "no input, and a stride for each axis");
      case Kind::Elementwise:
      case Kind::Check:
        return verify_broadcast(0, node_.shape);
      case Kind::View:
      case Kind::Composite:
        return verify_view();
      case Kind::Gather:
        require(input(0).dtype == node_.dtype, "the dtype of its array");
        return verify_indices(input(0).shape, node_.shape, 1);
      case Kind::Scatter:
        require(input(0).shape == node_.shape && input(1).dtype == node_.dtype,
                "the shape of its array and the dtype of its updates");
        return verify_indices(node_.shape, input(1).shape, 3);
      case Kind::Insert:
        return verify_slices();
      case Kind::Reduce:
      case Kind::Scan:
        return verify_axes();
      case Kind::Call:
        return require(node_.op->lower != nullptr || node_.stream || node_.loop || node_.steps ||
                           node_.is_streamed,
                       "an op that gives its launches");
      case Kind::Result:
        return require(node_.inputs.size() == 1 && node_.attributes.holds<ResultAttributes>(),
                       "one input and an index");
      default:
        return require(false, "a kind that kernels can compute");
    }
  }

 private:
  static bool is_owner(const GraphNode& node) {
    return !node.is_input && node.op->multi_output && node.field < 0;
  }

  void require(bool holds, std::string_view need) const {
    if (!holds) {
      fail(ErrorKind::Internal, "varjit has a bug, please report it: `{}` needs {}",
           print_node(graph_, n_), need);
    }
  }

  const GraphNode& input(size_t i) const {
    require(i < node_.inputs.size(), "more inputs");
    return graph_[node_.inputs[i]];
  }

  bool has_map() const {
    return node_.attributes.empty() || (node_.attributes.holds<ViewAttributes>() &&
                                        view_map(node_).strides.size() == node_.shape.size());
  }

  void verify_broadcast(size_t first, const Shape& shape) const {
    for (size_t i = first; i < node_.inputs.size(); ++i)
      require(broadcasts_to(input(i).shape, shape), "inputs that broadcast to its shape");
  }

  void verify_view() const {
    require(node_.inputs.size() == 1 && input(0).dtype == node_.dtype, "one input of its dtype");
    if (node_.keeps_positions())
      return require(node_.size() == input(0).size(), "as many elements as its input");
    require(has_map(), "a stride for each axis");
    const Extent read = extent_of(node_.shape, view_map(node_));
    require(read.count == 0 || (read.first >= 0 && read.first + read.count <= input(0).size()),
            "positions within its input");
  }

  void verify_indices(const Shape& array, const Shape& gathered, size_t first) const {
    require(node_.attributes.holds<GatherAttributes>(), "a gather's attributes");
    const Dims axes = node_.attributes.as<GatherAttributes>().axes;
    const auto is_valid = [&](int64_t axis) {
      return axis >= kIndexed && axis < std::ssize(gathered);
    };
    require(axes.size() == array.size() && std::ranges::all_of(axes, is_valid) &&
                first + std::ranges::count(axes, kIndexed) == node_.inputs.size(),
            "an axis or an index for each axis of its array");
    verify_broadcast(first, gathered);
  }

  void verify_slices() const {
    const size_t rank = node_.shape.size();
    require(node_.attributes.holds<InsertAttributes>() &&
                node_.attributes.as<InsertAttributes>().ranges.size() == node_.inputs.size() * rank,
            "a slice for each input");
    int64_t covered = 0;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      const Box slice = slice_of(node_, i);
      require(input(i).dtype == node_.dtype && input(i).shape.size() == rank,
              "inputs of its dtype and rank");
      for (size_t d = 0; d < rank; ++d) {
        const auto [start, step, count] = slice[d];
        require(count == input(i).shape[d] && count > 0 && step > 0 && start >= 0 &&
                    start + (count - 1) * step < node_.shape[d],
                "slices that it has, of its inputs' shapes");
      }
      covered += input(i).size();
    }
    require(has_base(graph_, node_) || covered == node_.size(), "inputs that cover it");
  }

  void verify_axes() const {
    const bool reduces = node_.kind() == Kind::Reduce;
    require(reduces ? node_.attributes.holds<ReduceAttributes>()
                    : node_.attributes.holds<ScanAttributes>(),
            "the attributes of its kind");
    Shape shape = input(0).shape;
    for (const int64_t axis : axes_of(node_)) {
      require(axis >= 0 && axis < std::ssize(shape), "axes that its input has");
      if (reduces) shape[axis] = 1;
    }
    require(shape == node_.shape, "the shape that its input and axes give");
    require(node_.op->multi_output || input(0).dtype == node_.dtype, "the dtype of its input");
  }

  const Graph& graph_;
  int n_;
  const GraphNode& node_;
};

}  // namespace

void verify(const Graph& graph) {
  for (int n = 0; n < std::ssize(graph); ++n) NodeVerifier(graph, n).run();
}

}  // namespace vj
