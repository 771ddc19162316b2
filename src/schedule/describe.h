// A schedule's decisions by name, for vj.explain.
#pragma once

#include <variant>

#include "schedule/schedule.h"

namespace vj {

// In snake case. The templates spell the same words in camel case.
std::string_view name_of(Template layout);
std::string_view name_of(Strategy strategy);
std::string_view name_of(Order order);
std::string_view name_of(Tail tail);
std::string_view name_of(MainLoop loop);
std::string_view name_of(Grouping grouping);

struct Decision {
  using Names = std::vector<std::string>;
  using Pairs = std::vector<std::pair<std::string, std::string>>;

  std::string name;
  std::variant<bool, int64_t, std::string, Names, Pairs> value;
};

// It is as much work as `batch` products of (m, k) and (k, n).
std::vector<Decision> describe(const Gemm& gemm);

// Values and arrays are named as ir/print.h names them.
std::vector<Decision> describe(const Schedule& schedule, const Kernel& kernel);
std::vector<Decision> describe(const CallSchedule& schedule, const Kernel& prologue);

}  // namespace vj
