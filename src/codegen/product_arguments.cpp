#include "codegen/product_arguments.h"

#include "codegen/arguments.h"

namespace vj {
namespace {

// Of an operand of `rows` x `columns`.
TensorMap map_of_matrices(const Gemm& gemm, const Gemm::Operand& operand, int64_t rows,
                          int64_t columns) {
  if (operand.transposed) std::swap(rows, columns);
  const bool is_stack = operand.batch_stride != 0;
  const int bytes = size_of(gemm.dtype);
  return {0,
          bytes,
          {columns, rows, is_stack ? gemm.matrices() : 1},
          {operand.leading * bytes,
           (is_stack ? operand.batch_stride : operand.leading * rows) * bytes}};
}

TensorMap map_of_images(const Gemm& gemm, const Gemm::Patches& patches) {
  const int bytes = size_of(gemm.dtype);
  TensorMap map{0,
                bytes,
                {patches.channels},
                {patches.channels * bytes},
                gemm.a.transposed ? kBoxSide : kTileRows,
                kLineOfBoxBytes / gemm.halves()};
  for (auto axis = patches.axes.rbegin(); axis != patches.axes.rend(); ++axis) {
    map.sizes.push_back(axis->input);
    map.strides.push_back(map.strides.back() * axis->input);
    map.traversals.push_back(traversal_of(*axis));
  }
  map.sizes.push_back(gemm.whole_products() * patches.images);
  return map;
}

void add_patches(std::vector<Argument>& words, Gemm::Patches patches) {
  const int64_t boxes = ceil_div(patches.channels, patches.in_box);
  add_literals(words, {patches.images, patches.channels, boxes, magic_of(boxes)});
  std::ranges::reverse(patches.axes);
  patches.axes.resize(kMaxPatchAxes);
  for (const auto& [input, output, taps, stride, dilation, padding] : patches.axes) {
    add_literals(
        words, {output, magic_of(output), taps, magic_of(taps), input, stride, dilation, padding});
  }
}

// `columns` are those of the weight for each tap.
void add_phases(std::vector<Argument>& words, const Gemm::Patches& patches, int64_t columns) {
  for (size_t d = 0; d < kMaxPatchAxes; ++d) {
    const auto axis_of = [&](const std::vector<Convolution::Axis>& axes) {
      return d < axes.size() ? axes.rbegin()[static_cast<std::ptrdiff_t>(d)] : Convolution::Axis{};
    };
    const auto [input, output, taps, stride, dilation, padding] = axis_of(patches.transposes);
    const int64_t fewer = taps / stride, least = std::max<int64_t>(fewer, 1);
    const int64_t shift = floor_div(padding, stride);
    add_literals(words, {stride, magic_of(stride), least, magic_of(least), fewer + 1,
                         magic_of(fewer + 1), fewer, taps % stride, padding - shift * stride,
                         shift + axis_of(patches.axes).padding, dilation, input, columns});
    columns *= taps;
  }
}

}  // namespace

void add_product_arguments(Launch& launch, const ProductSchedule& product,
                           std::span<const Argument> arrays) {
  const Gemm& gemm = product.gemm;
  const auto operand = [&](int i) {
    const bool is_read = i <= product.products && !product.prologues[i];
    return is_read ? arrays[product.is_transposed ? 1 - i : i] : Argument{};
  };
  const bool has_phases = gemm.grouping == Grouping::Phases;
  std::vector<Argument>& words = launch.arguments;
  if (product.loop == MainLoop::Wgmma) {
    launch.tensor_maps = {
        gemm.patches ? map_of_images(gemm, *gemm.patches)
                     : map_of_matrices(gemm, gemm.a, gemm.m, gemm.k),
        map_of_matrices(gemm, gemm.b, has_phases ? gemm.patches.value().channels : gemm.k,
                        has_phases ? gemm.b.leading : gemm.n)};
    launch.tensor_maps.back().lines =
        has_phases ? kBoxSide / gemm.halves()
                   : columns_of_box(product.columns, product.cluster, gemm.b.transposed);
    if (product.products > 1) launch.tensor_maps.push_back(launch.tensor_maps.back());
    for (int i = 0; i <= product.products; ++i) {
      launch.tensor_maps[i].first_word = words.size();
      words.push_back(operand(i));
      words.resize(words.size() + kTensorMapWords - 1);
    }
  }
  words.push_back(operand(0));
  add_literals(words, {gemm.a.leading, gemm.a.batch_stride});
  words.push_back(operand(1));
  add_literals(words, {gemm.b.leading, gemm.b.batch_stride});
  words.push_back(operand(2));
  add_literals(words,
               {gemm.batch, gemm.tiled_rows(), gemm.n, gemm.k, product.strip,
                product.loop == MainLoop::Skinny ? product.splits : gemm.groups, gemm.part()});
  const std::span<const Argument> others = arrays.subspan(3);
  words.push_back(others.size() == 1 ? others.front() : Argument{});  // the ends
  for (size_t i = 0; i < gemm.scales.size(); ++i) {
    words.push_back(others[i]);
    add_literals(words, {gemm.scales[i][0], gemm.scales[i][1], gemm.scales[i][2]});
  }
  if (gemm.scales.empty()) add_literals(words, {0, 0});
  gemm.patches ? add_patches(words, *gemm.patches) : add_literals(words, {0});
  has_phases ? add_phases(words, gemm.patches.value(), gemm.b.leading / gemm.patches.value().taps())
             : add_literals(words, {0});
}

}  // namespace vj
