// Objects whose lifetime matters.
#pragma once

#include <type_traits>
#include <utility>

namespace vj {

// The base of a class that owns something, or that others point to.
struct NonCopyable {
  NonCopyable() = default;
  NonCopyable(const NonCopyable&) = delete;
  NonCopyable& operator=(const NonCopyable&) = delete;
};

// Calls a function, which must not throw, however a scope ends.
template <class F>
class ScopeExit : NonCopyable {
 public:
  explicit ScopeExit(F f) : f_(std::move(f)) {}
  ~ScopeExit() { f_(); }

 private:
  F f_;
};

// Sets a mode for a scope.
template <class T>
class ScopedMode : NonCopyable {
 public:
  ScopedMode(T& mode, std::type_identity_t<T> value)
      : mode_(mode), saved_(std::exchange(mode, value)) {}
  ~ScopedMode() { mode_ = saved_; }

 private:
  T& mode_;
  T saved_;
};

}  // namespace vj
