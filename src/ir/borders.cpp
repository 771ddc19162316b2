#include "ir/borders.h"

#include <algorithm>

#include "ir/address.h"

namespace vj {
namespace {

constexpr size_t kMaxBorderParts = 8;

// An input of an Insert, as a view of `source`.
struct ViewedPart {
  int source;
  Layout layout;
  Range place = {};  // along the axis that the parts are joined on
};

ViewedPart viewed_part(const Graph& graph, int input, const std::function<bool(int)>& is_inlined,
                       std::vector<int>& views) {
  const Shape& shape = graph[input].shape;
  ViewedPart part{input, {0, row_major_strides(shape)}};
  while (graph[part.source].is_view() && is_inlined(part.source)) {
    const GraphNode& view = graph[part.source];
    std::optional<Layout> deeper = compose(shape, part.layout, view.shape, view_map(view));
    if (!deeper) break;
    views.push_back(part.source);
    part = {view.inputs[0], std::move(*deeper)};
  }
  return part;
}

// Whether it is whole on every other axis, and there lies as `model` does.
bool differs_only_along(size_t axis, const ViewedPart& part, const ViewedPart& model,
                        const Box& slice, const Shape& shape) {
  for (size_t d = 0; d < shape.size(); ++d) {
    if (d != axis && shape[d] > 1 &&
        (slice[d].count != shape[d] || slice[d].step != 1 ||
         part.layout.strides[d] != model.layout.strides[d]))
      return false;
  }
  return part.source == model.source && (slice[axis].step == 1 || slice[axis].count == 1);
}

bool describes(const Extension& extension, const ViewedPart& part) {
  const int64_t first = part.place.start + extension.shift;
  const std::optional<Linear> index =
      linear_part(extension.border, extension.size, first, first + part.place.count - 1);
  return index &&
         part.layout.offset == extension.others.offset + extension.stride * index->at(first) &&
         (part.place.count == 1 ||
          part.layout.strides[extension.axis] == extension.stride * index->slope);
}

}  // namespace

std::string_view name_of(Border border) {
  return std::array{"wrap", "edge", "reflect", "symmetric"}[static_cast<size_t>(border)];
}

std::optional<Linear> linear_part(Border border, int64_t size, int64_t lowest, int64_t highest) {
  const bool is_before = highest < 0;
  if (!is_before && (lowest < 0 || (lowest < size && highest >= size))) return std::nullopt;
  const int64_t repeated = border == Border::Symmetric ? 1 : 0;
  const Linear index = !is_before && highest < size ? Linear{1, 0}
                       : border == Border::Wrap     ? Linear{1, is_before ? size : -size}
                       : border == Border::Edge     ? Linear{0, is_before ? 0 : size - 1}
                       : is_before                  ? Linear{-1, -repeated}
                                                    : Linear{-1, 2 * size - 2 + repeated};
  const int64_t furthest = index.at(is_before ? lowest : highest);
  return furthest >= 0 && furthest < size ? std::optional(index) : std::nullopt;
}

std::optional<Extension> as_extension(const Graph& graph, const GraphNode& insert,
                                      const std::function<bool(int)>& is_inlined) {
  if (has_base(graph, insert) || insert.inputs.size() > kMaxBorderParts) return std::nullopt;
  const Box first = slice_of(insert, 0);
  size_t axis = 0;
  while (first[axis].count == insert.shape[axis]) ++axis;

  std::vector<int> views;
  std::vector<ViewedPart> parts;
  for (size_t i = 0; i < insert.inputs.size(); ++i) {
    if (graph[insert.inputs[i]].shape.size() != insert.shape.size()) return std::nullopt;
    const Box slice = slice_of(insert, i);
    parts.push_back(viewed_part(graph, insert.inputs[i], is_inlined, views));
    parts.back().place = slice[axis];
    if (graph[insert.inputs[i]].shape[axis] != slice[axis].count ||
        !differs_only_along(axis, parts.back(), parts.front(), slice, insert.shape))
      return std::nullopt;
  }

  // The longest part is taken to lie within the source, and the others to reach both of its ends.
  const ViewedPart& body =
      *std::ranges::max_element(parts, {}, [](const ViewedPart& part) { return part.place.count; });
  const int64_t stride = body.layout.strides[axis];
  if (body.place.count == 1 || stride == 0) return std::nullopt;
  int64_t lowest = 0, highest = body.place.count - 1;  // in steps from the body's first element
  for (const ViewedPart& part : parts) {
    const int64_t start = part.layout.offset - body.layout.offset;
    for (const int64_t end : {start, start + (part.place.count - 1) * part.layout.strides[axis]}) {
      lowest = std::min(lowest, end / stride);
      highest = std::max(highest, end / stride);
    }
  }
  Extension extension{.source = body.source,
                      .others = {body.layout.offset + lowest * stride, body.layout.strides},
                      .axis = axis,
                      .stride = stride,
                      .shift = -lowest - body.place.start,
                      .size = highest - lowest + 1,
                      .border = Border::Wrap,
                      .views = std::move(views)};
  extension.others.strides[axis] = 0;
  for (const Border border : {Border::Wrap, Border::Edge, Border::Reflect, Border::Symmetric}) {
    extension.border = border;
    if (std::ranges::all_of(parts, [&](const ViewedPart& p) { return describes(extension, p); }))
      return extension;
  }
  return std::nullopt;
}

}  // namespace vj
