// Source text for the scalar parts of a kernel: coordinates, addresses and values.
//
// In that text `a` is the argument struct, `i0`, `i1` ... the coordinates of a vector's first
// element, `k` the vector among those a thread holds, and `e` the element within it.
#pragma once

#include "codegen/arguments.h"
#include "schedule/schedule.h"

namespace vj {

// An expression of a type.
struct Typed {
  std::string type, text;

  std::string as(DType dtype) const;
};

// An elementwise op that gives `dtype`. With `computed_in`, its operands are cast to that.
// It `is_operand` if it is computed with, and not only stored.
std::string apply_formula(std::string_view formula, DType dtype, std::optional<DType> computed_in,
                          const std::vector<Typed>& operands, bool is_operand = false);

class Expressions {
 public:
  // Declares in `arguments` all that the expressions read. A value's name is followed by its
  // subscript. Without the `schedule` of a tile, the coordinates are those of the element itself,
  // and those within a row come from a position only if it `numbers_row`.
  Expressions(const Kernel& kernel, std::vector<std::string> subscripts, ArgumentList& arguments,
              const Schedule* schedule = nullptr, bool numbers_row = false);

  // Declarations that must come before any value.
  const std::vector<std::string>& checkers() const { return checkers_; }

  // Statements that take `position` apart into the coordinates within a row, or those of a row.
  std::vector<std::string> coordinates(bool in_row, const std::string& position) const;

  std::string type(int value) const;
  std::string reference(int value) const;
  std::string definition(int value) const;
  std::string applied(int value, std::string_view formula) const;  // in the place of its op's
  std::string unrounded(int value) const;  // the definition of a narrow float, as a float32
  std::string remark(int value) const;     // a comment that names its op, or nothing
  Typed typed(int value) const;            // for reading

  const std::string& input(int value) const { return fields_[value][0]; }
  const std::string& output(int store) const { return outputs_[store]; }

  // A vector's place in memory, as arguments for the tile's load or store: a pointer, and a stride
  // if it is `strided`.
  std::string loaded_vector(int value, bool strided = false) const;
  std::string loaded_element(int value, bool of_element) const;  // or else the vector's first
  std::string stored_vector(int store, bool strided) const;
  std::string stored_element(int store) const;

  // From an address's offset to a vector's first element, in elements.
  std::string vector_index(const Address& address) const { return index(address, false); }
  std::string all_hold(const Value& value) const;
  // Whether a condition holds for any of a vector's elements. It must rise by 0 or 1 among them.
  std::string holds_in_vector(int condition, int width) const;

 private:
  // The fields that hold an address's steps.
  struct Steps {
    std::vector<std::string> axes, indirections;
  };

  void declare(const Address& address, bool is_window, ArgumentList& arguments);
  std::vector<std::string> declare(int value, ArgumentList& arguments);
  const Steps& steps_of(const Address& address) const;
  std::string index(const Address& address, bool of_element) const;
  std::string vector_at(const std::string& pointer, const Address& address, bool strided) const;
  ValueSchedule schedule_of(int value) const {
    return schedule_ != nullptr ? schedule_->values[value] : ValueSchedule{};
  }

  const Kernel& kernel_;
  std::vector<std::string> subscripts_;
  const Schedule* schedule_;
  std::vector<bool> is_operand_;  // by value
  std::vector<std::string> checkers_;
  std::map<std::pair<int, int64_t>, std::string> shared_;  // fields, by node and offset
  std::vector<std::string> sizes_;                         // by axis
  std::vector<std::vector<std::string>> fields_;           // by value
  std::vector<std::string> outputs_;                       // by store
  std::map<Address, Steps> steps_;                         // by address, without its offset
};

}  // namespace vj
