#include "codegen/arguments.h"
#include "ops/linalg/routines.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

struct FourierAttributes : FourierTransform {
  VJ_ATTRIBUTES(kind, dtype, batch, sizes)
};

Launch copy_spectrum(const CallSite& site, const FourierTransform& transform, Argument to) {
  constexpr int kEach = 4;
  const int64_t size = element_count(site.inputs[0].shape), items = ceil_div(size, kEach);
  Launch copy = each_item(site, "hermitian", "hermitian_copy",
                          strf("HermitianCopy<{}, {}, {}>", info(transform.dtype).kernel_type,
                               info(index_type(size)).kernel_type, kEach),
                          items);
  copy.arguments = {site.inputs[0].argument, to};
  add_literals(copy.arguments, {items, size});
  const Shape sides = concatenated({{1, 1}, transform.spectrum()});
  for (const int64_t side : std::span(sides).last(3))
    add_literals(copy.arguments, {side, magic_of(side)});
  add_literals(copy.arguments, {1 - transform.sizes.back() % 2});
  return copy;
}

// The CPU's runs the host's code, so it counts as too long to keep the host's lock.
Launches lower_transform(const CallSite& site) {
  const FourierTransform transform = site.attributes.as<FourierAttributes>();
  Launches made;
  Argument input = site.inputs[0].argument;
  if (site.target.is_cuda() && transform.kind == FourierTransform::Kind::ToReal) {
    input = made.reserve(element_count(site.inputs[0].shape) * size_of(transform.dtype));
    made.launches.push_back(copy_spectrum(site, transform, input));
  }
  made.launches.push_back({.routine = LibraryCall(transform),
                           .arguments = {input, site.output.argument},
                           .work = site.target.is_cuda() ? element_count(site.output.shape)
                                                         : static_cast<int64_t>(kMostWork)});
  return made;
}

std::vector<Mapped> map_transform(const MappedCall& m) {
  FourierTransform transform = m.attributes<FourierAttributes>();
  transform.batch *= m.size;
  return {reshape(fourier_transform(transform, m[0].value), m.shape())};
}

constexpr Op kFourier{.name = "fft",
                      .kind = Kind::Call,
                      .lower = lower_transform,
                      .needs_alignment = true,
                      .vmap = map_transform};

}  // namespace

Expr fourier_transform(const FourierTransform& transform, const Expr& x) {
  const bool to_real = transform.kind == FourierTransform::Kind::ToReal;
  const int64_t signal = transform.batch * element_count(transform.sizes),
                spectrum = transform.batch * element_count(transform.spectrum());
  ensure(x->dtype == transform.input_type() && signal > 0 &&
             x->size() == (to_real ? spectrum : signal) && transform.sizes.size() <= 3,
         "the array that a transform takes");
  const ScopedMode mode(grad_enabled, false);
  return call({&kFourier,
               transform.output_type(),
               {to_real ? signal : spectrum},
               FourierAttributes{transform}},
              {flatten(x)});
}

}  // namespace vj
