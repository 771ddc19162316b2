#include "ops/sparse.h"

#include <algorithm>

#include "codegen/arguments.h"
#include "ops/support.h"

namespace vj {
namespace {

constexpr int kProductThreads = 256;  // as in codegen_templates/cuda/sparse.h
constexpr int64_t kEntriesPerThread = 4;
constexpr int64_t kCpuStrip = 64;

Launches lower_product(const CallSite& site) {
  const CallOperand &data = site.inputs[0], &dense = site.inputs[3];
  const int64_t rows = site.output.shape[0], width = dense.shape[1], entries = data.shape[0];
  const bool cuda = site.target.is_cuda();
  Launch launch;
  launch.blocks = rows;
  std::string tiling = strf("{}", std::min(ceil_pow2(width), kCpuStrip));
  if (cuda) {
    const int64_t bytes = width * size_of(data.dtype) | dense.alignment;
    const int64_t vector = std::clamp<int64_t>((bytes & -bytes) / size_of(data.dtype), 1, 8);
    const int64_t across = std::min<int64_t>(ceil_pow2(width / vector), kWarp);
    const int64_t depth =
        std::min(ceil_pow2(ceil_div(entries, rows * kEntriesPerThread)), kWarp / across);
    tiling = strf("{}, {}, {}", vector, across, depth);
    launch.threads = kProductThreads;
    launch.blocks = ceil_div(rows * across * depth, kProductThreads);
  }
  const auto type = [&](int i) { return info(site.inputs[i].dtype).kernel_type; };
  launch.routine =
      instantiate(cuda, "sparse", "csr_product",
                  strf("CsrProduct<{}, {}, {}, {}>", type(0), type(1), type(2), tiling));
  for (const CallOperand& input : site.inputs) launch.arguments.push_back(input.argument);
  launch.arguments.insert(
      launch.arguments.end(),
      {site.output.argument, Argument::literal(rows), Argument::literal(dense.shape[0]),
       Argument::literal(width), Argument::literal(entries), site.fault});
  launch.work = 4 * (entries + rows) * width;
  return launch;
}

constexpr Op kCsrProduct{"csr_product", Kind::Call, nullptr, {}, 1, lower_product};

constexpr std::string_view kRules =
    "indptr must rise from 0 to at most len(data), and indices must be below shape[1] and not "
    "negative";

// The kernel alone, with no gradient. `dense` is a matrix of the same dtype as `data`, and neither
// is empty.
Expr csr_product(const Expr& data, const Expr& indices, const Expr& indptr, const Expr& dense) {
  static const auto kFault = std::make_shared<const Fault>(
      Fault{ErrorKind::Value, strf("CSR: row {{}} is malformed: {}", kRules)});
  Expr product = call({&kCsrProduct, dense->dtype, {indptr->size() - 1, dense->shape[1]}},
                      {data, indices, indptr, dense});
  product->fault = kFault;
  return product;
}

Fault bad_part(std::string_view name) {
  return {ErrorKind::Value, strf("CSR: {} holds {{}}, but {}", name, kRules)};
}

// The inputs of a product's node. The pattern's parts are among them so that the gradient has them.
enum Input {
  kData,
  kDense,
  kIndices,
  kIndptr,
  kRows,
  kColumns,
  kOrder,
  kTransposedIndices,
  kTransposedIndptr
};

Expr multiply(const Exprs& in, int64_t height, bool transpose, const Expr& transposed_data = {});

Exprs sparse_matmul_gradient(const Backward& b) {
  const bool transposed = b.output->params[0] != 0;
  Exprs gradients(2);
  if (b.wanted[kDense]) {
    Exprs inputs{conj(b[kData]), b.seed};
    for (int i = kIndices; i <= kTransposedIndptr; ++i) inputs.push_back(b[i]);
    gradients[kDense] = multiply(inputs, b[kDense]->shape[0], !transposed);
  }
  if (b.wanted[kData] && b.seed->size() > 0 && b[kDense]->size() > 0) {
    const Expr by_row = widen(transposed ? conj(b[kDense]) : b.seed);
    const Expr by_column = widen(transposed ? b.seed : conj(b[kDense]));
    const Expr stored = reshape(less(b[kColumns], by_column->shape[0]), {b[kRows]->size(), 1});
    const Expr terms = gather(by_row, b[kRows], 0) * gather(by_column, b[kColumns], 0);
    gradients[kData] = sum(where(stored, terms, 0), {Dims{1}});
  }
  return gradients;
}

constexpr Op kSparseMatmul{"sparse_matmul", Kind::Composite, sparse_matmul_gradient};

Expr multiply(const Exprs& in, int64_t height, bool transpose, const Expr& transposed_data) {
  return composite(kSparseMatmul, in, {transpose ? 1 : 0}, [&] {
    const Expr& dense = in[kDense];
    if (in[kData]->size() == 0 || dense->size() == 0) {
      const Expr zeros = full({height, dense->shape[1]}, false, dense->dtype, dense->device);
      const Expr sound = at_most(0, in[kIndptr]) & at_most(in[kIndptr], in[kData]->size());
      return where(any(checked(in[kIndptr], sound, bad_part("indptr")), {}), zeros, zeros);
    }
    if (!transpose) return csr_product(in[kData], in[kIndices], in[kIndptr], dense);
    return csr_product(transposed_data ? transposed_data : gather(in[kData], in[kOrder], 0),
                       in[kTransposedIndices], in[kTransposedIndptr], dense);
  });
}

// Null for data that is pending, or that another library or a replay may change.
Expr kept_transposed_data(const Pattern& pattern, const Expr& data) {
  if (is_recording || !data->evaluated() || data->value.buffer->shared || data->size() == 0)
    return {};
  if (pattern.last_data != data->id) {
    const ScopedMode mode(grad_enabled, false);
    pattern.transposed_data = gather(data, pattern.order, 0);
    pattern.last_data = data->id;
  }
  return pattern.transposed_data;
}

void check_index_vector(std::string_view name, const Expr& x) {
  if (x->dtype != DType::Int32 && x->dtype != DType::Int64) {
    fail(ErrorKind::Type, "CSR: {} must be int32 or int64, got {}", name, name_of(x->dtype));
  }
  if (x->rank() != 1) {
    fail(ErrorKind::Value, "CSR: {} must be a vector, got shape {}", name, to_string(x->shape));
  }
}

}  // namespace

Pattern::Pattern(Expr indices_, Expr indptr_, const Shape& shape_)
    : shape(shape_), indices(std::move(indices_)), indptr(std::move(indptr_)) {
  if (shape.size() != 2 || shape[0] < 0 || shape[1] < 0 || shape[1] >= kMaxElements) {
    fail(ErrorKind::Value, "CSR: shape must be (rows, columns), got {}", to_string(shape));
  }
  check_index_vector("indices", indices);
  check_index_vector("indptr", indptr);
  const int64_t height = shape[0], width = shape[1], entries = indices->size();
  if (indptr->size() - 1 != height) {
    fail(ErrorKind::Value, "CSR: indptr has {} elements, but shape {} needs one more than its rows",
         indptr->size(), to_string(shape));
  }
  const Expr begins = slice(indptr, 0, 0, height), ends = slice(indptr, 0, 1, height);
  const Expr starts_well = equal(begins, 0) | less(0, iota(height, indptr->device));
  const Expr sound = at_most(begins, ends) & at_most(ends, entries) & starts_well;
  rows = searchsorted(checked(ends, sound, bad_part("indptr")), iota(entries, indptr->device) + 1);

  const Expr padding = equal(rows, height);
  const Expr inside = at_most(0, indices) & less(indices, width);
  const Expr given = checked(cast(indices, DType::Int64), inside | padding, bad_part("indices"));
  columns = where(inside & less(rows, height), given, width);
  order = order_of(columns, static_cast<int>(std::bit_width<uint64_t>(width)));
  const Expr starts = searchsorted(gather(columns, order, 0), iota(width + 1, indptr->device));
  transposed_indices = cast(gather(rows, order, 0), index_type(height));
  transposed_indptr = cast(starts, index_type(entries));
}

Expr sparse_matmul(const Pattern& pattern, const Expr& data, const Expr& dense, bool transpose) {
  const int64_t height = pattern.shape[transpose ? 1 : 0];
  const int64_t depth = pattern.shape[transpose ? 0 : 1];
  if (dense->rank() < 1 || dense->rank() > 2 || dense->shape[0] != depth) {
    fail(ErrorKind::Value, "matmul: a sparse ({}, {}) needs ({},) or ({}, n) beside it, got {}",
         height, depth, depth, depth, to_string(dense->shape));
  }
  ensure(data->shape == pattern.indices->shape, "a value for each index");
  refuse_fp8("matmul", data->dtype);
  refuse_fp8("matmul", dense->dtype);
  const DType dtype = promote("matmul", data->dtype, dense->dtype);
  const DType computed = dtype == DType::Bool ? DType::Int64 : dtype;
  const Expr matrix = dense->rank() == 2 ? dense : reshape(dense, {depth, 1});
  const Expr values = cast(data, computed);
  const Expr product = multiply(
      {values, cast(matrix, computed), pattern.indices, pattern.indptr, pattern.rows,
       pattern.columns, pattern.order, pattern.transposed_indices, pattern.transposed_indptr},
      height, transpose, transpose ? kept_transposed_data(pattern, values) : Expr());
  return cast(dense->rank() == 2 ? product : flatten(product), dtype);
}

}  // namespace vj
