// Convolution on a GPU, as products whose left operand is patches that are not stored.
//
//   the output  patches @ weight'
//   the weight  patches' @ output, summed in parts so that its few tiles fill the GPU
//   the input   convolutions of the output with the flipped weight
#include <numeric>

#include "backend/backend.h"
#include "ops/products/products.h"
#include "schedule/cuda/product_cost.h"

namespace vj {
namespace {

using WindowAxis = Convolution::Axis;

// Channels that fill less than one part in so many of a box would be mostly padding. So their taps
// along an axis are stored as further channels. Without a kernel for the dtype, all the taps are.
constexpr int64_t kEmptiestBox = 4;

struct ImplicitAttributes {
  struct Window {
    int64_t output, taps, stride, dilation, padding;

    VJ_ATTRIBUTES(output, taps, stride, dilation, padding)
  };
  std::vector<Window> windows;
  int64_t parts;  // 0 unless the patches are transposed
  bool tf32;

  VJ_ATTRIBUTES(windows, parts, tf32)
};

// `b` is (groups, n, k) beside the patches, and (groups, k, n) beside their transpose.
Gemm implicit_gemm(const Gemm::Patches& patches, const Shape& b, DType dtype, DType result,
                   int64_t parts) {
  const int64_t groups = b[0], is_stack = groups > 1 ? 1 : 0;
  const bool flips = parts > 0;
  return {.dtype = dtype,
          .result = result,
          .batch = groups * std::max<int64_t>(parts, 1),
          .m = flips ? patches.columns() : patches.positions(),
          .n = b[flips ? 2 : 1],
          .k = b[flips ? 1 : 2],
          .a = {flips, patches.channels, is_stack * patches.pixels() * patches.channels},
          .b = {!flips, b[2], is_stack * b[1] * b[2]},
          .grouping = flips ? Grouping::Parts : Grouping::None,
          .groups = std::max<int64_t>(parts, 1),
          .patches = patches};
}

Launches lower_implicit(const CallSite& site) {
  const auto [windows, parts, tf32] = site.attributes.as<ImplicitAttributes>();
  const CallOperand& x = site.inputs[0];
  Gemm::Patches patches{x.shape[1], x.shape.back(), terms_of_step(size_of(x.dtype)), {}};
  for (const auto& [output, taps, stride, dilation, padding] : windows)
    patches.axes.push_back(
        {x.shape[2 + patches.axes.size()], output, taps, stride, dilation, padding});
  Gemm gemm = implicit_gemm(patches, site.inputs[1].shape, x.dtype, site.output.dtype, parts);
  gemm.tf32 = tf32;
  return launch_of(gemm, site);
}

constexpr Op kImplicit{
    .name = "convolution", .kind = Kind::Call, .lower = lower_implicit, .needs_alignment = true};

Shape sizes_along(const std::vector<WindowAxis>& axes, int64_t WindowAxis::*size) {
  Shape sizes;
  for (const WindowAxis& axis : axes) sizes.push_back(axis.*size);
  return sizes;
}

// Each index is 0 until it is given steps.
AffineIndices zero_indices(size_t count, const Shape& space) {
  return {count, {0, Dims(space.size(), 0)}};
}

// A convolution's input as the kernels read it: (groups, batch, *axes.input, channels).
class Images {
 public:
  Images(const Expr& x, int64_t groups, std::vector<WindowAxis> axes)
      : patches_{x->shape[0], x->shape.back() / groups, terms_of_step(size_of(x->dtype)),
                 std::move(axes)} {
    const size_t rank = patches_.axes.size();
    const int64_t own = patches_.channels;
    const int64_t least = has_own_products(x) ? patches_.in_box / kEmptiestBox : INT64_MAX;
    size_t kept = rank;
    for (; kept > 0 && patches_.channels < least; --kept)
      patches_.channels *= patches_.axes[kept - 1].taps;
    Shape space =
        concatenated({{groups, patches_.images}, sizes_along(patches_.axes, &WindowAxis::input)});
    for (size_t d = kept; d < rank; ++d) space.push_back(patches_.axes[d].taps);
    space.push_back(own);
    AffineIndices indices = zero_indices(x->rank(), space);
    indices.front().strides[1] = indices.back().strides.back() = 1;
    indices.back().strides[0] = own;
    for (size_t d = 0; d < rank; ++d) {
      WindowAxis& axis = patches_.axes[d];
      auto& [offset, steps] = indices[1 + d];
      if (axis.output == 1) axis.stride = 1;
      if (axis.taps == 1) axis.dilation = 1;
      steps[2 + d] = d < kept ? 1 : axis.stride;
      if (d < kept) continue;
      offset = -axis.padding, steps[2 + rank + d - kept] = axis.dilation;
      space[2 + d] = axis.output;
      axis = {axis.output, axis.output};
    }
    check_shape(kImplicit.name, space);
    Shape shape(space.begin(), space.begin() + 2 + static_cast<std::ptrdiff_t>(rank));
    shape.push_back(channels_ = patches_.channels);
    array_ = aligned(reshape(read_affine(x, indices, space), shape), -1);
    patches_.channels = array_->shape.back();
  }

  // The patches times the transpose of w (groups, filters, all of a filter).
  Expr times_filters(const Expr& w, DType dtype) const {
    const Expr taps = reshape(w, {w->shape[0], w->shape[1], -1, channels_});
    const Expr b =
        reshape(padded_to(taps, -1, is_pointwise() ? patches_.channels : patches_.in_box),
                {w->shape[0], w->shape[1], -1});
    return is_pointwise() ? matmul(matrices(), move_axis(b, 1, 2), dtype) : product(b, dtype, 0);
  }

  // The transpose of y (groups, positions, filters) times the patches, as (groups, filters, taps,
  // channels).
  Expr summed_with(const Expr& y, DType dtype) const {
    const int64_t groups = y->shape[0], filters = y->shape[2];
    const Box wanted = whole_of({groups, filters, patches_.taps(), channels_});
    if (is_pointwise() && getenv("VJ_OWN") == nullptr) {
      const Expr sums = matmul(move_axis(y, 1, 2), matrices(), dtype);
      return slice(reshape(sums, {groups, filters, 1, -1}), wanted);
    }
    const Expr b = aligned(y, 2);
    const int64_t parts =
        choose_parts(implicit_gemm(patches_, b->shape, b->dtype, DType::Float32, 1),
                     ceil_div(y->shape[1], kMaxDepthOnGpu), backend_for(y->device).target());
    const Expr each = reshape(product(b, DType::Float32, parts),
                              {groups, parts, patches_.taps(), -1, b->shape[2]});
    return slice(reshape(move_axis(cast(sum(each, along(1)), dtype), 4, 1),
                         {groups, b->shape[2], patches_.taps(), -1}),
                 wanted);
  }

 private:
  // Then the images are their own patches.
  bool is_pointwise() const {
    return std::ranges::all_of(patches_.axes, [](const WindowAxis& axis) {
      return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 && axis.output == axis.input;
    });
  }

  Expr matrices() const { return reshape(array_, {array_->shape[0], -1, patches_.channels}); }

  Expr product(const Expr& b, DType dtype, int64_t parts) const {
    const Gemm gemm = implicit_gemm(patches_, b->shape, b->dtype, dtype, parts);
    const Shape shape{gemm.batch, gemm.m, gemm.n};
    check_shape(kImplicit.name, shape);
    check_counts(kImplicit.name,
                 {gemm.m, gemm.n, gemm.k, b->shape[0] * patches_.pixels(),
                  gemm.batch * ceil_div(gemm.m, kTileRows) * ceil_div(gemm.n, kBoxSide)});
    ImplicitAttributes attributes{{}, parts, uses_tf32(b)};
    for (const WindowAxis& axis : patches_.axes) {
      check_counts(kImplicit.name,
                   {(axis.output - 1) * axis.stride + axis.span() + std::abs(axis.padding)});
      attributes.windows.push_back(
          {axis.output, axis.taps, axis.stride, axis.dilation, axis.padding});
    }
    return call({&kImplicit, dtype, shape, attributes}, {array_, b});
  }

  Gemm::Patches patches_;
  int64_t channels_;  // before they are aligned
  Expr array_;
};

// As (positions, groups, filters). `w` starts with (groups, filters), or their product.
Expr convolved(const Expr& x, const Expr& w, int64_t groups, const std::vector<WindowAxis>& axes,
               DType dtype) {
  const int64_t depth =
      element_count(sizes_along(axes, &WindowAxis::taps)) * x->shape.back() / groups;
  return move_axis(Images(x, groups, axes).times_filters(reshape(w, {groups, -1, depth}), dtype), 0,
                   1);
}

// With a stride, each input is reached by only every `step`-th tap, from some tap r on. These are
// `count` such r that have equally many taps, so one convolution with a stride of 1 serves them.
// Its position j, for the r that is `first` + i, is the input at start + j * stride + i * dilation.
struct PhaseRun {
  int64_t first, count, step, start;
  WindowAxis axis;
};

std::vector<PhaseRun> phase_runs(const WindowAxis& given) {
  const auto [input, output, taps, stride, dilation, padding] = given;
  const auto floor_div = [&](int64_t n) {
    return n / given.stride - (n % given.stride < 0 ? 1 : 0);
  };
  const int64_t common = std::gcd(stride, dilation), step = stride / common;
  std::vector<PhaseRun> runs;
  for (const auto& [first, end] :
       {std::pair<int64_t, int64_t>(0, taps % step), {taps % step, std::min(step, taps)}}) {
    const int64_t least = -floor_div((end - 1) * dilation - padding);
    const int64_t most = floor_div(input - 1 + padding - first * dilation);
    if (first == end || most < least) continue;
    WindowAxis axis{output, most - least + 1, ceil_div(taps - first, step), 1, dilation / common};
    axis.padding = axis.span() - 1 - least;
    runs.push_back({first, end - first, step, least * stride + first * dilation - padding, axis});
  }
  return runs;
}

// Puts the inputs that these runs reach into `total`, which has zeros there.
Expr with_phases(const Expr& total, const Convolution& c, const std::vector<WindowAxis>& axes,
                 const std::vector<PhaseRun>& runs, const Expr& w, const Expr& y, bool is_first) {
  const size_t rank = axes.size();
  const std::vector<WindowAxis> own = map_to_vector(runs, &PhaseRun::axis);
  Shape counts;
  for (const PhaseRun& run : runs) counts.push_back(run.count);
  const Shape of_weight = concatenated(
      {{c.groups}, counts, {c.channels}, sizes_along(own, &WindowAxis::taps), {c.filters}});
  const Shape of_result = concatenated(
      {{c.batch}, sizes_along(own, &WindowAxis::output), {c.groups}, counts, {c.channels}});
  AffineIndices taps = zero_indices(rank + 2, of_weight),
                places = zero_indices(rank + 2, of_result);
  taps.front().strides.front() = c.filters;
  taps.front().strides.back() = taps.back().strides[rank + 1] = 1;
  places.front().strides.front() = places.back().strides.back() = 1;
  places.back().strides[rank + 1] = c.channels;
  Box box = whole_of(total->shape);
  for (size_t d = 0; d < rank; ++d) {
    const auto& [first, count, step, start, axis] = runs[d];
    taps[1 + d].offset = first + (axis.taps - 1) * step;
    taps[1 + d].strides[1 + d] = 1, taps[1 + d].strides[rank + 2 + d] = -step;
    places[1 + d].offset = start;
    places[1 + d].strides[1 + d] = axes[d].stride;
    places[1 + d].strides[rank + 2 + d] = axes[d].dilation;
    box[1 + d] = {start, axes[d].stride, axis.output};
  }
  const Expr part = convolved(y, read_affine(w, taps, of_weight), c.groups, own, c.dtype);
  if (element_count(counts) == 1) {
    const Expr dense =
        reshape(part, concatenated({{c.batch}, sizes_along(own, &WindowAxis::output), {-1}}));
    return dense->size() == total->size() ? dense : with_slice(total, box, dense);
  }
  const Expr spread = add_affine(reshape(part, of_result), places, total->shape);
  return is_first ? spread : total + spread;
}

Expr input_gradient(const Convolution& c, const std::vector<WindowAxis>& axes, const Expr& w,
                    const Expr& y) {
  const auto all = map_to_vector(axes, phase_runs);
  size_t choices = 1;
  for (const std::vector<PhaseRun>& runs : all) choices *= runs.size();
  Expr total = full(
      concatenated({{c.batch}, sizes_along(axes, &WindowAxis::input), {c.groups * c.channels}}),
      0.0, c.dtype, y->device);
  for (size_t choice = 0; choice < choices; ++choice) {
    std::vector<PhaseRun> chosen;
    for (size_t rest = choice; const std::vector<PhaseRun>& runs : all)
      chosen.push_back(runs[std::exchange(rest, rest / runs.size()) % runs.size()]);
    total = with_phases(total, c, axes, chosen, w, y, choice == 0);
  }
  return total;
}

}  // namespace

Expr implicit_convolution(const Convolution& c, size_t rank, const Expr& first,
                          const Expr& second) {
  const std::vector<WindowAxis> axes(c.axes.end() - static_cast<std::ptrdiff_t>(rank),
                                     c.axes.end());
  if (c.computes == Convolution::kOutput) return convolved(first, second, c.groups, axes, c.dtype);
  if (c.computes == Convolution::kInput) return input_gradient(c, axes, first, second);
  const Expr seeds = move_axis(reshape(second, {-1, c.groups, c.filters}), 1, 0);
  return Images(first, c.groups, axes).summed_with(seeds, c.dtype);
}

}  // namespace vj
