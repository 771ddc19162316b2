// The libraries' routines, for varjit.linalg and varjit.fft.
#include "bindings/bindings.h"
#include "ops/linalg/routines.h"

namespace vj {
namespace {

template <class Kind>
Kind kind_named(const std::string& name, Kind last) {
  auto kind = Kind{};
  while (kind != last && name_of(kind) != name)
    kind = static_cast<Kind>(static_cast<int>(kind) + 1);
  ensure(name_of(kind) == name, "the name of a routine");
  return kind;
}

}  // namespace

void bind_linalg(py::module_& m) {
  using namespace py::literals;
  m.def(
      "_matrix_routine",
      [](const std::string& name, py::handle arrays, int64_t batch, int64_t rows, int64_t columns,
         bool vectors, bool full, bool transposes, bool lower, bool unit) {
        const Exprs inputs = to_exprs(name, arrays);
        return to_vars(
            matrix_routine({kind_named(name, MatrixRoutine::Kind::Eig), inputs.at(0)->dtype, batch,
                            rows, columns, vectors, full, transposes, lower, unit},
                           inputs));
      },
      "name"_a, "arrays"_a, "batch"_a, "rows"_a, "columns"_a, "vectors"_a = false, "full"_a = false,
      "transposes"_a = false, "lower"_a = false, "unit"_a = false);
  m.def("_fourier", [](const std::string& name, const Var& x, int64_t batch, py::handle sizes) {
    const DType dtype =
        part_type(x->dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
    return to_var(fourier_transform({kind_named(name, FourierTransform::Kind::ToReal), dtype, batch,
                                     to_dims(name, "sizes", sizes)},
                                    x.expr()));
  });
}

}  // namespace vj
