#include <array>

#include "ops/linalg/routines.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

struct RoutineAttributes : MatrixRoutine {
  VJ_ATTRIBUTES(kind, dtype, batch, m, n, has_vectors, is_full, transposes, is_lower,
                has_unit_diagonal)
};

Launches lower_routine(const CallSite& site) {
  const MatrixRoutine routine = site.attributes.as<RoutineAttributes>();
  Launches made;
  Launch launch{LibraryCall(routine), map_to_vector(site.inputs, &CallOperand::argument)};
  int64_t index = 0;
  for (const MatrixRoutine::Array& output : routine.outputs()) {
    const auto wanted = site.results.find(index++);
    launch.arguments.push_back(wanted != site.results.end()
                                   ? wanted->second
                                   : made.reserve(routine.batch * output.bytes()));
  }
  const auto work = static_cast<double>(routine.batch * routine.m * routine.n);
  launch.work = static_cast<int64_t>(std::min(work * static_cast<double>(routine.m), kMostWork));
  made.launches.push_back(std::move(launch));
  return made;
}

// The items of a solve with shared factors become more columns.
std::vector<Mapped> map_routine(const MappedCall& m) {
  MatrixRoutine routine = m.attributes<RoutineAttributes>();
  const size_t last = m.inputs.size() - 1;
  if (last > 0 && m.is_only_batched(last) && m.size * routine.m * routine.n <= INT32_MAX) {
    Exprs inputs = map_to_vector(m.inputs, &Mapped::value);
    inputs[last] = move_axis(reshape(inputs[last], {m.size, routine.batch, -1}), 0, 1);
    routine.n *= m.size;
    const Expr x = reshape(matrix_routine(routine, inputs).front(), {routine.batch, m.size, -1});
    return {reshape(move_axis(x, 1, 0), {m.size, -1})};
  }
  Exprs inputs;
  for (size_t i = 0; i <= last; ++i) inputs.push_back(m.stacked(i));
  routine.batch *= m.size;
  return map_to_vector(matrix_routine(routine, inputs), [&](const Expr& x) {
    return Mapped(reshape(x, {m.size, -1}));
  });
}

const Op& op_of(MatrixRoutine::Kind kind) {
  static auto* const kOps = new std::map<MatrixRoutine::Kind, Op>;  // outlives every node
  const Op op{.name = name_of(kind),
              .kind = Kind::Call,
              .lower = lower_routine,
              .needs_alignment = true,
              .multi_output = true,
              .vmap = map_routine};
  return kOps->try_emplace(kind, op).first->second;
}

}  // namespace

Exprs matrix_routine(const MatrixRoutine& routine, const Exprs& inputs) {
  const Op& op = op_of(routine.kind);
  const std::vector<MatrixRoutine::Array> given = routine.inputs(), found = routine.outputs();
  const auto fits = [&](const MatrixRoutine::Array& array, const Expr& x) {
    return x->dtype == array.dtype && x->size() == routine.batch * array.size && x->size() > 0;
  };
  ensure(std::ranges::equal(given, inputs, fits), "the arrays that a routine takes");
  for (const Expr& x : inputs) check_same_device(op.name, inputs[0]->device, x->device);
  const auto is_huge = [](const MatrixRoutine::Array& array) { return array.size > INT32_MAX; };
  if (routine.batch > INT32_MAX || std::ranges::any_of(given, is_huge) ||
      std::ranges::any_of(found, is_huge))
    fail(ErrorKind::Value, "{}: takes fewer than 2**31 matrices, each of fewer elements", op.name);
  const ScopedMode mode(grad_enabled, false);
  const Expr node =
      call({&op, DType::Bool, {}, RoutineAttributes{routine}}, map_to_vector(inputs, flatten));
  Exprs outputs;
  for (const auto& [dtype, size] : found)
    outputs.push_back(make_result(node, std::ssize(outputs), dtype, {routine.batch * size}));
  return outputs;
}

}  // namespace vj
