// Matrix products. Floats go to the back end's BLAS, which reads transposed and sliced operands in
// place. A product with a small side is bound by memory, so it is a sum that fuses, as one of
// integers is.
#include "common/stream/sizes.h"
#include "graph/graph.h"
#include "ops/products/products.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

// BLAS may add the terms of a product one after another, and a float32 sum of 2^24 ones then stops
// growing. So a longer contraction than this, or kMaxDepthOnGpu, is a batch of shorter ones, and a
// reduction of their results. A GPU's library splits it by itself where there are few outputs.
constexpr int64_t kMaxDepthOnCpu = 1 << 14;
constexpr int64_t kMinPartDepth = 4096;
constexpr int64_t kOperandPerPartial = 64;  // elements read for each partial sum that is stored

// A product has a small side if a vector is in it, or it has so few terms, or so few results.
constexpr int64_t kFewTerms = 4, kShortSide = 10, kFewResults = 32;
constexpr int64_t kTinyMatrix = 16;          // rows and columns; a library's tiles are larger
constexpr int64_t kMinFusedTerms = 1 << 18;  // for fewer, a kernel is not worth compiling
constexpr int64_t kLongDot = 1024;  // but a GPU's library is slow on few results of so many terms
// With so few, and a tiny side, a sum has ended before a GPU's library has gone through its one
// tile.
constexpr int64_t kMaxBriefTerms = 1 << 20;

constexpr Op marker(std::string_view name, Algebra algebra) {
  return {.name = name, .kind = Kind::Composite, .algebra = algebra};
}

// These let a stream take a product whole, however else it would be computed.
constexpr Op kWrittenProduct = marker("matmul", Algebra::WrittenProduct);
constexpr Op kLeftFactor = marker("left_factor", Algebra::LeftFactor);
constexpr Op kRightFactor = marker("right_factor", Algebra::RightFactor);
constexpr Op kRangeScale = marker("range_scale", Algebra::RangeScale);

Expr marked(const Op& op, const Expr& x, Attributes attributes = {}) {
  return composite(op, {}, std::move(attributes), [&] { return x; });
}

// compute(a, b), which is their product.
template <class F>
Expr written_product(const Expr& a, const Expr& b, F compute) {
  if (!a->device.is_cuda()) return compute(a, b);
  return marked(kWrittenProduct, compute(marked(kLeftFactor, a), marked(kRightFactor, b)),
                ProductAttributes{uses_tf32(a)});
}

Launches lower(const CallSite& site) {
  Gemm gemm = gemm_of(site);
  gemm.tf32 = site.attributes.as<ProductAttributes>().tf32;
  return launch_of(gemm, site);
}

// Whether an operand is the transpose of something, as in `x @ weight.T`.
bool is_transpose(const Node& operand) {
  constexpr int kMaxSteps = 9;  // enough for the reshapes, broadcast and casts that matmul adds
  const Node* node = &operand;
  for (int step = 0; step < kMaxSteps && node->rank() >= 2; ++step) {
    if (node->op == &kPassesOn && !node->inputs.empty()) node = node->inputs[0].input.get();
    if (node->inputs.size() != 1) break;
    if (node->kind() == Kind::View && !node->keeps_positions()) {
      const Dims strides = view_map(*node).strides;
      if (strides.back() != 1) return strides.end()[-2] == 1;
    } else if (node->kind() != Kind::View && node->kind() != Kind::Elementwise &&
               node->op != &kRightFactor) {
      break;
    }
    node = node->inputs[0].input.get();
  }
  return false;
}

// An operand of a product, in the dtype that the other has too.
struct Factor {
  Expr exact;
  Expr rounded;
  Expr scale;  // exact is about rounded * scale, in each matrix; null for 1
};

Factor factor(const Expr& x, DType dtype, SeedRange range) {
  if (x->dtype == dtype) return {x, x, {}};
  const ScopedMode mode(grad_enabled, false);
  if (dtype != DType::Float16 || range == SeedRange::Unscaled || x->size() == 0)
    return {x, cast(x, dtype), {}};
  // A power of two that brings the largest finite element near 2^14.
  const Expr peak = absmax(where(unary("isfinite", x), x, 0), {Dims{1, 2}, true});
  const Expr exponent = unary("ceil", unary("log2", binary("maximum", peak, 0x1p-100))) - 14;
  const Expr scale = marked(kRangeScale, unary("exp2", exponent));
  return {x, cast(x / scale, dtype), scale};
}

Expr transposed(const Expr& x) { return move_axis(x, -2, -1); }  // each matrix

Factor flipped(const Factor& x) { return {transposed(x.exact), transposed(x.rounded), x.scale}; }

// The tensor cores are several times quicker on aligned lines. That pays for a copy of an operand
// whose elements each meet `side` others.
Expr for_tensor_cores(const Expr& x, int64_t side) {
  constexpr int64_t kLeastSide = 256, kLeastElements = 1 << 18;
  const bool pays = x->device.is_cuda() && size_of(x->dtype) == 2 && side >= kLeastSide &&
                    x->size() >= kLeastElements && std::min(x->shape[1], x->shape[2]) > kTinyMatrix;
  return pays ? with_aligned_rows(x) : x;
}

Expr product(const Factor& a, const Factor& b, DType dtype, SeedRange range);

// Each gradient lies in memory as its operand does, so that what follows need not turn it.
Exprs matmul_gradient(const Backward& b) {
  const SeedRange range =
      b.attributes<ProductAttributes>().scales_seed ? SeedRange::Scaled : SeedRange::Unscaled;
  const DType narrower = size_of(b[0]->dtype) < size_of(b[1]->dtype) ? b[0]->dtype : b[1]->dtype;
  Factor seed = factor(b.seed, narrower, range);
  seed.rounded = for_tensor_cores(seed.rounded, b[0]->shape[2]);  // once for both products
  if (seed.exact->dtype == narrower) seed.exact = seed.rounded;
  const auto other = [&](int i) { return factor(transposed(conj(b[i])), narrower, range); };
  const auto gradient = [&](int i, const Factor& left, const Factor& right) {
    const DType dtype = b[i]->dtype;
    return is_transpose(*b[i]) ? transposed(product(flipped(right), flipped(left), dtype, range))
                               : product(left, right, dtype, range);
  };
  return {b.wanted[0] ? gradient(0, seed, other(1)) : Expr{},
          b.wanted[1] ? gradient(1, other(0), seed) : Expr{}};
}

// Whether an operand that all items share is repeated for each. Otherwise the batch joins the other
// operand's `side`, its rows or columns, which has to be copied for that unless it is `in_place`.
// BLAS repeats one matrix with no copy, and a stream a stack too. A stream also needs the scores of
// every item as matrices of their own, whichever of its operands are shared.
bool repeats_shared(const Shape& shared, int64_t side, int64_t depth, bool in_place) {
  if (side < kTinyMatrix) return false;
  if (shared[0] == 1) return side >= depth && !in_place;
  return std::min(shared[1], shared[2]) <= std::min<int64_t>(side, kMaxFeatures);
}

// How to compute it is decided again, for the sizes of the whole batch.
std::vector<Mapped> map_product(const MappedCall& m) {
  const auto attributes = m.attributes<ProductAttributes>();
  const SeedRange range = attributes.scales_seed ? SeedRange::Scaled : SeedRange::Unscaled;
  const ScopedMode tf32(flags.tf32, attributes.tf32);
  const auto multiply = [&](const Expr& x, const Expr& y) {
    const DType narrower = size_of(x->dtype) < size_of(y->dtype) ? x->dtype : y->dtype;
    return product(factor(x, narrower, range), factor(y, narrower, range), m.node.dtype, range);
  };
  const Expr &a = m[0].value, &b = m[1].value;
  const int64_t depth = a->shape.back();
  // It is then the gradient of a shared operand, and must take the items as that one's product did.
  if (m.wants_total && m[0].is_batched && m[1].is_batched &&
      !repeats_shared(m.node.shape, depth, depth, true))
    return {{multiply(fold_batch(a, 2), fold_batch(b, 1)), false}};
  if (!m[1].is_batched && !repeats_shared(b->shape, m.node.shape[1], depth, !is_transpose(*a)))
    return {unfold_batch(multiply(fold_batch(a, 1), b), m.size, 1)};
  const bool is_deep_transpose = depth > kMaxFeatures && is_transpose(*b);  // so no keys
  if (!m[0].is_batched && !repeats_shared(a->shape, m.node.shape[2], depth, is_deep_transpose)) {
    const Expr rows = multiply(fold_batch(transposed(b), 1), transposed(a));
    return {transposed(unfold_batch(rows, m.size, 1))};
  }
  return {reshape(multiply(fold_batch(m.stacked(0), 0), fold_batch(m.stacked(1), 0)), m.shape())};
}

// The second is for any product that is more than one plain call.
constexpr Op kMatmul{.name = "matmul",
                     .kind = Kind::Call,
                     .gradient = matmul_gradient,
                     .lower = lower,
                     .accepts = blas_can_read,
                     .is_product = true,
                     .algebra = Algebra::MatrixProduct,
                     .vmap = map_product};
constexpr Op kComposedMatmul{
    .name = "matmul", .kind = Kind::Composite, .gradient = matmul_gradient, .vmap = map_product};

// One call of BLAS. Only a GPU's takes 16-bit floats.
Expr gemm(const Expr& a, const Expr& b, DType dtype) {
  const bool cuda = a->device.is_cuda();
  const DType computed = cuda ? dtype : arithmetic_type(dtype);
  const Shape shape{a->shape[0], a->shape[1], b->shape[2]};
  return cast(call({&kMatmul, computed, shape, ProductAttributes{uses_tf32(a)}},
                   {cuda ? a : widen(a), cuda ? b : widen(b)}),
              dtype);
}

// Whether it is yet to be computed from integers that each hold at `least` so many of its elements.
bool is_unpacked(const Expr& x, int least) {
  constexpr size_t kMaxNodes = 128;
  std::vector<const Node*> below{x.get()};
  for (size_t i = 0; i < std::min(below.size(), kMaxNodes); ++i) {
    const Node& node = *below[i];
    if (is_integer(node.dtype) && least * node.size() <= x->size() &&
        x->size() <= kLeastPiece * node.size())
      return true;
    if (node.evaluated() || node.kind() == Kind::Call) continue;
    for (const Edge& edge : node.value_inputs()) below.push_back(edge.input.get());
  }
  return false;
}

// Whether it has few rows, and wants the prologue of cuda/mma/skinny_product.h of the templates for
// weights that are stored as integers. One row is quickest as a sum, unless they are packed.
bool is_skinny_call(const Expr& a, const Expr& b) {
  constexpr int64_t kLeastSide = 256;
  const int64_t k = a->shape[2], n = b->shape[2];
  return a->device.is_cuda() && size_of(a->dtype) == 2 && a->shape[0] == 1 &&
         a->shape[1] <= kMaxSkinnyProductRows && std::min(k, n) >= kLeastSide &&
         k * n >= kLeastSkinnyOperand && (k | (is_transpose(*b) ? 0 : n)) % kLeastPiece == 0 &&
         has_own_products(a) && is_unpacked(b, a->shape[1] == 1 ? 2 : 1);
}

bool is_brief(const Expr& a, const Expr& b) {
  const int64_t m = a->shape[1], n = b->shape[2];
  return a->device.is_cuda() && a->dtype == DType::Float32 && std::min(m, n) < kTinyMatrix &&
         std::max(m, n) > kTinyMatrix && a->shape[2] > kTinyMatrix &&
         a->size() <= kMaxBriefTerms / std::max<int64_t>(n, 1);
}

bool has_small_side(const Expr& a, const Expr& b) {
  const int64_t m = a->shape[1], k = a->shape[2], n = b->shape[2], side = std::min(m, n);
  const double terms = static_cast<double>(a->size()) * static_cast<double>(n);
  const bool pays = terms >= kMinFusedTerms ||
                    (a->device.is_cuda() && k >= kLongDot && terms > 0 && m * n <= kFewResults);
  return is_float(a->dtype) && pays && terms <= kMaxElements && !is_skinny_call(a, b) &&
         (side == 1 || is_brief(a, b) || k <= kFewTerms || std::max(k, side) <= kShortSide ||
          m * n <= kFewResults || std::max({m, k, n}) <= kTinyMatrix);
}

// A vector times `weight.T` runs along the weight's rows. The order of loops could not find that
// out from a weight that is unpacked or gathered.
Expr sum_of_terms(const Expr& a, const Expr& b) {
  const int64_t batch = a->shape[0], m = a->shape[1], k = a->shape[2], n = b->shape[2];
  if (m == 1 && is_transpose(*b))
    return reshape(sum(terms_of(a, transposed(b)), {Dims{2}}), {batch, 1, n});
  return sum(terms_of(reshape(a, {batch, m, k, 1}), reshape(b, {batch, 1, k, n})), {Dims{2}});
}

// Whether it could be one query's scores, or their mix of the values.
bool could_attend(const Expr& a, const Expr& b) {
  const int64_t m = a->shape[1], k = a->shape[2], n = b->shape[2];
  const auto [features, keys] = std::minmax({k, m * n});
  return std::min(m, n) == 1 && features >= kTinyMatrix && features <= kMaxFeatures &&
         keys >= features;
}

// The length of the parts that the contraction is split into. Unset if it is left whole.
std::optional<int64_t> part_depth(const Expr& a, const Expr& b) {
  const int64_t m = a->shape[1], k = a->shape[2], n = b->shape[2];
  if (k <= (a->device.is_cuda() ? kMaxDepthOnGpu : kMaxDepthOnCpu) ||
      part_type(a->dtype) == DType::Float64 || a->size() == 0 || b->size() == 0)
    return std::nullopt;
  const int64_t depth = std::max(kMinPartDepth, ceil_pow2(kOperandPerPartial * std::min(m, n)));
  return k >= 2 * depth ? std::optional(depth) : std::nullopt;
}

// In at least float32.
Expr sum_of_parts(const Expr& a, const Expr& b, int64_t depth) {
  const int64_t batch = a->shape[0], m = a->shape[1], k = a->shape[2], n = b->shape[2];
  const int64_t parts = k / depth, whole = parts * depth;
  const DType dtype = arithmetic_type(a->dtype);
  const Expr left = move_axis(reshape(slice(a, 2, 0, whole), {batch, m, parts, depth}), 2, 1);
  const Expr partials = gemm(reshape(left, {batch * parts, m, depth}),
                             reshape(slice(b, 1, 0, whole), {batch * parts, depth, n}), dtype);
  Expr total = sum(reshape(partials, {batch, parts, m, n}), {Dims{1}});
  if (whole == k) return total;
  return total + gemm(slice(a, 2, whole, k - whole), slice(b, 1, whole, k - whole), dtype);
}

// Of (batch, m, k) and (batch, k, n). `dtype` is theirs once rounded, or its arithmetic type.
Expr product(const Factor& a, const Factor& b, DType dtype, SeedRange range) {
  const int64_t batch = a.exact->shape[0], m = a.exact->shape[1], k = a.exact->shape[2];
  const int64_t n = b.exact->shape[2];
  if (k == 0) return constant_of({a.exact, b.exact}, {batch, m, n}, false, dtype);
  if (!is_inexact(dtype)) return cast(sum_of_terms(a.exact, b.exact), dtype);
  if (std::max({batch, m, k, n}) > INT32_MAX) {
    fail(ErrorKind::Value, "matmul: sizes must be below 2^31, got {} and {}",
         to_string(a.exact->shape), to_string(b.exact->shape));
  }
  if (m > n && is_skinny_call(transposed(b.rounded), transposed(a.rounded)))
    return transposed(product(flipped(b), flipped(a), dtype, range));
  const std::optional<int64_t> depth = part_depth(a.rounded, b.rounded);
  const bool fuses = has_small_side(a.rounded, b.rounded);
  if (!depth && !fuses && a.exact->dtype == dtype && b.exact->dtype == dtype)
    return gemm(for_tensor_cores(a.exact, n), for_tensor_cores(b.exact, m), dtype);
  const auto as_sum = [&](const Expr& x, const Expr& y) {
    return cast(sum_of_terms(widen(x), widen(y)), dtype);
  };
  const auto in_parts = [&](const Expr& x, const Expr& y) { return sum_of_parts(x, y, *depth); };
  const ProductAttributes attributes{uses_tf32(a.rounded), range == SeedRange::Scaled};
  return composite(kComposedMatmul, {a.exact, b.exact}, attributes, [&] {
    if (fuses) {
      return could_attend(a.exact, b.exact) || is_brief(a.exact, b.exact)
                 ? written_product(a.exact, b.exact, as_sum)
                 : as_sum(a.exact, b.exact);
    }
    Expr y = depth ? written_product(a.rounded, b.rounded, in_parts)
                   : gemm(for_tensor_cores(a.rounded, n), for_tensor_cores(b.rounded, m),
                          a.scale || b.scale ? DType::Float32 : dtype);
    if (a.scale) y = y * a.scale;
    if (b.scale) y = y * b.scale;
    return cast(y, dtype);
  });
}

// Of operands with any dtypes.
Expr batched(const Expr& a, const Expr& b, DType dtype, SeedRange range) {
  const DType common = promote("matmul", a->dtype, b->dtype);
  if (kind_of(dtype) < kind_of(common)) {
    fail(ErrorKind::Type, "matmul: dtype {} cannot hold a product of {} and {}", name_of(dtype),
         name_of(a->dtype), name_of(b->dtype));
  }
  const DType summed = dtype == common ? dtype : arithmetic_type(promote("matmul", common, dtype));
  const bool is_direct = a->dtype == b->dtype && arithmetic_type(common) == summed;
  const auto operand = [&](const Expr& x) {
    const Expr taken = is_direct ? x : cast(x, summed);
    return Factor{taken, taken, {}};
  };
  return cast(product(operand(a), operand(b), summed, range), dtype);
}

// Of two stacks of matrices with the rank of `batch`, and so broadcast to it. BLAS can repeat one
// matrix for a whole batch. Otherwise an axis that only one operand has joins its rows or columns,
// so that the other is never copied.
Expr broadcast_product(const Expr& a, const Expr& b, const Shape& batch, DType dtype,
                       SeedRange range) {
  const int64_t rank = std::ssize(batch), count = element_count(batch);
  const int64_t m = a->shape[rank], k = a->shape[rank + 1], n = b->shape[rank + 1];
  const auto is_plain = [&](const Expr& x) {
    const int64_t own = element_count(Shape(x->shape.begin(), x->shape.end() - 2));
    return own == 1 || own == count;
  };
  if (count == 0 || (is_plain(a) && is_plain(b))) {
    const auto stacked = [&](const Expr& x, int64_t rows, int64_t columns) {
      Shape whole = batch;
      whole.insert(whole.end(), {rows, columns});
      return reshape(broadcast_to(x, whole), {count, rows, columns});
    };
    return batched(stacked(a, m, k), stacked(b, k, n), dtype, range);
  }
  Dims shared, rows, columns;
  for (int64_t d = 0; d < rank; ++d)
    (a->shape[d] == b->shape[d] ? shared : b->shape[d] == 1 ? rows : columns).push_back(d);
  const Expr left = permute(a, concatenated({shared, rows, columns, {rank, rank + 1}}));
  const Dims order = concatenated({shared, rows, {rank}, columns, {rank + 1}});
  const Expr right = permute(b, order);
  const Expr y = batched(
      reshape(left, {size_along(batch, shared), size_along(batch, rows) * m, k}),
      reshape(right, {size_along(batch, shared), k, size_along(batch, columns) * n}), dtype, range);
  Shape sizes;
  Dims inverse(order.size());
  for (const int64_t d : order) {
    inverse[d] = std::ssize(sizes);
    sizes.push_back(d < rank ? batch[d] : d == rank ? m : n);
  }
  return permute(reshape(y, std::move(sizes)), std::move(inverse));
}

}  // namespace

bool is_matmul(const Node& node) { return node.op->gradient == matmul_gradient; }

Expr matmul(const Expr& a, const Expr& b, std::optional<DType> wanted, SeedRange range) {
  const DType dtype = wanted ? *wanted : promote("matmul", a->dtype, b->dtype);
  for (const DType given : {a->dtype, b->dtype, dtype}) refuse_fp8("matmul", given);
  if (a->shape.empty() || b->shape.empty()) {
    fail(ErrorKind::Value, "matmul: both arguments need an axis, got shapes {} and {}",
         to_string(a->shape), to_string(b->shape));
  }
  const int64_t m = a->rank() > 1 ? a->shape.end()[-2] : 1;
  const int64_t k = a->shape.back();
  const int64_t n = b->rank() > 1 ? b->shape.back() : 1;
  if (const int64_t rows = b->shape.end()[b->rank() > 1 ? -2 : -1]; rows != k) {
    fail(ErrorKind::Value, "matmul: {} has {} columns, but {} has {} rows", to_string(a->shape), k,
         to_string(b->shape), rows);
  }
  const auto batch_of = [](const Expr& x) {
    return Shape(x->shape.begin(), x->shape.end() - (x->rank() > 1 ? 2 : 1));
  };
  Shape shape = broadcast_shapes("matmul", batch_of(a), batch_of(b));
  const auto stack = [&](const Expr& x, int64_t rows, int64_t columns) {
    Shape whole = batch_of(x);
    while (whole.size() < shape.size()) whole.insert(whole.begin(), 1);
    whole.insert(whole.end(), {rows, columns});
    return reshape(x, std::move(whole));
  };
  // One matrix on the right makes one tall product.
  const Expr y = b->rank() <= 2
                     ? batched(reshape(a, {1, element_count(shape) * m, k}), reshape(b, {1, k, n}),
                               dtype, range)
                     : broadcast_product(stack(a, m, k), stack(b, k, n), shape, dtype, range);
  if (a->rank() > 1) shape.push_back(m);
  if (b->rank() > 1) shape.push_back(n);
  return reshape(y, std::move(shape));
}

}  // namespace vj
