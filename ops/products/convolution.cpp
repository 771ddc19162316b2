// Convolution, with the channels last. sum(output * convolve(input, weight)) is linear in each of
// its three arrays, and the op gives its derivative for any one of them. So the op is also its own
// gradient, and the transposed convolution.
#include "ops/products/products.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

// The weight is a sum over all positions. It is taken in parts, which keeps it accurate and gives
// threads their own work. A part is long enough that all of them are smaller than the output.
constexpr int64_t kLeastPositionsInPart = 4096, kPositionsPerTerm = 8;

constexpr double kMaxReach = 0x1p62;  // elements, from one end of the padding to the other

// The input, weight and output, given the one that is computed and the others in order.
template <class T>
std::array<T, 3> in_roles(Convolution::Array computes, T computed, T first, T second) {
  if (computes == Convolution::kInput) return {computed, first, second};
  if (computes == Convolution::kWeight) return {first, computed, second};
  return {first, second, computed};
}

Convolution geometry(const ConvolutionAttributes& given, DType dtype, const Shape& computed,
                     const Shape& first, const Shape& second) {
  const auto [input, weight, output] = in_roles(given.computes, computed, first, second);
  Convolution c{
      dtype, given.computes, input[0], given.groups, weight.back(), output.back() / given.groups,
      {}};
  size_t d = 1;
  for (const auto& [stride, dilation, padding] : given.slides) {
    c.axes.end()[d - 1 - given.slides.size()] = {input[d], output[d], weight[d],
                                                 stride,   dilation,  padding};
    ++d;
  }
  if (given.computes == Convolution::kWeight)
    c.parts =
        ceil_div(c.positions(), std::max(kLeastPositionsInPart, kPositionsPerTerm * c.depth()));
  return c;
}

Launches lower_convolution(const CallSite& site) {
  const CallOperand &first = site.inputs[0], &second = site.inputs[1];
  const Convolution c = geometry(site.attributes.as<ConvolutionAttributes>(), site.output.dtype,
                                 site.output.shape, first.shape, second.shape);
  const auto arrays = in_roles(c.computes, site.output.argument, first.argument, second.argument);
  Launch launch{c, {arrays.begin(), arrays.end()}};
  launch.work = c.positions() * c.groups * c.filters * c.depth();
  return launch;
}

Exprs convolution_gradient(const Backward& b) {
  auto attributes = b.attributes<ConvolutionAttributes>();
  const Convolution::Array computed = attributes.computes;
  const Expr seed = b.seed->device.is_cuda()
                        ? cast(b.seed, promote("convolution", b[0]->dtype, b[1]->dtype))
                        : b.seed;
  attributes.widens = false;
  Exprs gradients(2);
  for (const int i : {0, 1}) {
    if (!b.wanted[i]) continue;
    const auto role = [&](int input) { return input < computed ? input : input + 1; };
    attributes.computes = static_cast<Convolution::Array>(role(i));
    const Expr& other = b[1 - i];
    gradients[i] = role(1 - i) < computed ? convolution(attributes, b[i]->shape, other, seed)
                                          : convolution(attributes, b[i]->shape, seed, other);
  }
  return gradients;
}

// Any two of the three arrays have an axis that the third lacks: the images, the filters or the
// channels. The batch joins that of the two that have it, or the groups if all three do.
std::vector<Mapped> map_convolution(const MappedCall& m) {
  auto attributes = m.attributes<ConvolutionAttributes>();
  const Convolution::Array computes = attributes.computes;
  if (m.wants_total && computes == Convolution::kWeight && m[0].is_batched && m[1].is_batched)
    return {{convolution(attributes, m.node.shape, fold_batch(m[0].value, 0),
                         fold_batch(m[1].value, 0)),
             false}};
  const auto [has_input, has_weight, has_output] =
      in_roles(computes, true, m[0].is_batched, m[1].is_batched);
  const auto last = static_cast<int>(m.node.rank()) - 1;
  const int64_t groups = attributes.groups;
  // For each array: the axis, and the factor of it that comes before the batch.
  std::array<std::pair<int, int64_t>, 3> places{{{last, 1}, {0, 1}, {last, 1}}};
  if (!has_weight) {
    places[Convolution::kInput] = places[Convolution::kOutput] = {0, 1};
  } else if (!has_input) {
    places[Convolution::kWeight] = {0, groups};
    places[Convolution::kOutput] = {last, groups};
  } else if (!has_output) {
    places[Convolution::kInput] = {last, groups};
    places[Convolution::kWeight] = {last, 1};
  } else {
    attributes.groups *= m.size;
  }
  const auto operand = [&](int i) {
    const auto [axis, outer] = places[i < computes ? i : i + 1];
    return m[i].is_batched ? fold_batch(m[i].value, axis, outer) : m[i].value;
  };
  const auto [axis, outer] = places[computes];
  Shape shape = m.node.shape;
  shape[axis] *= m.size;
  return {
      unfold_batch(convolution(attributes, shape, operand(0), operand(1)), m.size, axis, outer)};
}

// The first is only ever part of the second, whose rule maps both.
constexpr Op kBlocks{
    .name = "convolution", .kind = Kind::Call, .lower = lower_convolution, .vmap = refuse_to_map};
constexpr Op kConvolution{.name = "convolution",
                          .kind = Kind::Composite,
                          .gradient = convolution_gradient,
                          .vmap = map_convolution};

}  // namespace

Expr convolution(const ConvolutionAttributes& attributes, const Shape& shape, const Expr& first,
                 const Expr& second) {
  const std::string_view op = kConvolution.name;
  check_shape(op, shape);
  const bool cuda = first->device.is_cuda();
  const DType common = promote(op, first->dtype, second->dtype);
  const DType dtype = cuda && !attributes.widens ? common : arithmetic_type(common);
  if (element_count(shape) == 0 || first->size() == 0 || second->size() == 0)
    return constant_of({first, second}, shape, 0.0, dtype);
  const Convolution c = geometry(attributes, dtype, shape, first->shape, second->shape);
  check_between(op, "the size of a filter", c.depth(), 1, INT32_MAX);
  check_between(op, "the number of channels", c.groups * c.channels, 1, INT32_MAX);
  double reach = static_cast<double>(c.batch * c.groups * c.channels);  // a bound on each offset
  for (const Convolution::Axis& axis : c.axes) {
    reach *= static_cast<double>(std::max(axis.input, axis.span()) + std::abs(axis.padding)) +
             static_cast<double>(axis.output - 1) * static_cast<double>(axis.stride);
  }
  if (reach > kMaxReach) fail(ErrorKind::Value, "{}: the padded input is too large", op);
  check_between(op, "the number of filters", c.groups * c.filters, 1, INT32_MAX);
  return composite(kConvolution, {first, second}, attributes, [&] {
    if (cuda)
      return reshape(implicit_convolution(c, attributes.slides.size(), cast(first, common),
                                          cast(second, common)),
                     shape);
    Shape stacked = shape;
    stacked[0] *= c.parts;
    const Expr y =
        call({&kBlocks, dtype, stacked, attributes}, {cast(first, dtype), cast(second, dtype)});
    return c.parts == 1 ? y : reshape(sum(reshape(y, {c.parts, -1}), {Dims{0}}), shape);
  });
}

}  // namespace vj
