// Sinkhorn normalisation. Matrices that fit a block's registers have kernels of their own
// (common/sinkhorn.h); larger ones, and second derivatives, are composed from the definition.
#include "codegen/instantiate.h"
#include "ops/reduce/scaling.h"
#include "ops/transform/vmap.h"
#include "schedule/targets.h"

namespace vj {
namespace {

constexpr int64_t kMaxIterations = 10000;
constexpr int64_t kMaxSide = 128;
constexpr int64_t kMaxPartBytes = 256;      // of a matrix in one thread
constexpr int64_t kMaxKeptIterations = 64;  // whose divisors the gradient's kernel keeps
constexpr int64_t kMaxUnrolledBytes = 800;  // of divisors that fit in registers too
constexpr int kScaleBits = 60;              // that a row's or column's scale may drift by

struct SinkhornAttributes {
  int64_t iterations;
  int64_t period;  // see period_of()
  bool has_eps;

  VJ_ATTRIBUTES(iterations, period, has_eps)
};

Expr by_definition(const Expr& logits, const Expr& eps, const SinkhornAttributes& how) {
  // With no eps a whole column could underflow, so it is normalised from its logarithms.
  Expr m =
      how.has_eps ? softmax(widen(logits), -1) + eps : softmax(log_softmax(widen(logits), -1), -2);
  const auto normalize = [&](int axis) { m = m * unary("reciprocal", sum(m, along(axis)) + eps); };
  for (int64_t step = 0; step < how.iterations; ++step) {
    if (step > 0) normalize(-1);
    normalize(-2);
  }
  return cast(m, logits->dtype);
}

Expr gradient_by_definition(const Expr& logits, const Expr& seed, const Expr& eps,
                            const SinkhornAttributes& how) {
  const auto forward = [&](const Exprs& x) { return by_definition(x[0], eps, how); };
  return differentiate(forward, {logits}, seed).front();
}

// How many iterations may pass before the scales are multiplied in. With eps up to 1, each changes
// them by less than four times the longer side.
int64_t period_of(int64_t side, double eps) {
  return eps > 1 ? 1 : kScaleBits / index_bits(4 * side - 1);
}

// The batch of matrices that a call works on, and who holds each.
struct Matrices {
  explicit Matrices(const CallSite& site)
      : cuda(site.target.is_cuda()),
        rows(site.output.shape.end()[-2]),
        columns(site.output.shape.back()),
        count(element_count(site.output.shape) / (rows * columns)),
        bytes(size_of(arithmetic_type(site.output.dtype))) {
    while (cuda && part_rows() * part_columns() * bytes > kMaxPartBytes)
      (part_rows() > part_columns() ? down : across) *= 2;
    const int64_t sharing = down * across;
    const std::string matrix =
        strf("{}, {}, {}", info(site.output.dtype).kernel_type, rows, columns);
    if (cuda) threads = sharing > kWarp ? static_cast<int>(sharing) : item_threads(kMaxPartBytes);
    if (sharing > 1) {
      holder = strf("SharedMatrix<{}, {}, {}, {}>", threads, matrix, down, across);
      return;
    }
    int alignment = kVectorBytes;
    for (const CallOperand& input : site.inputs) {
      if (!input.shape.empty()) alignment = std::min(alignment, input.alignment);
    }
    const int element = size_of(site.output.dtype);
    const std::string mover =
        cuda ? strf("Items<{}, 1, {}>", threads, rows * columns * element) : "Items";
    holder = strf("WholeMatrix<{}, {}, {}>", mover, matrix, std::max(alignment, element));
  }

  int64_t part_rows() const { return ceil_div(rows, down); }
  int64_t part_columns() const { return ceil_div(columns, across); }

  Launch launch(std::string_view name, const std::string& work, int64_t iterations) const {
    Launch launch{instantiate(cuda, "sinkhorn", name, strf("Cells<{}>", work))};
    launch.threads = threads;
    launch.blocks = ceil_div(count * down * across, threads);
    launch.work = 4 * count * rows * columns * iterations;
    return launch;
  }

  bool cuda;
  int64_t rows, columns, count;
  int bytes;                     // of an element in a register
  int64_t down = 1, across = 1;  // threads that share a matrix
  int threads = 1;
  std::string holder;
};

Launches lower_forward(const CallSite& site) {
  const Matrices m(site);
  const auto how = site.attributes.as<SinkhornAttributes>();
  Launch launch = m.launch(
      "sinkhorn", strf("Sinkhorn<{}, {}, {}>", m.holder, how.has_eps, how.period), how.iterations);
  launch.arguments = {site.inputs[0].argument, site.output.argument, Argument::literal(m.count),
                      Argument::literal(how.iterations), site.inputs[1].argument};
  return launch;
}

Launches lower_gradient(const CallSite& site) {
  const Matrices m(site);
  const auto how = site.attributes.as<SinkhornAttributes>();
  const int64_t iterations = how.iterations;
  const bool unrolled =
      m.cuda && (m.part_rows() + m.part_columns()) * iterations * m.bytes <= kMaxUnrolledBytes;
  Launch launch = m.launch("sinkhorn_gradient",
                           strf("SinkhornGradient<{}, {}, {}, {}, {}>", m.holder, how.has_eps,
                                how.period, iterations, unrolled),
                           3 * iterations);
  launch.arguments = {site.inputs[0].argument, site.inputs[1].argument, site.output.argument,
                      Argument::literal(m.count), site.inputs[2].argument};
  return launch;
}

Exprs second_gradient(const Backward& b) {
  const auto first = [&](const Exprs& x) {
    return gradient_by_definition(x[0], x[1], b[2], b.attributes<SinkhornAttributes>());
  };
  return differentiate(first, {b[0], b[1]}, b.seed);
}

// The last input is eps.
std::vector<Mapped> map_matrices(const MappedCall& m) {
  Exprs inputs;
  for (size_t i = 0; i + 1 < m.inputs.size(); ++i) inputs.push_back(m.stacked(i));
  inputs.push_back(m.inputs.back().value);
  return {call({m.node.op, m.node.dtype, m.shape(), m.node.attributes}, std::move(inputs))};
}

constexpr Op kGradient{.name = "sinkhorn_gradient",
                       .kind = Kind::Call,
                       .gradient = second_gradient,
                       .lower = lower_gradient,
                       .vmap = map_matrices};

Exprs sinkhorn_gradient(const Backward& b) {
  const Node& y = *b.output;
  if (y.size() == 0) return {};
  const auto how = b.attributes<SinkhornAttributes>();
  if (y.kind() == Kind::Call && how.iterations <= kMaxKeptIterations) {
    return {call({&kGradient, y.dtype, y.shape, how}, {b[0], b.seed, b[1]})};
  }
  return {gradient_by_definition(b[0], b.seed, b[1], how)};
}

constexpr Op kSmall{.name = "sinkhorn",
                    .kind = Kind::Call,
                    .gradient = sinkhorn_gradient,
                    .lower = lower_forward,
                    .vmap = map_matrices};
constexpr Op kLarge{"sinkhorn", Kind::Composite, sinkhorn_gradient};

}  // namespace

Expr sinkhorn(const Expr& logits, int64_t iterations, double eps) {
  const Shape& shape = logits->shape;
  if (shape.size() < 2) {
    fail(ErrorKind::Value, "sinkhorn: logits need shape (..., n, m), got {}", to_string(shape));
  }
  check_between("sinkhorn", "iters", iterations, 1, kMaxIterations);
  check_eps("sinkhorn", eps);
  const DType dtype = real_type("sinkhorn", logits->dtype);
  const bool shifts = is_integer(logits->dtype) && logits->size() > 0;  // before they are rounded
  const Expr x = shifts ? below_peak(logits, max(logits, along(-1)), dtype) : cast(logits, dtype);
  const Expr epsilon = full({}, eps, arithmetic_type(x->dtype), x->device);
  const int64_t side = std::max({shape.end()[-2], shape.back(), int64_t{1}});
  const SinkhornAttributes how{iterations, period_of(side, eps), eps > 0};
  if (side <= kMaxSide) return call({&kSmall, x->dtype, shape, how}, {x, epsilon});
  return composite(kLarge, {x, epsilon}, how, [&] { return by_definition(x, epsilon, how); });
}

}  // namespace vj
