// Sinkhorn normalisation. Small matrices have kernels of their own (common/sinkhorn.h); larger
// ones, and second derivatives, are composed from the definition.
#include "ops/support.h"

namespace vj {
namespace {

constexpr int64_t kMaxIterations = 10000;
constexpr int64_t kMaxSmallElements = 64;   // that a thread holds in registers
constexpr int64_t kMaxKeptIterations = 64;  // whose scales the gradient's kernel keeps
constexpr int64_t kMaxUnrolledBytes = 800;  // of scales that fit in registers too

Expr by_definition(const Expr& logits, const Expr& eps, int64_t iterations) {
  Expr m = softmax(widen(logits), -1) + eps;
  const auto normalize = [&](int axis) { m = m * unary("reciprocal", sum(m, along(axis)) + eps); };
  for (int64_t step = 0; step < iterations; ++step) {
    if (step > 0) normalize(-1);
    normalize(-2);
  }
  return cast(m, logits->dtype);
}

Expr gradient_by_definition(const Expr& logits, const Expr& seed, const Expr& eps,
                            int64_t iterations) {
  const auto forward = [&](const Exprs& x) { return by_definition(x[0], eps, iterations); };
  return differentiate(forward, {logits}, seed).front();
}

// The batch of matrices that a call works on.
struct Matrices {
  explicit Matrices(const CallSite& site)
      : dtype(site.output.dtype),
        rows(site.output.shape.end()[-2]),
        columns(site.output.shape.back()),
        count(element_count(site.output.shape) / (rows * columns)) {
    int64_t bytes = rows * columns * size_of(dtype) | 16;
    for (const CallOperand& input : site.inputs) {
      if (!input.shape.empty()) bytes |= input.alignment;
    }
    const int64_t vector = std::max<int64_t>((bytes & -bytes) / size_of(dtype), 1);
    parameters = strf("{}, {}, {}, {}", info(dtype).kernel_type, rows, columns, vector);
  }

  DType dtype;
  int64_t rows, columns, count;
  std::string parameters;  // the leading ones of both templates
};

Launch lower_forward(const CallSite& site) {
  const Matrices m(site);
  Launch launch =
      each_item(site, "sinkhorn", "sinkhorn", strf("Sinkhorn<{}>", m.parameters), m.count);
  launch.arguments = {site.inputs[0].argument, site.output.argument, Argument::literal(m.count),
                      Argument::literal(site.params[0]), site.inputs[1].argument};
  launch.work = 4 * element_count(site.output.shape) * site.params[0];
  return launch;
}

Launch lower_gradient(const CallSite& site) {
  const Matrices m(site);
  const int64_t iterations = site.params[0];
  const int64_t scale_bytes = (m.rows + m.columns) * iterations * size_of(arithmetic_type(m.dtype));
  const bool unrolled = site.target.is_cuda() && scale_bytes <= kMaxUnrolledBytes;
  Launch launch =
      each_item(site, "sinkhorn", "sinkhorn_gradient",
                strf("SinkhornGradient<{}, {}, {}>", m.parameters, iterations, unrolled), m.count);
  launch.arguments = {site.inputs[0].argument, site.inputs[1].argument, site.output.argument,
                      Argument::literal(m.count), site.inputs[2].argument};
  launch.work = 12 * element_count(site.output.shape) * iterations;
  return launch;
}

Exprs second_gradient(const Backward& b) {
  const auto first = [&](const Exprs& x) {
    return gradient_by_definition(x[0], x[1], b[2], b.output->params[0]);
  };
  return differentiate(first, {b[0], b[1]}, b.seed);
}

constexpr Op kGradient{"sinkhorn_gradient", Kind::Call, second_gradient, {}, 1, lower_gradient};

Exprs sinkhorn_gradient(const Backward& b) {
  const Node& y = *b.output;
  if (y.size() == 0) return {};
  if (y.kind() == Kind::Call && y.params[0] <= kMaxKeptIterations) {
    return {call({&kGradient, y.dtype, y.shape, y.params}, {b[0], b.seed, b[1]})};
  }
  return {gradient_by_definition(b[0], b.seed, b[1], y.params[0])};
}

constexpr Op kSmall{"sinkhorn", Kind::Call, sinkhorn_gradient, {}, 1, lower_forward};
constexpr Op kLarge{"sinkhorn", Kind::Composite, sinkhorn_gradient};

}  // namespace

Expr sinkhorn(const Expr& logits, int64_t iterations, double eps) {
  const Shape& shape = logits->shape;
  if (shape.size() < 2) {
    fail(ErrorKind::Value, "sinkhorn: logits need shape (..., n, m), got {}", to_string(shape));
  }
  if (iterations < 1 || iterations > kMaxIterations) {
    fail(ErrorKind::Value, "sinkhorn: iters must be from 1 to {}, got {}", kMaxIterations,
         iterations);
  }
  check_eps("sinkhorn", eps);
  const Expr x = cast(logits, real_type("sinkhorn", logits->dtype));
  const Expr epsilon = full({}, eps, arithmetic_type(x->dtype), x->device);
  if (shape.end()[-2] * shape.back() <= kMaxSmallElements) {
    return call({&kSmall, x->dtype, shape, {iterations}}, {x, epsilon});
  }
  return composite(kLarge, {x, epsilon}, {iterations},
                   [&] { return by_definition(x, epsilon, iterations); });
}

}  // namespace vj
