// A stable radix sort and a binary search (common/sort.h), which other ops build on.
#include "codegen/arguments.h"
#include "ops/support.h"

namespace vj {
namespace {

constexpr int kDigitBits = 8;
constexpr int64_t kDigits = 1 << kDigitBits;
constexpr int64_t kChunk = 2048;   // keys that one warp or task takes, against kDigits counters
constexpr int kSortThreads = 128;  // as in codegen_templates/cuda/sort.h

// Both passes take their inputs, their output, and then how the keys are cut into chunks.
Launch lower_pass(const CallSite& site, std::string_view name, std::string_view instance) {
  const bool cuda = site.target.is_cuda();
  const int64_t size = site.inputs[0].shape[0];
  const int64_t chunks = ceil_div(size, kChunk);
  Launch launch{instantiate(cuda, "sort", name, instance)};
  for (const CallOperand& input : site.inputs) launch.arguments.push_back(input.argument);
  launch.arguments.insert(launch.arguments.end(),
                          {site.output.argument, Argument::literal(size), Argument::literal(kChunk),
                           Argument::literal(chunks)});
  launch.threads = cuda ? kSortThreads : 1;
  launch.blocks = cuda ? ceil_div(chunks, kSortThreads / kWarp) : chunks;
  launch.work = 4 * size;
  return launch;
}

Launch lower_search(const CallSite& site) {
  const int64_t probes = site.output.shape[0];
  Launch launch = each_item(site, "sort", "lower_bound", "LowerBound", probes);
  launch.arguments = {site.inputs[0].argument, site.inputs[1].argument, site.output.argument,
                      Argument::literal(site.inputs[0].shape[0]), Argument::literal(probes)};
  launch.work = 32 * probes;
  return launch;
}

constexpr Op kCount{"radix_count", Kind::Call, nullptr, {}, 1, [](const CallSite& site) {
                      return lower_pass(site, "radix_count", "RadixCount");
                    }};
constexpr Op kPlace{"radix_place", Kind::Call, nullptr, {}, 1, [](const CallSite& site) {
                      return lower_pass(site, "radix_place", "RadixPlace");
                    }};
constexpr Op kLowerBound{"lower_bound", Kind::Call, nullptr, {}, 1, lower_search};

}  // namespace

Expr argsort(const Expr& keys, int bits) {
  const int64_t size = keys->size();
  Expr order = iota(size, keys->device);
  for (int shift = 0; shift < bits && size > 1; shift += kDigitBits) {
    const Expr sorted = shift == 0 ? keys : gather(keys, order, 0);
    const Expr digits = cast(binary("bitwise_right_shift", sorted, shift), DType::UInt8);
    const Expr counts = call({&kCount, DType::Int64, {kDigits * ceil_div(size, kChunk)}}, {digits});
    order = call({&kPlace, DType::Int64, {size}}, {digits, cumsum(counts, 0, false, true), order});
  }
  return order;
}

Expr lower_bound(const Expr& keys, const Expr& probes) {
  if (keys->size() == 0) return full(probes->shape, false, DType::Int64, probes->device);
  return call({&kLowerBound, DType::Int64, probes->shape},
              {cast(keys, DType::Int64), cast(probes, DType::Int64)});
}

}  // namespace vj
