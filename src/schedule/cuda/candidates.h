// The candidate schedules for a GPU. Each is a form, which settles the kernel's accesses and
// instructions, and a division of its work among threads. schedule/cost.h ranks them.
// A small kernel has only those that are quickest to compile.
#pragma once

#include "schedule/access.h"
#include "schedule/cost.h"
#include "schedule/space.h"
#include "schedule/targets.h"

namespace vj {

struct Form {
  Template layout;
  int axis = -1;  // that a thread's vectors follow each other along, if the kernel is elementwise
  int vector_width = 1;
  bool peeled = false;
  bool holds_rows = false;  // from one pass to the next
  int rows_per_thread = 1;  // of a Cell
  int threads = 0;          // of a Plane, whose stages depend on them
};

// The fields of a Schedule with these names.
struct Division {
  Strategy strategy;
  int threads, threads_per_row, vectors;
  int64_t splits = 1;
  int resident_blocks = 0;
};

// Of a block: the usual number, and the most.
inline constexpr int kThreads = 256, kMaxThreads = 1024;
inline constexpr int kMaxSharedBytes = 40 << 10;

// forms.cpp. `plain` is the schedule with only the template and order that the kernel calls for.
std::vector<Form> forms_of(const Kernel& kernel, const Schedule& plain);
// Sets all but the division and the passes, and arranges the kernel's axes to suit.
void apply(const Form& form, Schedule& schedule, Kernel& kernel);

// divisions.cpp. `schedule` has its form and passes.
std::vector<Division> divisions_of(const Kernel& kernel, Schedule schedule, const Tally& tally,
                                   const Target& target);
void apply(const Division& division, Schedule& schedule, const Kernel& kernel);

// cells.cpp and planes.cpp. Their forms settle their divisions.
bool could_be_cells(const Kernel& kernel);
std::vector<Form> cell_forms(const Kernel& kernel);
void schedule_cells(const Form& form, Schedule& schedule, Kernel& kernel);
std::vector<Form> plane_forms(const Kernel& kernel);
void schedule_planes(const Form& form, Schedule& schedule, const Kernel& kernel);
Tally tally_of_plane(const Kernel& kernel, const Schedule& schedule);

// transposes.cpp
bool try_transpose(Schedule& schedule, Kernel& kernel);
std::vector<Division> transpose_divisions(const Kernel& kernel, const Schedule& schedule);

// accesses.cpp
struct Widths {
  int ideal;    // if nothing had to be aligned
  int aligned;  // the most that needs no peeling
};
Widths widths_of(const Kernel& kernel, const Schedule& schedule, bool splits_cached_loads);
// Once the vectors are settled.
void choose_accesses(Schedule& schedule, const Kernel& kernel);
// Once the division is.
void choose_early_and_late_loads(Schedule& schedule, const Kernel& kernel);

}  // namespace vj
