// Convolution on a GPU, as products whose left operand is patches that are not stored.
//
//   the output  patches @ weight'
//   the weight  patches' @ output, summed in parts so that its few tiles fill the GPU
//   the input   for each phase, the output's patches @ its taps of the weight
#include "backend/backend.h"
#include "ops/products/products.h"
#include "ops/transform/vmap.h"
#include "schedule/cuda/split_k.h"

namespace vj {
namespace {

using WindowAxis = Convolution::Axis;
using WindowAxes = std::vector<WindowAxis>;

// Channels that fill less than one part in so many of a box would be mostly padding. So their taps
// along an axis are stored as further channels. Without a kernel for the dtype, all the taps are.
constexpr int64_t kEmptiestBox = 4;

struct ImplicitAttributes {
  struct Window {
    int64_t size, taps, stride, dilation, padding;  // the first is of the array with no patches

    VJ_ATTRIBUTES(size, taps, stride, dilation, padding)
  };
  Convolution::Array computes;
  std::vector<Window> windows;
  int64_t parts;
  bool tf32;

  VJ_ATTRIBUTES(computes, windows, parts, tf32)
};

// The channels of a box of patches. Half a line saves padding, but TMA is slow on many such that
// are not aligned.
int64_t channels_in_box(int64_t channels, DType dtype) {
  const int64_t half = terms_of_step(size_of(dtype)) / 2, halves = ceil_div(channels, half);
  const int64_t stored = round_up(channels, kVectorBytes / size_of(dtype));
  const bool is_quick = halves == 1 || stored % half == 0 || dtype == DType::Float32;
  return halves % 2 == 1 && is_quick ? half : 2 * half;
}

// How the phases of a transposed convolution move over its output: see Gemm::Patches.
WindowAxis axis_of_phases(const WindowAxis& axis) {
  const int64_t lowest = -floor_div(axis.span() - 1 - axis.padding, axis.stride);
  const int64_t highest = -floor_div(-axis.padding, axis.stride);
  return {axis.output, ceil_div(axis.input, axis.stride), highest - lowest + 1, 1, 1, -lowest};
}

// The images are (groups * batch, ..., channels). Beside them, `b` is one of these:
//
//   for the output  (groups, filters, the patches' columns)
//   for the weight  (groups, positions, filters)
//   for the input   (groups, channels of the images, taps * aligned channels of the input)
Gemm implicit_gemm(const ImplicitAttributes& given, const Shape& images, const Shape& b,
                   DType dtype) {
  const int64_t groups = b[0], is_stack = groups > 1 ? 1 : 0;
  Gemm::Patches patches{
      images[0] / groups, images.back(), channels_in_box(images.back(), dtype), {}};
  Gemm gemm{
      .dtype = dtype, .result = dtype, .batch = groups, .m = patches.images, .tf32 = given.tf32};
  for (const auto& [size, taps, stride, dilation, padding] : given.windows) {
    const int64_t own = images[1 + patches.axes.size()];
    gemm.m *= size;
    if (given.computes != Convolution::kInput) {
      patches.axes.push_back({own, size, taps, stride, dilation, padding});
      continue;
    }
    patches.transposes.push_back({size, own, taps, stride, dilation, padding});
    patches.axes.push_back(axis_of_phases(patches.transposes.back()));
    gemm.grouping = Grouping::Phases, gemm.groups *= stride;
  }
  gemm.n = given.computes == Convolution::kOutput ? b[1] : b[2];
  gemm.k = patches.columns();
  if (given.computes == Convolution::kWeight) {
    std::swap(gemm.m, gemm.k);
    gemm.grouping = Grouping::Parts, gemm.groups = given.parts, gemm.batch *= given.parts;
  }
  gemm.a = {given.computes == Convolution::kWeight, patches.channels,
            is_stack * patches.pixels() * patches.channels};
  gemm.b = {given.computes == Convolution::kOutput, b[2], is_stack * b[1] * b[2]};
  gemm.patches = std::move(patches);
  return gemm;
}

Launches lower_implicit(const CallSite& site) {
  const CallOperand& images = site.inputs[0];
  Gemm gemm = implicit_gemm(site.attributes.as<ImplicitAttributes>(), images.shape,
                            site.inputs[1].shape, images.dtype);
  gemm.result = site.output.dtype, gemm.n = site.output.shape[2];
  return launch_of(gemm, site);
}

// It is only ever part of a `convolution`, whose rule maps both.
constexpr Op kImplicit{.name = "convolution",
                       .kind = Kind::Call,
                       .lower = lower_implicit,
                       .needs_alignment = true,
                       .is_product = true,
                       .vmap = refuse_to_map};

// It has `columns` columns, and as many matrices as `b`, or parts of those.
Expr implicit_product(Convolution::Array computes, const WindowAxes& axes, const Expr& images,
                      const Expr& b, int64_t columns, DType dtype) {
  ImplicitAttributes attributes{computes, {}, 1, uses_tf32(b)};
  for (const WindowAxis& axis : axes) {
    const int64_t reach = std::max(axis.input, (axis.output - 1) * axis.stride + axis.span());
    check_counts(kImplicit.name, {reach, std::abs(axis.padding)});
    attributes.windows.push_back({computes == Convolution::kInput ? axis.input : axis.output,
                                  axis.taps, axis.stride, axis.dilation, axis.padding});
  }
  Gemm gemm = implicit_gemm(attributes, images->shape, b->shape, b->dtype);
  gemm.result = dtype, gemm.n = columns;
  if (computes == Convolution::kWeight) {
    attributes.parts =
        choose_parts(gemm, ceil_div(gemm.k, kMaxDepthOnGpu), backend_for(b->device).target());
  }
  const Shape shape{gemm.batch * attributes.parts, gemm.m, columns};
  check_shape(kImplicit.name, shape);
  check_counts(kImplicit.name,
               {shape[0] * gemm.m, gemm.k, b->shape[2], images->size() / images->shape.back(),
                shape[0] * gemm.phases() * ceil_div(gemm.tiled_rows(), kTileRows) *
                    ceil_div(columns, kBoxSide)});
  return call({&kImplicit, dtype, shape, attributes}, {images, b});
}

Shape sizes_along(const WindowAxes& axes, int64_t WindowAxis::*size) {
  Shape sizes;
  for (const WindowAxis& axis : axes) sizes.push_back(axis.*size);
  return sizes;
}

// Then the images are their own patches.
bool is_pointwise(const WindowAxes& axes) {
  return std::ranges::all_of(axes, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 && axis.output == axis.input;
  });
}

// From (..., groups * channels) to (groups, all the rest, channels), and back.
Expr by_group(const Expr& x, int64_t groups) {
  const int64_t channels = x->shape.back() / groups;
  return groups == 1 ? reshape(x, {1, -1, channels})
                     : move_axis(reshape(x, {-1, groups, channels}), 1, 0);
}
Expr by_position(const Expr& y) { return y->shape[0] == 1 ? y : move_axis(y, 0, 1); }

// As the kernels read them: (groups * batch, ..., aligned channels).
Expr as_images(const Expr& x, int64_t groups) {
  if (groups == 1) return aligned(x, -1);
  Shape shape = x->shape;
  shape.front() *= groups, shape.back() /= groups;
  return aligned(reshape(by_group(x, groups), std::move(shape)), -1);
}

// From (batch, ..., groups, taps of the axes from `first` on, channels) to a convolution's input.
// Those axes have a place for each position.
AffineIndices taps_in_input(const Convolution& c, const WindowAxes& axes, size_t first,
                            Shape& space) {
  const size_t rank = axes.size();
  space = {c.batch};
  for (size_t d = 0; d < rank; ++d) space.push_back(d < first ? axes[d].input : axes[d].output);
  space.push_back(c.groups);
  for (size_t d = first; d < rank; ++d) space.push_back(axes[d].taps);
  space.push_back(c.channels);
  check_shape(kImplicit.name, space);
  AffineIndices indices(rank + 2, {0, Dims(space.size(), 0)});
  indices.front().strides.front() = indices.back().strides.back() = 1;
  indices.back().strides[1 + rank] = c.channels;
  for (size_t d = 0; d < rank; ++d) {
    auto& [offset, steps] = indices[1 + d];
    steps[1 + d] = d < first ? 1 : axes[d].stride;
    if (d >= first) offset = -axes[d].padding, steps[2 + rank + d - first] = axes[d].dilation;
  }
  return indices;
}

// A convolution's input, with the taps of some axes as further channels if need be.
struct Images {
  Expr array;
  WindowAxes axes;
  int64_t channels, taps = 1;

  Images(const Convolution& c, WindowAxes given, const Expr& x)
      : array(x), axes(std::move(given)), channels(c.channels) {
    const int64_t least =
        has_own_products(x) ? terms_of_step(size_of(x->dtype)) / kEmptiestBox : INT64_MAX;
    size_t kept = axes.size();
    for (; kept > 0 && channels < least; --kept) channels *= axes[kept - 1].taps;
    if (kept < axes.size()) {
      Shape space;
      const AffineIndices indices = taps_in_input(c, axes, kept, space);
      array = read_affine(x, indices, space);
      space.resize(1 + axes.size());
      array = reshape(array, concatenated({space, {-1}}));
    }
    for (size_t d = 0; d < axes.size(); ++d) {
      if (d >= kept) axes[d] = {axes[d].output, axes[d].output};
      taps *= axes[d].taps;
    }
  }
};

Expr output_of(const Convolution& c, const Images& x, const Expr& weight) {
  if (is_pointwise(x.axes)) {
    const Expr w = reshape(weight, {c.groups, c.filters, -1});
    return by_position(
        matmul(aligned(by_group(x.array, c.groups), -1), move_axis(aligned(w, -1), 1, 2), c.dtype));
  }
  const int64_t in_box = channels_in_box(x.channels, weight->dtype);
  const Expr w =
      x.channels % in_box == 0 ? weight : padded_to(reshape(weight, {-1, x.channels}), 1, in_box);
  return by_position(implicit_product(Convolution::kOutput, x.axes, as_images(x.array, c.groups),
                                      reshape(w, {c.groups, c.filters, -1}), c.filters, c.dtype));
}

// Over so many positions, the library would need a batch of parts too.
Expr weight_gradient(const Convolution& c, const Images& x, const Expr& y) {
  const Expr seeds = by_group(y, c.groups);
  if (is_pointwise(x.axes) &&
      (c.positions() <= kMaxDepthOnGpu || x.axes.empty() || !has_own_products(y))) {
    const Expr sums =
        matmul(move_axis(seeds, 1, 2), aligned(by_group(x.array, c.groups), -1), c.dtype);
    return slice(sums, 2, 0, x.channels);
  }
  const Expr each = implicit_product(Convolution::kWeight, x.axes, as_images(x.array, c.groups),
                                     aligned(seeds, 2), c.filters, DType::Float32);
  const Expr sums =
      sum(reshape(each, {c.groups, each->shape[0] / c.groups, x.taps, -1, c.filters}), along(1));
  return slice(move_axis(cast(sums, c.dtype), 4, 1), 4, 0, x.channels);
}

Expr input_gradient(const Convolution& c, const WindowAxes& axes, const Expr& weight,
                    const Expr& y) {
  const auto has_phases = [](const WindowAxis& axis) {
    return axis.stride == 1 || (axis.dilation == 1 && axis.stride <= 2 * axis.input);
  };
  if (!is_pointwise(axes) && has_own_products(y) && std::ranges::all_of(axes, has_phases)) {
    const Expr w = aligned(reshape(aligned(weight, -1), {c.groups, c.filters, -1}), 1);
    return by_position(implicit_product(Convolution::kInput, axes, as_images(y, c.groups), w,
                                        c.channels, c.dtype));
  }
  const Expr seeds = by_group(y, c.groups), w = reshape(weight, {c.groups, c.filters, -1});
  if (is_pointwise(axes)) return by_position(matmul(seeds, w, c.dtype));
  Shape space;
  const AffineIndices indices = taps_in_input(c, axes, 0, space);
  const Expr patches = reshape(by_position(matmul(seeds, w, arithmetic_type(c.dtype))), space);
  const Shape shape =
      concatenated({{c.batch}, sizes_along(axes, &WindowAxis::input), {c.groups * c.channels}});
  return cast(add_affine(patches, indices, shape), c.dtype);
}

}  // namespace

Expr implicit_convolution(const Convolution& c, size_t rank, const Expr& first,
                          const Expr& second) {
  WindowAxes axes(c.axes.end() - static_cast<std::ptrdiff_t>(rank), c.axes.end());
  for (WindowAxis& axis : axes) {  // neither may count, and either may be huge
    if (axis.output == 1) axis.stride = 1;
    if (axis.taps == 1) axis.dilation = 1;
  }
  if (c.computes == Convolution::kInput) return input_gradient(c, axes, first, second);
  const Images x(c, std::move(axes), first);
  return c.computes == Convolution::kOutput ? output_of(c, x, second)
                                            : weight_gradient(c, x, second);
}

}  // namespace vj
