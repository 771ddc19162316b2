// Finds the convolution in a sum of products that is written with reindex or reindex_reduce.
//
// Such a sum relates three arrays, its two factors and its result, at each point of the terms'
// space. Which of them an axis moves along tells its role:
//
//   all three          a group
//   weight and output  a filter
//   input and output   the batch, or a position
//   input and weight   a channel, or a tap
//
// A position and a tap that add up to one index of the input make a window. Any of the three may be
// the input, so this also finds both gradients, and transposed convolutions.
#include "ops/products/products.h"

namespace vj {
namespace {

// With less than any of these, a fused sum is as quick.
constexpr int64_t kLeastTerms = 1 << 18, kLeastFilters = 4, kLeastDepth = 9, kLeastWeights = 64;
// The arrays are stored, which those of a fused sum need not be. Each may grow by the first of
// these. Together they may be the second times the input, as in a network's first layer, or else be
// small.
constexpr double kMaxRepeats = 2, kMaxWidening = 64, kSmallArrays = 1 << 24;
constexpr size_t kMaxSteps = 12;  // nodes that are looked through, to the product or in a factor

// How the points of a space reach an array.
struct Indexed {
  Expr array;  // null for the result
  Shape shape;
  AffineIndices indices;
  bool is_reindexed;
  bool is_spread = false;  // it is repeated along the axes that only one other array has

  int64_t uses(int64_t axis) const {
    return std::ranges::count_if(indices, [&](const Layout& i) { return i.strides[axis] != 0; });
  }
};

AffineIndices own_indices(const Shape& shape) {
  AffineIndices indices(shape.size(), {0, Dims(shape.size(), 0)});
  for (size_t d = 0; d < shape.size(); ++d) indices[d].strides[d] = shape[d] > 1 ? 1 : 0;
  return indices;
}

// The same indices in a space whose axis d is axes[d] of the old one, or a new one for -1.
AffineIndices in_space(AffineIndices indices, const Dims& axes) {
  for (Layout& index : indices) {
    const Dims old = std::exchange(index.strides, {});
    for (const int64_t axis : axes) index.strides.push_back(axis < 0 ? 0 : old[axis]);
  }
  return indices;
}

// If a view only adds, drops and moves axes: the input's for each of its own, or -1.
std::optional<Dims> moved_axes(const Shape& view, const Layout& map, const Shape& input) {
  const Dims strides = row_major_strides(input);
  Shape unmet = input;
  Dims axes(view.size(), -1);
  for (size_t d = 0; d < axes.size(); ++d) {
    if (view[d] == 1 || map.strides[d] == 0) continue;
    for (int64_t e = 0; e < std::ssize(input); ++e) {
      if (unmet[e] == view[d] && strides[e] == map.strides[d]) axes[d] = e;
    }
    if (axes[d] < 0) return std::nullopt;
    unmet[axes[d]] = 1;
  }
  return map.offset == 0 && element_count(unmet) == 1 ? std::optional(axes) : std::nullopt;
}

bool is_pending_view_or_cast(const Node& node) {
  return !node.evaluated() && (node.is_view() || node.op->algebra == Algebra::Cast);
}

// In the space of `x`. It looks beneath `x` for a reindex or a broadcast.
Indexed access_of(const Expr& x, size_t steps = kMaxSteps) {
  if (std::optional<AffineIndices> indices = affine_indices(*x)) {
    const Expr& source = x->inputs[0].input;
    return {source, source->shape, std::move(*indices), true};
  }
  if (steps > 0 && is_pending_view_or_cast(*x)) {
    const Expr& input = x->value_inputs()[0].input;
    if (const auto axes =
            x->is_view() ? moved_axes(x->shape, view_map(*x), input->shape) : all_axes(x->rank())) {
      const Indexed inner = access_of(input, steps - 1);
      if (inner.is_reindexed || inner.array->size() < x->size()) {
        return {cast(inner.array, x->dtype), inner.shape, in_space(inner.indices, *axes),
                inner.is_reindexed};
      }
    }
  }
  return {x, x->shape, own_indices(x->shape), false};
}

// The 16-bit floats that `x` is only a wider copy of, or else it as float32.
Expr narrowed(const Expr& x) {
  const auto is_narrow = [](const Expr& y) { return is_float(y->dtype) && size_of(y->dtype) == 2; };
  if (is_narrow(x)) return x;
  const bool widens =
      !x->evaluated() && x->op->algebra == Algebra::Cast && is_narrow(x->inputs[0].input);
  return widens ? Expr(x->inputs[0].input) : cast(x, DType::Float32);
}

// The elements of the least array that `x` is a view of.
int64_t footprint(const Expr& x) {
  int64_t size = x->size();
  const Node* node = x.get();
  for (size_t step = 0; step < kMaxSteps && is_pending_view_or_cast(*node); ++step) {
    node = node->value_inputs()[0].input.get();
    size = std::min(size, node->size());
  }
  return size;
}

// The pending nodes from a sum's terms down to a multiplication of floats. Between are only sums,
// reshapes and casts. Empty if there is none, it is small, or its device would store patches.
using Path = SmallVector<const Node*, kMaxSteps>;

// A gradient rule multiplies in float32, and that is then rounded.
bool is_narrow_product(const Node& node) {
  const bool is_rounded = node.is_gradient && node.op->algebra == Algebra::Cast;
  return size_of(node.dtype) == 2 &&
         (is_rounded ? *node.inputs[0].input : node).op->name == "multiply";
}

// The convolution rounds no partial sum to fewer bits than its result has. So each of these nodes
// must have 32 or more, and none may have fewer than the next. But the multiplication may have 16:
// as in `matmul`, its terms are then not rounded.
Path path_to_product(const Expr& terms) {
  Path path;
  const Node* node = terms.get();
  for (;; node = node->inputs[0].input.get()) {
    const DType widest = path.empty() ? DType::Float64 : path.back()->dtype;
    if (node->evaluated() || path.size() == kMaxSteps ||
        (node->dtype != DType::Float32 && node->dtype != widest && !is_narrow_product(*node)))
      return {};
    path.push_back(node);
    const Algebra algebra = node->op->algebra;
    const bool reshapes = node->kind() == Kind::View && node->keeps_positions();
    if (!reshapes && algebra != Algebra::Cast && algebra != Algebra::Sum) break;
  }
  const auto is_real = [](const Edge& edge) { return is_float(edge.input->dtype); };
  const bool multiplies = node->kind() == Kind::Elementwise && node->op->name == "multiply" &&
                          node->op->algebra != Algebra::Term;
  return multiplies && node->size() >= kLeastTerms && std::ranges::all_of(node->inputs, is_real) &&
                 has_own_products(terms)
             ? path
             : Path{};
}

// Three arrays as a Convolution has them.
class Match {
 public:
  // Unset if they are no convolution with this input, or none that is worth a library call.
  static std::optional<Match> find(const Shape& space, const Indexed& input, const Indexed& one,
                                   const Indexed& other) {
    Match match(space, {input, one, other});
    if (!match.find_roles()) return std::nullopt;
    match.find_windows();
    return match.pays() ? std::optional(std::move(match)) : std::nullopt;
  }

  // The elements of all three, as they are stored.
  double size() const { return stored_size(kInput) + stored_size(kWeight) + stored_size(kOutput); }

  Expr compute(DType dtype) const {
    ConvolutionAttributes attributes{kInput, count(groups_), {}, true};
    for (size_t i = 0; i < windows_.size(); ++i) attributes.slides.push_back(slide(i));
    Exprs operands;
    for (const Convolution::Array role : {kInput, kWeight, kOutput}) {
      const Expr& array = arrays_[role].array;
      if (array) {
        const Expr dense =
            read_affine(dtype == DType::Float32 ? narrowed(array) : cast(array, dtype),
                        indices_of(role), sizes_of(role));
        operands.push_back(reshape(dense, shape_of(role)));
      } else {
        attributes.computes = role;
      }
    }
    const Convolution::Array role = attributes.computes;
    const Expr y = convolution(attributes, shape_of(role), operands[0], operands[1]);
    return add_affine(reshape(y, sizes_of(role)), indices_of(role), arrays_[role].shape);
  }

 private:
  using enum Convolution::Array;

  Match(Shape space, std::array<Indexed, 3> arrays)
      : space_(std::move(space)), arrays_(std::move(arrays)) {}

  // Weight and output could change places. The output is the larger.
  bool find_roles() {
    for (int64_t d = 0; d < std::ssize(space_); ++d) {
      const auto is_user = [&](const Indexed& array) { return array.uses(d) > 0; };
      const bool is_lone = std::ranges::count_if(arrays_, is_user) == 1;
      const auto has = [&](Convolution::Array role) {
        return is_user(arrays_[role]) || (is_lone && arrays_[role].is_spread);
      };
      if (has(kWeight) && has(kOutput)) {
        (has(kInput) ? groups_ : filters_).push_back(d);
      } else if (has(kInput) && (has(kWeight) || has(kOutput))) {
        (has(kWeight) ? channels_ : batch_).push_back(d);
      } else if (space_[d] > 1) {
        return false;
      }
    }
    if (count(channels_) > count(batch_)) {
      std::swap(arrays_[kWeight], arrays_[kOutput]);
      std::swap(channels_, batch_);
    }
    return true;
  }

  // Takes the positions out of the batch, and the taps out of the channels.
  void find_windows() {
    const Indexed& input = arrays_[kInput];
    for (size_t d = 0; d < input.indices.size() && windows_.size() < Convolution::kAxes; ++d) {
      const Dims& steps = input.indices[d].strides;
      const auto moves = [&](int64_t axis) { return steps[axis] != 0 && input.uses(axis) == 1; };
      auto* const position = std::ranges::find_if(batch_, moves);
      auto* const tap = std::ranges::find_if(channels_, moves);
      if (position == batch_.end() || tap == channels_.end() ||
          std::ssize(steps) - std::ranges::count(steps, 0) != 2)
        continue;
      for (const int64_t axis : {*position, *tap}) {
        if (steps[axis] < 0) reverse(axis);
      }
      windows_.push_back(static_cast<int64_t>(d));
      positions_.push_back(*position);
      taps_.push_back(*tap);
      batch_.erase(position);
      channels_.erase(tap);
    }
  }

  void reverse(int64_t axis) {
    for (Indexed& access : arrays_) {
      for (auto& [offset, strides] : access.indices) {
        offset += strides[axis] * (space_[axis] - 1);
        strides[axis] = -strides[axis];
      }
    }
  }

  bool pays() const {
    for (const Convolution::Array role : {kInput, kWeight, kOutput}) {
      const Indexed& own = arrays_[role];
      const bool is_read = role == kInput && own.array;
      const auto given =
          static_cast<double>(is_read ? footprint(own.array) : element_count(own.shape));
      if (!own.is_spread && stored_size(role) > kMaxRepeats * given) return false;
    }
    double padded = stored_size(kInput);
    for (size_t i = 0; i < windows_.size(); ++i) {
      const auto [stride, dilation, padding] = slide(i);
      const int64_t reach = stride * space_[positions_[i]] + dilation * space_[taps_[i]];
      padded *= 1 + static_cast<double>(reach + std::abs(padding)) /
                        static_cast<double>(arrays_[kInput].shape[windows_[i]]);
    }
    const int64_t filters = count(filters_), depth = count(taps_) * count(channels_);
    return filters >= kLeastFilters && depth >= kLeastDepth && filters * depth >= kLeastWeights &&
           stored_size(kWeight) <= INT32_MAX && padded <= kMaxElements &&
           size() <= std::max(kMaxWidening * stored_size(kInput), kSmallArrays);
  }

  Slide slide(size_t i) const {
    const auto& [offset, steps] = arrays_[kInput].indices[windows_[i]];
    return {steps[positions_[i]], steps[taps_[i]], -offset};
  }

  int64_t count(const Dims& axes) const { return size_along(space_, axes); }

  // An array is stored along these axes of the space: first, those of its windows, and last.
  std::array<Dims, 3> axes_of(Convolution::Array role) const {
    if (role == kInput) return {batch_, positions_, concatenated({groups_, channels_})};
    if (role == kWeight) return {concatenated({groups_, filters_}), taps_, channels_};
    return {batch_, positions_, concatenated({groups_, filters_})};
  }

  Shape window_sizes(Convolution::Array role) const {
    Shape sizes = axes_of(role)[1];
    for (size_t i = 0; i < sizes.size(); ++i)
      sizes[i] = role == kInput ? arrays_[kInput].shape[windows_[i]] : space_[sizes[i]];
    return sizes;
  }

  // With a size for each of those axes.
  Shape sizes_of(Convolution::Array role) const {
    auto [first, middle, last] = axes_of(role);
    for (Dims* axes : {&first, &last}) {
      for (int64_t& axis : *axes) axis = space_[axis];
    }
    return concatenated({first, window_sizes(role), last});
  }

  // With the first and the last each as one.
  Shape shape_of(Convolution::Array role) const {
    const auto [first, middle, last] = axes_of(role);
    return concatenated({{count(first)}, window_sizes(role), {count(last)}});
  }

  double stored_size(Convolution::Array role) const {
    double size = 1;
    for (const int64_t length : shape_of(role)) size *= static_cast<double>(length);
    return size;
  }

  // From the array as it is stored to the one that was given.
  AffineIndices indices_of(Convolution::Array role) const {
    const auto [first, middle, last] = axes_of(role);
    AffineIndices indices = in_space(arrays_[role].indices, concatenated({first, middle, last}));
    for (size_t i = 0; i < windows_.size() && role == kInput; ++i) {
      indices[windows_[i]].offset = 0;
      indices[windows_[i]].strides[first.size() + i] = 1;
    }
    return indices;
  }

  Shape space_;
  std::array<Indexed, 3> arrays_;  // by role
  Dims groups_, filters_, batch_, channels_;
  Dims windows_, positions_, taps_;  // for each window: the input's axis, and two of the space
};

// `result` is reached from the first node of the path.
Expr convolved(const Path& path, Indexed result) {
  const ScopedMode mode(grad_enabled, false);
  for (size_t i = 0; i + 1 < path.size(); ++i) {
    if (!path[i]->is_view()) continue;
    const Shape &outer = path[i]->shape, &inner = path[i + 1]->shape;
    const auto axes = moved_axes(inner, {0, row_major_strides(inner)}, outer);
    if (!axes) return {};
    result.indices = in_space(std::move(result.indices), *axes);
  }
  const Node& product = *path.back();
  std::vector<Indexed> arrays{std::move(result)};
  for (const Edge& edge : product.inputs) {
    Indexed& factor = arrays.emplace_back(access_of(edge.input));
    Dims axes = all_axes(product.rank());  // as it is broadcast
    for (int64_t& axis : axes) axis -= std::ssize(product.shape) - std::ssize(edge.input->shape);
    factor.indices = in_space(std::move(factor.indices), axes);
    // Such as the seed for the gradient of a sum.
    factor.is_spread = factor.array->size() == 1;
  }
  if (std::ranges::any_of(arrays, [](const Indexed& a) { return element_count(a.shape) == 0; }))
    return {};
  std::optional<Match> best;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays[i].is_reindexed || arrays[i].is_spread) continue;
    auto match = Match::find(product.shape, arrays[i], arrays[(i + 1) % 3], arrays[(i + 2) % 3]);
    if (match && (!best || match->size() < best->size())) best = std::move(match);
  }
  return best ? best->compute(path.front()->dtype) : Expr{};
}

}  // namespace

Expr as_convolution(const Expr& terms, const Shape& kept) {
  const Path path = path_to_product(terms);
  return path.empty() ? Expr{} : convolved(path, {{}, kept, own_indices(kept), false});
}

Expr as_convolution(const Expr& terms, const Shape& shape, const AffineIndices& indices) {
  const Path path = path_to_product(terms);
  return path.empty() ? Expr{} : convolved(path, {{}, shape, indices, true});
}

}  // namespace vj
