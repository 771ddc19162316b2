// The printer and verifier of kernels, and that a kernel is scheduled and emitted with no graph.
#include <gtest/gtest.h>

#include "codegen/emit.h"
#include "ir/print.h"
#include "ir/verify.h"

namespace vj {
namespace {

constexpr Op kRowSum{.name = "sum", .kind = Kind::Reduce, .formula = "Sum"};

Kernel row_sums() {
  constexpr DType kFloat = DType::Float32;
  const Value load{
      .code = Opcode::Load, .dtype = kFloat, .node = 0, .address = {0, {512, 1}}, .alignment = 16};
  const Value sum{.code = Opcode::Reduce, .dtype = kFloat, .op = &kRowSum, .inputs = {0}};
  return {.axes = {{64}, {512, true}},
          .values = {load, sum},
          .stores = {{1, kFloat, 1, false, {0, {1, 0}}}},
          .ops = {&kRowSum}};
}

TEST(Kernel, IsPrinted) {
  EXPECT_EQ(print(row_sums()),
            "for i0 < 64 (parallel), i1 < 512 (reduced):\n"
            "  v0 = load %0[512*i0 + i1] : float32\n"
            "  v1 = reduce sum(v0) along i1 : float32\n"
            "  store %1[i0] = v1\n");
}

TEST(Kernel, TheVerifierSaysWhatItExpected) {
  EXPECT_NO_THROW(verify(row_sums()));
  const auto expect_refused = [](std::string_view expected, void (*damage)(Kernel&)) {
    Kernel kernel = row_sums();
    damage(kernel);
    try {
      verify(kernel);
      ADD_FAILURE() << print(kernel);
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(expected), std::string::npos) << error.what();
    }
  };
  expect_refused("already defined, at `v1", [](Kernel& k) { k.values[1].inputs = {1}; });
  expect_refused("operands", [](Kernel& k) { k.values[1].op = nullptr; });
  expect_refused("each axis, at `v0", [](Kernel& k) { k.values[0].address.steps = {1}; });
  expect_refused("an axis to run along", [](Kernel& k) { k.axes[1].in_row = false; });
  expect_refused("one block", [](Kernel& k) { k.values[1].code = Opcode::CrossRowReduce; });
  expect_refused("dtype, at `store", [](Kernel& k) { k.stores[0].dtype = DType::Int32; });
  expect_refused("its extent", [](Kernel& k) { k.stores[0].address.indirections = {{0, 8, 1}}; });
}

TEST(Kernel, TheEmitterFollowsAnEditedSchedule) {
  Kernel kernel = row_sums();
  const Target target = parse_target("sm_90");
  Schedule schedule = choose_schedule(kernel, target);
  EXPECT_FALSE(schedule.wide_index);
  schedule.wide_index = true;
  schedule.threads *= 2;
  schedule.row_tiles /= 2;
  const Launch launch = emit(kernel, schedule, target).launches.at(0);
  EXPECT_EQ(launch.threads, schedule.threads);
  EXPECT_EQ(launch.blocks, schedule.row_tiles);
  EXPECT_NE(std::get<KernelSource>(launch.routine).text.find("Index = i64"), std::string::npos);
}

}  // namespace
}  // namespace vj
