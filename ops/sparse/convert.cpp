// From one sparse format to another, and to and from dense arrays.
#include "ops/indexing/indices.h"
#include "ops/sparse/sparse.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

using Format = Pattern::Format;

constexpr Op kToDense{"todense", Kind::Composite, [](const Backward& b) {
                        return Exprs{at_entries(Pattern::of(*b.output), b.seed)};
                      }};
constexpr Op kAtEntries{"sparse_take", Kind::Composite, [](const Backward& b) {
                          return Exprs{to_dense(Pattern::of(*b.output), b.seed)};
                        }};
constexpr Op kCountBits{"count_bits", Kind::Elementwise, nullptr, "count_bits({0})"};
constexpr Op kPlaceOfBit{"place_of_bit", Kind::Elementwise, nullptr, "place_of_bit({0}, {1})", 30};

GatherIndices cells_of(const Pattern& pattern) {
  return {
      {pattern.entries()}, {kIndexed, kIndexed}, {pattern.coordinates(0), pattern.coordinates(1)}};
}

// A bit for each element of an array, so that the array itself is read only once.
class NonzeroBits {
 public:
  explicit NonzeroBits(const Expr& x) : size_(x->size()) {
    const int64_t words = std::max<int64_t>(ceil_div(size_, kBits), 1);
    Expr mask = flatten(cast(x, DType::Bool));
    if (const int64_t spare = words * kBits - size_; spare > 0)
      mask = concat(Exprs{mask, full({spare}, false, DType::Bool, x->device)}, 0);
    words_ = sum(where(reshape(mask, {words, kBits}), bit(iota(kBits, x->device)), 0), {Dims{1}});
    ends_ = cumsum(count_bits(words_), 0);
  }

  Expr total() const { return reshape(slice(ends_, 0, ends_->size() - 1, 1), {}); }

  // How many are set before each position, which may be the one past the end.
  Expr count_before(const Expr& positions) const {
    const Expr words = binary("floor_divide", positions, kBits);
    const Expr later = binary("bitwise_right_shift", gather(words_, words, 0),
                              cast(positions & (kBits - 1), DType::UInt64));
    return where(less(positions, size_), gather(ends_, words, 0) - count_bits(later), total());
  }

  // The positions of the first `count` that are set. Any past the total mean nothing.
  Expr positions(int64_t count) const {
    const Expr ranks = iota(count, words_->device);
    const Expr words = searchsorted(ends_, ranks, true);
    const Expr word = gather(words_, words, 0);
    const Expr before = ranks - gather(ends_, words, 0) + count_bits(word);
    return words * kBits + make_node({&kPlaceOfBit, DType::Int64, {count}}, {word, before});
  }

 private:
  static constexpr int64_t kBits = 64;

  static Expr bit(const Expr& places) {
    return binary("bitwise_left_shift", 1, cast(places, DType::UInt64));
  }

  static Expr count_bits(const Expr& words) {
    return make_node({&kCountBits, DType::Int64, words->shape}, {words});
  }

  int64_t size_;
  Expr words_;
  Expr ends_;  // the bits that are set in each word and those before it
};

int64_t read_count(const Expr& count) {
  if (is_recording) {
    fail(ErrorKind::Jit,
         "fromdense: the nonzero elements must be counted at once, which jit cannot replay. "
         "Give an nnz that is large enough, and at least 1");
  }
  evaluate_checked(count);
  return read_scalar<int64_t>(count);
}

Expr reordered(const Expr& data, const Expr& order) {
  return gather(data, GatherIndices{order->shape, {kIndexed}, {order}, true});
}

// A copy, since a user may hand it to a library that writes to it.
Expr as_part(const Pattern& pattern, const Expr& derived) {
  return copy(cast(derived, promote("sparse", pattern.given_dtype(), pattern.index_dtype())));
}

// Sorts the entries by row and column. Each run of them in one cell then becomes an entry.
SparseParts merge_cells(const Pattern& pattern, const Expr& data) {
  const int64_t entries = pattern.entries(), height = pattern.size(0);
  const auto counting = [&](int64_t count) {
    return cast(iota(count, pattern.device()), pattern.index_dtype());
  };
  const Lines by_column = pattern.lines(1);
  const Expr by_row = order_of(by_column.minors, index_bits(height));
  const Expr order = gather(by_column.order, by_row, 0);
  const Expr rows = gather(by_column.minors, by_row, 0);
  const Expr columns = gather(pattern.coordinates(1), order, 0);

  const Expr places = counting(entries);
  const auto changes = [&](const Expr& x) {
    return binary("not_equal", x, gather(x, places - 1, 0));
  };
  const Expr stored = less(rows, height);
  const Expr starts = stored & (equal(places, 0) | changes(rows) | changes(columns));
  const Expr counts = cast(cumsum(starts, 0), pattern.index_dtype());  // of cells, up to each entry
  const Expr firsts = searchsorted(where(stored, counts - 1, entries), counting(entries + 1));
  const Pattern cells("tocsr", Format::Compressed, order, firsts, {entries, entries}, false);

  const Expr row_firsts = searchsorted(rows, counting(height + 1));
  const Expr indptr = where(less(0, row_firsts), gather(counts, row_firsts - 1, 0), 0);
  const Expr is_cell = less(places, slice(counts, 0, entries - 1, 1));
  const Expr indices = where(is_cell, gather(columns, slice(firsts, 0, 0, entries), 0), 0);
  return {cast(row_sums(cells, reordered(data, order)), data->dtype), as_part(pattern, indices),
          as_part(pattern, indptr)};
}

}  // namespace

Expr to_dense(const Pattern& pattern, const Expr& data) {
  refuse_fp8("todense", data->dtype);
  check_shape("todense", pattern.shape());
  return pattern.composite(kToDense, {data}, [&] {
    if (pattern.is_empty()) return pattern.checked_zeros(pattern.shape(), data->dtype);
    const DType dtype = word_type(data->dtype);
    const Expr zeros = full(pattern.shape(), false, dtype, data->device);
    return cast(add_where(zeros, cells_of(pattern), cast(data, dtype), pattern.is_stored()),
                data->dtype);
  });
}

Expr at_entries(const Pattern& pattern, const Expr& dense) {
  return pattern.composite(kAtEntries, {dense}, [&] {
    if (pattern.is_empty()) return pattern.checked_zeros({pattern.entries()}, dense->dtype);
    return masked(pattern, gather(dense, cells_of(pattern)));
  });
}

SparseParts from_dense(const Expr& x, Format format, std::optional<int64_t> entries,
                       DType index_dtype) {
  constexpr std::string_view kOp = "fromdense";
  refuse_fp8(kOp, x->dtype);
  if (x->rank() != 2)
    fail(ErrorKind::Value, "{}: needs a matrix, got shape {}", kOp, to_string(x->shape));
  if (index_dtype != DType::Int32 && index_dtype != DType::Int64)
    fail(ErrorKind::Type, "{}: index_dtype must be int32 or int64, got {}", kOp,
         name_of(index_dtype));
  if (entries) check_between(kOp, "nnz", *entries, 0, kMaxElements - 1);

  const NonzeroBits bits(x);
  const int64_t count = entries ? *entries : read_count(bits.total());
  const int64_t height = x->shape[0], width = x->shape[1];
  if (!holds(index_dtype, std::max({height, width, count}))) {
    fail(ErrorKind::Value, "{}: shape {} with {} entries needs index_dtype=int64", kOp,
         to_string(x->shape), count);
  }
  const Expr total = checked(
      bits.total(), at_most(bits.total(), count),
      {ErrorKind::Value, strf("{}: x has {{}} nonzero elements, but nnz is {}", kOp, count)});
  if (count == 0 && x->size() > 0) read_count(total);  // empty parts cannot carry the error

  const Expr stored = less(iota(count, x->device), total);
  const Expr positions = bits.positions(count);
  const Expr rows = binary("floor_divide", positions, std::max<int64_t>(width, 1));
  const Expr columns = positions - rows * width;
  const auto part = [&](const Expr& coordinates, int64_t padding) {
    return cast(where(stored, coordinates, padding), index_dtype);
  };
  SparseParts parts;
  if (format == Format::Coordinates) {
    parts = {{}, part(rows, height), part(columns, width)};
  } else {
    const Expr ends = bits.count_before(iota(height + 1, x->device) * width);
    const Expr indptr = binary("minimum", ends, binary("minimum", total, count));
    parts = {{}, part(columns, 0), cast(indptr, index_dtype)};
  }
  const Pattern pattern(kOp, format, parts.first, parts.second, x->shape, false);
  parts.data = pattern.composite(kAtEntries, {x}, [&] {
    if (count == 0 || x->size() == 0) return full({count}, false, x->dtype, x->device);
    return where(stored, gather(flatten(x), positions, 0), false);
  });
  return parts;
}

SparseParts to_coordinates(const Pattern& pattern, const Expr& data) {
  return {data, as_part(pattern, pattern.coordinates(0)), as_part(pattern, pattern.coordinates(1))};
}

SparseParts to_compressed_rows(const Pattern& pattern, const Expr& data) {
  if (pattern.format() == Format::Coordinates && pattern.entries() > 0)
    return merge_cells(pattern, data);
  const Lines lines = pattern.lines(0);
  const Expr indices = where(less(lines.minors, pattern.size(1)), lines.minors, 0);
  return {lines.order ? reordered(data, lines.order) : data, as_part(pattern, indices),
          as_part(pattern, lines.offsets)};
}

}  // namespace vj
