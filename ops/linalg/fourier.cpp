#include "ops/linalg/routines.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

struct FourierAttributes : FourierTransform {
  VJ_ATTRIBUTES(kind, dtype, batch, sizes)
};

// The CPU's runs the host's code, so it counts as too long to keep the host's lock.
Launches lower_transform(const CallSite& site) {
  const FourierTransform transform = site.attributes.as<FourierAttributes>();
  Launches made;
  Argument input = site.inputs[0].argument;
  if (site.target.is_cuda() && transform.kind == FourierTransform::Kind::ToReal) {
    const int64_t items = element_count(site.inputs[0].shape);
    const Shape sides = concatenated({{1, 1}, transform.spectrum()});
    Launch& copy = made.launches.emplace_back(
        each_item(site, "hermitian", "hermitian_copy",
                  strf("HermitianCopy<{}>", info(transform.dtype).kernel_type), items));
    copy.arguments = {input};
    copy.arguments.push_back(input = made.reserve(items * size_of(transform.dtype)));
    for (const int64_t word :
         {items, sides.end()[-3], sides.end()[-2], sides.back(), 1 - transform.sizes.back() % 2})
      copy.arguments.push_back(Argument::literal(word));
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
  const bool from_real = transform.kind == FourierTransform::Kind::FromReal,
             to_real = transform.kind == FourierTransform::Kind::ToReal;
  const int64_t signal = transform.batch * element_count(transform.sizes),
                spectrum = transform.batch * element_count(transform.spectrum());
  const DType real = part_type(transform.dtype);
  ensure(x->dtype == (from_real ? real : transform.dtype) && signal > 0 &&
             x->size() == (to_real ? spectrum : signal) && transform.sizes.size() <= 3,
         "the array that a transform takes");
  const ScopedMode mode(grad_enabled, false);
  return call({&kFourier,
               to_real ? real : transform.dtype,
               {to_real ? signal : spectrum},
               FourierAttributes{transform}},
              {flatten(x)});
}

}  // namespace vj
