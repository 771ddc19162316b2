#include "codegen/product_arguments.h"

#include "codegen/arguments.h"

namespace vj {
namespace {

// Of an operand of `rows` x `columns`, whose words start at number `first_word`.
TensorMap map_of_matrices(size_t first_word, const Gemm& gemm, const Gemm::Operand& operand,
                          int64_t rows, int64_t columns) {
  if (operand.transposed) std::swap(rows, columns);
  const bool is_stack = operand.batch_stride != 0;
  const int64_t count = gemm.grouping == Grouping::Rows ? gemm.groups : gemm.whole_products();
  const int bytes = size_of(gemm.dtype);
  return {first_word,
          bytes,
          {columns, rows, is_stack ? count : 1},
          {operand.leading * bytes,
           (is_stack ? operand.batch_stride : operand.leading * rows) * bytes}};
}

TensorMap map_of_images(const Gemm& gemm, const Gemm::Patches& patches) {
  const int bytes = size_of(gemm.dtype);
  TensorMap map{0,
                bytes,
                {patches.channels},
                {patches.channels * bytes},
                gemm.a.transposed ? kBoxSide : kTileRows};
  for (auto axis = patches.axes.rbegin(); axis != patches.axes.rend(); ++axis) {
    map.sizes.push_back(axis->input);
    map.strides.push_back(map.strides.back() * axis->input);
    map.traversals.push_back(traversal_of(*axis));
  }
  map.sizes.push_back(gemm.whole_products() * patches.images);
  return map;
}

void add_literals(std::vector<Argument>& words, std::initializer_list<int64_t> values) {
  for (const int64_t value : values) words.push_back(Argument::literal(value));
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

}  // namespace

void add_product_arguments(Launch& launch, const ProductSchedule& product,
                           std::span<const Argument> arrays) {
  const Gemm& gemm = product.gemm;
  const Argument a = arrays[product.is_transposed ? 1 : 0],
                 b = arrays[product.is_transposed ? 0 : 1];
  const auto extra = [&](size_t i) { return i + 3 < arrays.size() ? arrays[i + 3] : Argument{}; };
  std::vector<Argument>& words = launch.arguments;
  if (product.loop == MainLoop::Wgmma) {
    launch.tensor_maps = {gemm.patches ? map_of_images(gemm, *gemm.patches)
                                       : map_of_matrices(0, gemm, gemm.a, gemm.m, gemm.k),
                          map_of_matrices(kTensorMapWords, gemm, gemm.b, gemm.k, gemm.n)};
    words.resize(2 * kTensorMapWords);
    words[0] = a, words[kTensorMapWords] = b;
  }
  words.push_back(a);
  add_literals(words, {gemm.a.leading, gemm.a.batch_stride});
  words.push_back(b);
  add_literals(words, {gemm.b.leading, gemm.b.batch_stride, gemm.batch, gemm.m, gemm.n, gemm.k,
                       product.strip, gemm.groups, gemm.part()});
  words.insert(words.end(), {extra(0), extra(0), extra(1)});  // the ends, or the scales
  add_patches(words, gemm.patches.value_or(Gemm::Patches{0, 1, 1, {}}));
}

}  // namespace vj
