// A node's attributes: what its op needs to know besides the inputs, such as an axis.
//
// An op declares them as a plain struct, and names the fields with VJ_ATTRIBUTES. A node stores
// them packed into words, so that any node can be compared, hashed and printed.
#pragma once

#include <tuple>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"

// A field is an integer, a bool, an enum, another such struct, or a vector of any of these.
#define VJ_ATTRIBUTES(...)                                      \
  static constexpr std::string_view kFieldNames = #__VA_ARGS__; \
  auto fields() const { return std::tie(__VA_ARGS__); }         \
  auto mutable_fields() { return std::tie(__VA_ARGS__); }

namespace vj {

template <class T>
concept HasFields = requires(const T& x) {
  x.fields();
};

class Attributes {
 public:
  Attributes() = default;
  template <HasFields T>
  [[gnu::flatten]] Attributes(const T& given) : type_(&kType<Declaring<T>>) {
    size_t count = 0;
    for_each_word(given, [&](int64_t) { ++count; });
    words_.resize_for_overwrite(count);
    for_each_word(given, [next = words_.begin()](int64_t word) mutable { *next++ = word; });
  }

  bool empty() const { return type_ == nullptr; }
  template <HasFields T>
  bool holds() const {
    return type_ == &kType<Declaring<T>>;
  }

  template <HasFields T>
  T as() const {
    ensure(holds<T>(), "attributes of the type that their op declares");
    T result{};
    const int64_t* next = words_.begin();
    unpack(result, next);
    return result;
  }

  // Among the nodes of one op, equal words mean equal attributes.
  const Dims& words() const { return words_; }
  bool operator==(const Attributes& other) const { return words_ == other.words_; }
  auto operator<=>(const Attributes& other) const { return words_ <=> other.words_; }

  // As in "axis=1, reverse=false".
  std::string text() const { return empty() ? "" : type_->print(*this); }

 private:
  struct Type {
    std::string (*print)(const Attributes&);
  };

  // The struct that has the fields, which T may derive from.
  template <class R, class C>
  static C class_of(R (C::*)() const);
  template <class T>
  using Declaring = decltype(class_of(&T::fields));

  template <class T>
  static std::string print_as(const Attributes& x) {
    return print_fields(x.as<T>());
  }
  template <class T>
  static constexpr Type kType{print_as<T>};

  template <class T, class F>
  static void for_each_word(const T& x, F&& f) {
    if constexpr (HasFields<T>) {
      std::apply([&](const auto&... fields) { (for_each_word(fields, f), ...); }, x.fields());
    } else if constexpr (std::is_scalar_v<T>) {
      static_assert(!std::is_floating_point_v<T>, "a float must be a Constant among the inputs");
      f(static_cast<int64_t>(x));
    } else {
      f(std::ssize(x));
      for (const auto& element : x) for_each_word(element, f);
    }
  }

  template <class T>
  static void unpack(T& x, const int64_t*& next) {
    if constexpr (HasFields<T>) {
      std::apply([&](auto&... fields) { (unpack(fields, next), ...); }, x.mutable_fields());
    } else if constexpr (std::is_scalar_v<T>) {
      x = static_cast<T>(*next++);
    } else {
      x.resize(*next++);
      for (auto& element : x) unpack(element, next);
    }
  }

  template <class T>
  static std::string print(const T& x) {
    if constexpr (HasFields<T>) {
      return strf("{{{}}}", print_fields(x));
    } else if constexpr (std::is_same_v<T, DType>) {
      return std::string(name_of(x));
    } else if constexpr (std::is_same_v<T, bool>) {
      return x ? "true" : "false";
    } else if constexpr (std::is_scalar_v<T>) {
      return std::to_string(static_cast<int64_t>(x));
    } else {
      return strf("[{}]", join(map_to_vector(x, print<typename T::value_type>), ", "));
    }
  }

  template <class T>
  static std::string print_fields(const T& x) {
    return std::apply(
        [](const auto&... fields) { return label(T::kFieldNames, {print(fields)...}); },
        x.fields());
  }

  static std::string label(std::string_view names, std::vector<std::string> values) {
    for (std::string& value : values) {
      const std::string_view name = names.substr(0, names.find(", "));
      value = strf("{}={}", name, value);
      names.remove_prefix(std::min(names.size(), name.size() + 2));
    }
    return join(values, ", ");
  }

  const Type* type_ = nullptr;
  Dims words_;
};

}  // namespace vj
