// The ways that each template could run a stream, with their estimates. Each is given the decisions
// that do not depend on it.
#pragma once

#include "schedule/stream/schedule.h"

namespace vj {

std::vector<StreamSchedule> wgmma_candidates(StreamSchedule s, const Kernel& kernel,
                                             const Stream& stream, const Graph& graph,
                                             const Target& target);

std::vector<StreamSchedule> point_candidates(StreamSchedule s, const Kernel& kernel,
                                             const Stream& stream, const Target& target);

}  // namespace vj
