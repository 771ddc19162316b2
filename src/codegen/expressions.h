// Source text for the scalar parts of a kernel: coordinates, addresses and values.
//
// In that text `a` is the argument struct, `i0`, `i1` ... the coordinates of a pack's first
// element, `k` the pack among those a thread holds, and `lane` the element within it.
#pragma once

#include "codegen/arguments.h"
#include "graph/graph.h"
#include "schedule/kernel.h"

namespace vj {

// An expression of a type.
struct Typed {
  std::string type, text;

  std::string as(DType dtype) const;
};

// The formula of an elementwise node.
std::string apply_formula(const NodeSpec& node, const std::vector<Typed>& operands);

class Expressions {
 public:
  // Declares in `arguments` all that the expressions read. A value's name is followed by its
  // subscript. Without `lanes`, the coordinates are those of the element itself.
  Expressions(const Kernel& kernel, const Graph& graph, std::vector<std::string> subscripts,
              bool lanes, ArgumentList& arguments);

  // Statements that take `position` apart into the coordinates of the tile axes or the outer ones.
  std::vector<std::string> coordinates(bool tile, const std::string& position) const;

  std::string type(int value) const;
  std::string reference(int value) const;
  std::string definition(int value) const;
  std::string remark(int value) const;  // a comment that names its op, or nothing
  // The dividend and divisor, if the value is a plain float32 quotient.
  std::vector<std::string> quotient_parts(int value) const;

  const std::string& input(int value) const { return fields_[value][0]; }
  const std::string& output(int store) const { return outputs_[store]; }

  // A pack's place in memory, as arguments for the tile's load or store: pointer and any stride.
  std::string loaded_pack(int value, bool with_stride = true) const;
  std::string stored_pack(int store) const;
  std::string stored_element(int store) const;

 private:
  // The fields that hold an address's steps.
  struct Steps {
    std::vector<std::string> axes, indirections;
  };

  void declare(const Address& address, ArgumentList& arguments);
  std::vector<std::string> declare(const Value& value, ArgumentList& arguments) const;
  const Steps& steps_of(const Address& address) const;
  std::string index(const Address& address, bool of_lane) const;
  std::string pack(const std::string& pointer, const Address& address) const;
  Typed typed(int value) const { return {type(value), reference(value)}; }
  std::string formula(const Value& value) const;

  const Kernel& kernel_;
  const Graph& graph_;
  std::vector<std::string> subscripts_;
  bool lanes_;
  std::vector<std::string> sizes_;                // by axis
  std::vector<std::vector<std::string>> fields_;  // by value
  std::vector<std::string> outputs_;              // by store
  std::map<Address, Steps> steps_;                // by address, without its offset
};

}  // namespace vj
