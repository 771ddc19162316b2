// The collective ops, and the core's way to the other processes. varjit/distributed has the rest.
#include "backend/backend.h"
#include "base/gpu.h"
#include "bindings/bindings.h"
#include "runtime/collectives.h"

namespace vj {
namespace {

py::object job() { return py::module_::import("varjit.distributed._job").attr("current"); }

void announce_to_job(const std::string& description, bool waits) {
  if (world.size > 1) job().attr("announce")(description, waits);
}

void collective_in_job(const Collective& collective) {
  if (world.size == 1) return;
  const auto memory = [&](int parts) {
    return py::memoryview::from_memory(collective.to, collective.bytes() * parts);
  };
  switch (collective.pattern) {
    case Collective::Pattern::Sum:
      job().attr("sum")(memory(1), name_of(collective.dtype));
      break;
    case Collective::Pattern::Broadcast:
      job().attr("broadcast")(memory(1), collective.root);
      break;
    case Collective::Pattern::Gather:
      job().attr("gather")(memory(world.size));
  }
}

}  // namespace

void bind_distributed(py::module_& m) {
  m.def("_join_world", [](int rank, int size) {
    world = {rank, size, announce_to_job, collective_in_job};
    if (size == 1) return;
    const Device device = default_device();
    refuse_shared_gpus(device);
    if (device.is_cuda()) own_gpu = device.index;
  });
  m.def("_run_exchanges", [] { run_collectives(); });
  m.def("_sum_across", [](OpName call, py::handle xs, bool averages) {
    run_collectives_if_due();
    return to_vars(sum_across(call, to_exprs(call, xs), averages));
  });
  m.def("_broadcast_from", [](py::handle x, py::handle root) {
    run_collectives_if_due();
    return to_var(broadcast_from(to_expr("broadcast", x), to_integer("broadcast", "root", root)));
  });
  m.def("_gather_across", [](OpName call, py::handle x) {
    run_collectives_if_due();
    return to_var(gather_across(call, to_expr(call, x)));
  });
}

}  // namespace vj
