// A shared library loaded at run time, so that varjit imports on machines that lack it.
#pragma once

#include <dlfcn.h>

#include "base/error.h"

namespace vj {

class Library {
 public:
  // It stays loaded until close().
  explicit Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail(ErrorKind::Device, "cannot load {}", dlerror());
  }

  template <class Function>
  Function* find(const std::string& name) const {
    void* address = dlsym(handle_, name.c_str());
    if (address == nullptr) fail(ErrorKind::Device, "a library is too old: {}", dlerror());
    return reinterpret_cast<Function*>(address);
  }

  void close() noexcept { dlclose(handle_); }

 private:
  void* handle_;
};

// Declares a member for a function of `library`. The name is expanded first, which picks the
// version of the function that the vendor's header declares.
#define VJ_SYMBOL(name) VJ_SYMBOL_AS(std::add_pointer_t, name)
// NOLINTBEGIN(bugprone-macro-parentheses)
#define VJ_SYMBOL_AS(Holder, name) \
  Holder<decltype(::name)> name { library.find<decltype(::name)>(VJ_QUOTE(name)) }
// NOLINTEND(bugprone-macro-parentheses)
#define VJ_QUOTE(name) #name

}  // namespace vj
