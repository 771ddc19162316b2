// Reductions, statistics, scans and normalisations.
#include "bindings/bindings.h"
#include "ops/reduce/moments.h"

namespace vj {
namespace {

using namespace py::literals;

// np.sum(x) and its like call the Var's method, with out=None.
Over to_over(OpName op, py::handle axis, py::handle keepdims, py::handle out = py::none()) {
  if (!out.is_none()) fail(ErrorKind::Type, "{}: out must be None; use out.assign({}(x))", op, op);
  Over over{std::nullopt, to_flag(op, "keepdims", keepdims)};
  if (!axis.is_none()) over.axes = to_dims(op, "axis", axis);
  return over;
}

// With a dtype, both the input and the result are cast to it.
template <class F>
Var in_dtype(OpName op, py::handle x, py::handle dtype, F f) {
  if (dtype.is_none()) return to_var(f(to_expr(op, x)));
  const DType wanted = to_dtype(op, dtype);
  return to_var(cast(f(user_cast(op, to_expr(op, x, from_dtype(wanted)), wanted)), wanted));
}

void bind_reductions(py::module_& m, VarClass& var) {
  using Reduce = Expr (*)(const Expr&, const Over&);
  const auto define = [&](const char* op, auto f, const auto&... extra) {
    def_both(m, var, op, f, "axis"_a = py::none(), "keepdims"_a = false, py::kw_only(),
             "out"_a = py::none(), extra...);
  };
  const auto plain = [&](const char* op, Reduce reduce, const char* doc) {
    define(
        op,
        [=](py::handle x, py::handle axis, py::handle keepdims, py::handle out) {
          return to_var(reduce(to_expr(op, x), to_over(op, axis, keepdims, out)));
        },
        doc);
  };
  const auto typed = [&](const char* op, Reduce reduce, const char* doc) {
    define(
        op,
        [=](py::handle x, py::handle axis, py::handle keepdims, py::handle out, py::handle dtype) {
          return in_dtype(op, x, dtype, [&](const Expr& y) {
            return reduce(y, to_over(op, axis, keepdims, out));
          });
        },
        "dtype"_a = py::none(), doc);
  };
  const auto corrected = [&](const char* op, Expr (*reduce)(const Expr&, const Over&, double),
                             const char* doc) {
    define(
        op,
        [=](py::handle x, py::handle axis, py::handle keepdims, py::handle out, py::handle dtype,
            py::handle correction, py::handle ddof) {
          const double standard = to_real(op, "correction", correction),
                       usual = to_real(op, "ddof", ddof);
          if (standard != 0 && usual != 0)
            fail(ErrorKind::Value, "{}: ddof is another name for correction; give one", op);
          return in_dtype(op, x, dtype, [&](const Expr& y) {
            return reduce(y, to_over(op, axis, keepdims, out), standard + usual);
          });
        },
        "dtype"_a = py::none(), "correction"_a = 0, "ddof"_a = 0, doc);
  };
  typed("sum", sum, "Integers widen to 64 bits; 16-bit floats accumulate in float32.");
  typed("prod", prod, "Integers widen to 64 bits; floats accumulate in float64.");
  typed("mean", mean, "Integers give float32.");
  plain("max", max, "NaN wins. Ties share the gradient evenly.");
  plain("min", min, "NaN wins. Ties share the gradient evenly.");
  plain("absmax", absmax, "max(abs(x)).");
  plain("argmax", argmax, "NaN wins. Ties give the first index.");
  plain("argmin", argmin, "NaN wins. Ties give the first index.");
  plain("any", any, "Whether any element is nonzero.");
  plain("all", all, "Whether every element is nonzero.");
  plain("logsumexp", logsumexp, "log(sum(exp(x))), without overflow.");
  corrected("var", variance, "The squared deviations' sum over (count - correction).");
  corrected("std", deviation, "sqrt(var(x)).");
}

// What the package's statistics and norms are composed of.
void bind_statistics(py::module_& m) {
  m.def("_nanmean", [](py::handle x, py::handle axis, py::handle keepdims) {
    return to_var(nanmean(to_expr("nanmean", x), to_over("nanmean", axis, keepdims)));
  });
  for (const auto& [name, function] :
       {std::pair("_nanvar", &nanvar), std::pair("_nanstd", &nanstd)}) {
    m.def(name, [op = name + 1, f = function](py::handle x, py::handle axis, py::handle keepdims,
                                              py::handle ddof) {
      return to_var(f(to_expr(op, x), to_over(op, axis, keepdims), to_real(op, "ddof", ddof)));
    });
  }
  m.def("_vector_norm", [](const Var& x, py::handle axes, double p) {
    return to_var(vector_norm(x.expr(), {to_dims("norm", "axis", axes), true}, p));
  });
  m.def("_scale_for", [](const std::string& op, const Var& x, py::handle axis) {
    return to_var(scale_for(x.expr(), Reduction(op, x.expr(), to_over(op, axis, py::bool_(true)))));
  });
  // `x`, but 0 where `ok` is false, and a read then raises ValueError, or its subclass LinAlgError.
  m.def(
      "_required",
      [](const Var& x, const Var& ok, const std::string& message, bool is_linalg) {
        const Fault fault{is_linalg ? ErrorKind::LinAlg : ErrorKind::Value, message};
        const Expr flag = checked(cast(ok.expr(), DType::Int32), ok.expr(), fault);
        return to_var(where(flag, x.expr(), false));
      },
      "x"_a, "ok"_a, "message"_a, "is_linalg"_a = false);
  // `x` itself, whose read gives a RuntimeWarning unless `ok`.
  m.def("_warned", [](const Var& x, const Var& ok, const std::string& message) {
    const Expr one = full(ok->shape, 1, DType::Int32, ok->device);
    return to_var(where(checked(one, ok.expr(), {ErrorKind::Warning, message}), x.expr(), false));
  });
}

void bind_scans(py::module_& m, VarClass& var) {
  const auto define = [&](const char* op, Expr (*scan)(const Expr&, int64_t, bool, bool),
                          const char* doc) {
    const auto f = [=](py::handle x, py::handle axis, py::handle dtype, py::handle reverse,
                       py::handle exclusive) {
      return in_dtype(op, x, dtype, [&](const Expr& y) {
        const auto [array, along] = with_axis_or_flat(op, y, axis);
        return scan(array, along, to_flag(op, "reverse", reverse),
                    to_flag(op, "exclusive", exclusive));
      });
    };
    def_both(m, var, op, f, "axis"_a = py::none(), py::kw_only(), "dtype"_a = py::none(),
             "reverse"_a = false, "exclusive"_a = false, doc);
  };
  define("cumsum", cumsum,
         "Running sums. Integers widen to 64 bits; 16-bit floats accumulate in float32.");
  define("cumprod", cumprod,
         "Running products. Integers widen to 64 bits; floats accumulate in float64.");
  define("cummax", cummax, "Running maxima. NaN wins. Ties share the gradient evenly.");
  define("cummin", cummin, "Running minima. NaN wins. Ties share the gradient evenly.");
  define("logcumsumexp", logcumsumexp, "log(cumsum(exp(x))), without overflow.");
}

void bind_normalizations(py::module_& m, VarClass& var) {
  for (const auto& [name, function] :
       {std::pair("softmax", &softmax), std::pair("log_softmax", &log_softmax)}) {
    def_both(
        m, var, name,
        [op = name, f = function](py::handle x, py::handle axis) {
          return to_var(f(to_expr(op, x), to_integer(op, "axis", axis)));
        },
        "axis"_a = -1, "Computed in at least float32, and rounded once.");
  }
  m.def(
      "rms_norm",
      [](py::handle x, py::handle weight, py::handle eps) {
        const OpName op = "rms_norm";
        return to_var(rms_norm(to_expr(op, x, weight),
                               weight.is_none() ? Expr{} : to_expr(op, weight, x),
                               to_real(op, "eps", eps)));
      },
      "x"_a, "weight"_a = py::none(), "eps"_a = 1e-5,
      "x / sqrt(mean(x**2) + eps) * weight over the last axis, in at least float32 and rounded "
      "once.");
  m.def(
      "layer_norm",
      [](py::handle x, py::handle weight, py::handle bias, py::handle eps) {
        const OpName op = "layer_norm";
        const py::object beside = needs_no_leader(x, weight, bias)
                                      ? py::object()
                                      : leader_of(py::make_tuple(x, weight, bias));
        const auto optional = [&](py::handle given) {
          return given.is_none() ? Expr{} : to_expr(op, given, beside);
        };
        return to_var(layer_norm(to_expr(op, x, beside), optional(weight), optional(bias),
                                 to_real(op, "eps", eps)));
      },
      "x"_a, "weight"_a = py::none(), "bias"_a = py::none(), "eps"_a = 1e-5,
      "(x - mean(x)) / sqrt(var(x) + eps) * weight + bias over the last axis, in at least float32 "
      "and\nrounded once.");
  m.def("_batch_norm", [](py::handle x, py::handle weight, py::handle bias, py::handle eps) {
    const OpName op = "batch_norm";
    const auto optional = [&](py::handle given) {
      return given.is_none() ? Expr{} : to_expr(op, given, x);
    };
    const auto made =
        batch_norm(to_expr(op, x), optional(weight), optional(bias), to_real(op, "eps", eps));
    return std::tuple(to_var(made[0]), to_var(made[1]), to_var(made[2]));
  });
  m.def(
      "sinkhorn",
      [](py::handle logits, py::handle iters, py::handle eps) {
        const OpName op = "sinkhorn";
        return to_var(
            sinkhorn(to_expr(op, logits), to_integer(op, "iters", iters), to_real(op, "eps", eps)));
      },
      "logits"_a, "iters"_a = 20, "eps"_a = 1e-6,
      "Starts from the softmax of each row plus eps, and divides each column by its sum plus eps.\n"
      "Then, iters - 1 times, does the same for rows and for columns.");
}

// For vj.nn, which checks the arguments.
void bind_layers(py::module_& m) {
  m.def("_cross_entropy", [](const Var& logits, const Var& targets, const Var& counted) {
    return to_var(cross_entropy(logits.expr(), targets.expr(), counted.expr()));
  });
  // `formula` must have the value's shape and, but for rounding and overflow, be equal to it. Only
  // what its gradient needs of it is computed.
  m.def("_with_gradient_of", [](py::handle value, py::handle formula) {
    const OpName op = kPassesOn.name;
    return to_var(
        composite(kPassesOn, {to_expr(op, formula)}, {}, [&] { return to_expr(op, value); }));
  });
}

}  // namespace

void bind_math(py::module_& m, VarClass& var) {
  bind_reductions(m, var);
  bind_statistics(m);
  bind_scans(m, var);
  bind_normalizations(m, var);
  bind_layers(m);
}

}  // namespace vj
