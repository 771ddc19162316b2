// Ops that move or select values without arithmetic, so they take every dtype.
#include "backend/backend.h"
#include "ops/support.h"

namespace vj {
namespace {

Exprs where_gradient(const Backward& b) {
  return {{},
          b.wanted[1] ? where(b[0], b.seed, 0) : Expr{},
          b.wanted[2] ? where(b[0], 0, b.seed) : Expr{}};
}

Exprs transfer_gradient(const Backward& b) { return {to_device(b.seed, b[0]->device)}; }

constexpr Op kCast{.name = "cast",
                   .kind = Kind::Elementwise,
                   .gradient = pass_on,
                   .formula = "{0}",
                   .algebra = Algebra::Cast};
constexpr Op kCopy{"copy", Kind::Elementwise, pass_on, "{0}"};
constexpr Op kWhere{.name = "where",
                    .kind = Kind::Elementwise,
                    .gradient = where_gradient,
                    .formula = "math::where({0}, {1}, {2})",
                    .algebra = Algebra::Where};
Exprs zero_unless_gradient(const Backward& b) { return {zero_unless(b.seed, b[1])}; }

constexpr Op kZeroUnless{.name = "where",
                         .kind = Kind::Elementwise,
                         .gradient = zero_unless_gradient,
                         .formula = "math::zero_unless({0}, {1})",
                         .algebra = Algebra::Multiply};
constexpr Op kDetach{"detach", Kind::Composite};
constexpr Op kTransfer{"to_device", Kind::Transfer, transfer_gradient};

}  // namespace

Expr cast(const Expr& x, DType dtype) {
  return x->dtype == dtype ? x : make_node({&kCast, dtype, x->shape}, {x});
}

Expr cast(std::string_view op, const Operand& x, DType dtype, Device device) {
  if (x.array) return cast(x.array, dtype);
  check_holds(op, dtype, x.scalar);
  return full_of({}, x, dtype, device);
}

Expr bitcast(const Expr& x, DType dtype) {
  struct Bitcast {
    std::string formula;
    Op op;
  };
  static auto* const kByResult = new std::array<Bitcast, kDTypes.size()>;  // outlives every node
  auto& [formula, op] = (*kByResult)[static_cast<size_t>(dtype)];
  if (formula.empty()) {
    formula = strf("bit_cast<{}>({{0}})", info(dtype).kernel_type);
    op = {.name = "bitcast", .kind = Kind::Elementwise, .formula = formula, .cost = 0};
  }
  return make_node({&op, dtype, x->shape}, {x});
}

Expr widen(const Expr& x) { return cast(x, arithmetic_type(x->dtype)); }

Expr copy(const Expr& x) { return make_node({&kCopy, x->dtype, x->shape}, {x}); }

Expr detach(const Expr& x) { return make_node({&kDetach, x->dtype, x->shape}, {x}); }

Expr to_device(const Expr& x, Device device) {
  backend_for(device);
  return x->device == device ? x : make_node({&kTransfer, x->dtype, x->shape}, {x}, device);
}

Expr where(const Expr& condition, const Operand& a, const Operand& b) {
  const DType dtype = result_type("where", a, b);
  const std::array<Expr, 3> inputs{cast(condition, DType::Bool),
                                   cast("where", a, dtype, condition->device),
                                   cast("where", b, dtype, condition->device)};
  Shape shape = broadcast_shapes("where", condition->shape,
                                 broadcast_shapes("where", inputs[1]->shape, inputs[2]->shape));
  return make_node({&kWhere, dtype, std::move(shape)}, inputs);
}

Expr zero_unless(const Expr& x, const Expr& kept) {
  return make_node({&kZeroUnless, x->dtype, broadcast_shapes("where", x->shape, kept->shape)},
                   {x, kept});
}

}  // namespace vj
