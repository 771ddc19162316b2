// Attributes, and the printer and verifier of graphs.
#include <gtest/gtest.h>

#include "graph/print.h"
#include "graph/verify.h"

namespace vj {
namespace {

struct Part {
  DType dtype;
  Dims sizes;

  VJ_ATTRIBUTES(dtype, sizes)
};

struct Nested {
  int count;
  bool flag;
  std::vector<Part> parts;

  VJ_ATTRIBUTES(count, flag, parts)
};

TEST(Attributes, AreUnpackedComparedAndPrinted) {
  const Nested given{-3, true, {{DType::Int32, {1, 2}}, {DType::Bool, {}}}};
  const Attributes packed = given;
  EXPECT_EQ(packed.text(),
            "count=-3, flag=true, parts=[{dtype=int32, sizes=[1, 2]}, {dtype=bool, sizes=[]}]");
  EXPECT_EQ(packed.as<Nested>().parts.front().sizes, given.parts.front().sizes);
  EXPECT_EQ(Attributes(packed.as<Nested>()), packed);
  EXPECT_NE(Attributes(Nested{-3, true, {{DType::Int32, {1}}, {DType::Bool, {2}}}}), packed);
  EXPECT_THROW(packed.as<Part>(), Error);
  EXPECT_THROW(Attributes().as<Part>(), Error);
}

constexpr Op kTestInput{"data", Kind::Data}, kTestView{"slice", Kind::View},
    kTestSum{"sum", Kind::Reduce}, kTestAdd{"add", Kind::Elementwise},
    kTestResult{"result", Kind::Result};

// x[:, 1:].sum(1, keepdims=True) + x
Graph sound_graph() {
  constexpr DType kFloat = DType::Float32;
  Graph graph{{{&kTestInput, kFloat, {2, 3}}, {}, true, {3, 1}},
              {{&kTestView, kFloat, {2, 2}, ViewAttributes{1, {3, 1}}}, {0}},
              {{&kTestSum, kFloat, {2, 1}, ReduceAttributes{{1}}}, {1}},
              {{&kTestAdd, kFloat, {2, 3}}, {2, 0}}};
  graph.back().is_output = true;
  return graph;
}

TEST(Graph, IsPrinted) {
  EXPECT_EQ(print(sound_graph()),
            "%0 = input : float32[2, 3]\n"
            "%1 = slice(%0) {offset=1, strides=[3, 1]} : float32[2, 2]\n"
            "%2 = sum(%1) {axes=[1]} : float32[2, 1]\n"
            "%3 = add(%2, %0) : float32[2, 3]\n"
            "return %3\n");
}

TEST(Graph, TheVerifierNamesAFaultyNode) {
  EXPECT_NO_THROW(verify(sound_graph()));
  const auto expect_refused = [](int n, void (*damage)(GraphNode&)) {
    Graph graph = sound_graph();
    damage(graph[n]);
    try {
      verify(graph);
      ADD_FAILURE() << print(graph);
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(print_node(graph, n)), std::string::npos);
    }
  };
  expect_refused(1, [](GraphNode& x) { x.attributes = ViewAttributes{2, {3, 1}}; });
  expect_refused(1, [](GraphNode& x) { x.attributes = {}; });
  expect_refused(1, [](GraphNode& x) { x.dtype = DType::Float64; });
  expect_refused(2, [](GraphNode& x) { x.attributes = ReduceAttributes{{0}}; });
  expect_refused(2, [](GraphNode& x) { x.attributes = ScanAttributes{1, false, false}; });
  expect_refused(2, [](GraphNode& x) { x.inputs = {3}; });
  expect_refused(3, [](GraphNode& x) { x.inputs = {1, 0}; });
  expect_refused(3, [](GraphNode& x) { x.op = &kTestResult; });
}

}  // namespace
}  // namespace vj
