#include "ops/support.h"

#include <cmath>
#include <filesystem>
#include <sstream>

#include "base/host.h"
#include "codegen/instantiate.h"

namespace vj {

Exprs inputs_between(const Node& node, size_t first, size_t last) {
  Exprs inputs;
  for (size_t i = first; i < last; ++i) inputs.push_back(node.inputs[i].input);
  return inputs;
}

Expr constant_of(Exprs arguments, const Shape& shape, const Scalar& value, DType dtype) {
  static constexpr Op kIndependent{"full", Kind::Composite,
                                   [](const Backward&) { return Exprs{}; }};
  const Device device = arguments.front()->device;
  return composite(kIndependent, std::move(arguments), {},
                   [&] { return full(shape, value, dtype, device); });
}

Expr unchanged_by(const Expr& x, const Exprs& arguments) {
  return composite(kPassesOn, chained({x}, arguments), {}, [&] { return x; });
}

Exprs differentiate(const std::function<Expr(const Exprs&)>& f, Exprs arguments, const Expr& seed) {
  Expr output;
  {
    const ScopedMode mode(grad_enabled, true);
    for (Expr& argument : arguments) argument = identity(argument);
    output = f(arguments);
  }
  return grad({&output, 1}, {&seed, 1}, arguments);
}

// The scheduler gives each fresh view a layout that the call accepts.
Expr call(NodeSpec spec, Exprs inputs) {
  ensure(spec.op->vmap != nullptr, "a rule for vmap in each Call's op");
  for (Expr& input : std::span(inputs).subspan(spec.op->fuses ? 1 : 0)) {
    const bool by_value = input->kind() == Kind::Constant && input->shape.empty();
    if (by_value) continue;
    input = identity(input);
    input->is_operand = true;
  }
  return make_node(std::move(spec), inputs);
}

Launch each_item(const CallSite& site, std::string_view header, std::string_view name,
                 std::string_view instance, int64_t items) {
  return each_item(site.target.is_cuda(), header, name, instance, items);
}

// The folders are noted in the source, so that other headers make another kernel.
void use_toolkit_headers(KernelSource& source) {
  std::istringstream folders(host.locate("include"));
  for (std::string folder; std::getline(folders, folder);) {
    source.text += strf("// Headers: {} (as of {})\n", folder,
                        std::filesystem::last_write_time(folder).time_since_epoch().count());
    source.folders.push_back(std::move(folder));
  }
}

Expr checked(const Op& check, const Expr& value, const Expr& operand, Fault fault) {
  Expr node = make_node({&check, value->dtype, value->shape}, {value, operand});
  node->fault = std::make_shared<const Fault>(std::move(fault));
  return node;
}

Expr checked(const Expr& value, const Expr& ok, Fault fault) {
  static constexpr Op kCheck{"check", Kind::Check, nullptr, "Checker"};
  return checked(kCheck, value, ok, std::move(fault));
}

void refuse_fp8(std::string_view op, DType dtype) {
  if (!is_fp8(dtype)) return;
  fail(ErrorKind::Type, "{}: {} is for storage only; cast it first, as with astype(\"float32\")",
       op, name_of(dtype));
}

void refuse_complex(std::string_view op, DType dtype) {
  if (is_complex(dtype))
    fail(ErrorKind::Type, "{}: needs real numbers, got {}", op, name_of(dtype));
}

void check_eps(std::string_view op, double eps) {
  if (std::isfinite(eps) && eps >= 0) return;
  fail(ErrorKind::Value, "{}: eps must be finite and at least 0, got {}", op, eps);
}

void check_between(std::string_view op, std::string_view name, int64_t value, int64_t least,
                   int64_t most) {
  if (value < least || value > most)
    fail(ErrorKind::Value, "{}: {} must be from {} to {}, got {}", op, name, least, most, value);
}

int checked_axis(std::string_view op, const Expr& x, int64_t axis) {
  refuse_fp8(op, x->dtype);
  return normalize_axis(op, axis, x->rank());
}

DType inexact_type(std::string_view op, DType dtype) {
  refuse_fp8(op, dtype);
  return is_inexact(dtype) ? dtype : default_float();
}

DType real_type(std::string_view op, DType dtype) {
  refuse_complex(op, dtype);
  return inexact_type(op, dtype);
}

DType word_type(DType dtype) {
  return is_inexact(dtype) || size_of(dtype) >= 4 ? arithmetic_type(dtype) : DType::Int32;
}

Scalar highest(DType dtype) {
  if (!is_integer(dtype)) return dtype == DType::Bool ? Scalar(true) : Scalar(HUGE_VAL);
  const int spare = 64 - 8 * size_of(dtype) + (info(dtype).category == Category::Signed ? 1 : 0);
  return spare == 0 ? Scalar(UINT64_MAX) : Scalar(static_cast<int64_t>(UINT64_MAX >> spare));
}

Scalar lowest(DType dtype) {
  if (is_inexact(dtype)) return -HUGE_VAL;
  return info(dtype).category == Category::Signed ? Scalar(~convert<int64_t>(highest(dtype)))
                                                  : Scalar(false);
}

DType total_type(DType dtype) {
  if (is_inexact(dtype)) return arithmetic_type(dtype);
  return info(dtype).category == Category::Unsigned ? DType::UInt64 : DType::Int64;
}

}  // namespace vj
