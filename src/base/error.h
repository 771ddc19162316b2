// Errors. Every kind but Internal is the user's to fix, and maps to one Python exception.
#pragma once

#include <stdexcept>

#include "base/text.h"

namespace vj {

enum class ErrorKind {
  Value,
  Type,
  Index,
  Grad,
  Compile,
  Device,
  Memory,
  Buffer,
  Jit,
  Nan,
  LinAlg,
  Warning,  // only of a Fault, which a read then reports once, and gives its value
  Internal
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, std::string_view pattern, const Args&... args) {
  throw Error(kind, strf(pattern, args...));
}

// Guards an invariant of varjit itself, never a user's input.
inline void ensure(bool holds, std::string_view what) {
  if (!holds) fail(ErrorKind::Internal, "varjit has a bug, please report it: expected {}", what);
}

// An error that only a running kernel can detect. `pattern` has one {} for the number it reports.
struct Fault {
  ErrorKind kind;
  std::string pattern;
};

}  // namespace vj
