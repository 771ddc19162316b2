// A vector that keeps up to N elements within itself, so that short ones never reach the allocator.
//
// It has most of std::vector's interface. Unlike there, moving or swapping one invalidates pointers
// to its elements. Moving an element must not throw.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <utility>

namespace vj {

template <class T, size_t N>
class SmallVector {
 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  // Not `= default`, which would have `SmallVector{}` clear the whole of the storage.
  SmallVector() noexcept {}
  explicit SmallVector(size_t count) { resize(count); }
  SmallVector(size_t count, const T& value) { resize(count, value); }
  template <std::input_iterator It>
  SmallVector(It first, It last) {
    append(first, last);
  }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  SmallVector(const SmallVector& other) { copy_from(other); }
  SmallVector(SmallVector&& other) noexcept { take_from(other); }
  ~SmallVector() { dispose(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    clear();
    copy_from(other);
    return *this;
  }

  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this == &other) return *this;
    dispose();
    take_from(other);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  auto rbegin() { return std::reverse_iterator(end()); }
  auto rbegin() const { return std::reverse_iterator(end()); }
  auto rend() { return std::reverse_iterator(begin()); }
  auto rend() const { return std::reverse_iterator(begin()); }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& front() { return *data_; }
  const T& front() const { return *data_; }
  T& back() { return end()[-1]; }
  const T& back() const { return end()[-1]; }

  void reserve(size_t count) {
    if (count > capacity_) [[unlikely]]
      grow(count);
  }

  template <class... Args>
  T& emplace_back(Args&&... args) {
    if (size_ == capacity_) [[unlikely]]
      return grow_and_add(T(std::forward<Args>(args)...));  // `args` may refer to an element
    T* const added = std::construct_at(end(), std::forward<Args>(args)...);
    ++size_;
    return *added;
  }

  void push_back(const T& value) { emplace_back(value); }
  void push_back(T&& value) { emplace_back(std::move(value)); }
  void pop_back() { std::destroy_at(data_ + --size_); }
  void clear() { shrink(0); }

  // The range must not be part of this vector.
  template <std::input_iterator It>
  void append(It first, It last) {
    for (; first != last; ++first) emplace_back(*first);
  }

  void resize(size_t count) {
    if (count <= size_) return shrink(count);
    reserve(count);
    std::uninitialized_value_construct(end(), data_ + count);
    size_ = count;
  }

  // New elements are left for the caller to write.
  void resize_for_overwrite(size_t count) requires std::is_trivial_v<T> {
    reserve(count);
    size_ = count;
  }

  void resize(size_t count, T value) {
    if (count <= size_) return shrink(count);
    reserve(count);
    std::uninitialized_fill(end(), data_ + count, value);
    size_ = count;
  }

  template <std::input_iterator It>
  T* insert(const T* place, It first, It last) {
    const size_t at = place - data_, before = size_;
    append(first, last);
    std::rotate(data_ + at, data_ + before, end());
    return data_ + at;
  }

  T* insert(const T* place, std::initializer_list<T> values) {
    return insert(place, values.begin(), values.end());
  }

  T* insert(const T* place, T value) {
    return insert(place, std::make_move_iterator(&value), std::make_move_iterator(&value + 1));
  }

  T* erase(const T* first, const T* last) {
    T* const gap = data_ + (first - data_);
    if (first != last) shrink(std::move(gap + (last - first), end(), gap) - data_);
    return gap;
  }

  T* erase(const T* place) { return erase(place, place + 1); }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

  friend auto operator<=>(const SmallVector& a,
                          const SmallVector& b) requires std::three_way_comparable<T> {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  // A few vector instructions copy such storage whole, with no loop over the elements.
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  static constexpr bool kCopiesWhole = std::is_trivially_copyable_v<T> && N * sizeof(T) <= 64;

  T* local() { return reinterpret_cast<T*>(storage_); }
  bool is_local() const { return capacity_ == N; }

  void shrink(size_t count) {
    std::destroy(data_ + count, end());
    size_ = count;
  }

  void dispose() {
    std::destroy(begin(), end());
    if (!is_local()) std::allocator<T>().deallocate(data_, capacity_);
  }

  // This vector must be empty.
  void copy_from(const SmallVector& other) {
    if (kCopiesWhole && is_local() && other.is_local()) {
      std::memcpy(storage_, other.storage_, sizeof storage_);
      size_ = other.size_;
    } else {
      reserve(other.size_);
      append(other.begin(), other.end());
    }
  }

  // This vector must own nothing.
  void take_from(SmallVector& other) noexcept {
    data_ = other.is_local() ? local() : other.data_;
    size_ = other.size_;
    capacity_ = other.capacity_;
    if constexpr (kCopiesWhole) {
      std::memcpy(storage_, other.storage_, sizeof storage_);
    } else if (is_local()) {
      std::uninitialized_move(other.begin(), other.end(), data_);
      std::destroy(other.begin(), other.end());
    }
    other.data_ = other.local();
    other.size_ = 0;
    other.capacity_ = N;
  }

  [[gnu::noinline]] void grow(size_t count) {
    count = std::max<size_t>(count, 2 * size_t{capacity_});
    if (count > UINT32_MAX) throw std::bad_alloc();
    T* const larger = std::allocator<T>().allocate(count);
    std::uninitialized_move(begin(), end(), larger);
    dispose();
    data_ = larger;
    capacity_ = count;
  }

  [[gnu::noinline]] T& grow_and_add(T value) {
    grow(size_t{size_} + 1);
    return *std::construct_at(data_ + size_++, std::move(value));
  }

  T* data_ = local();
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  alignas(T) unsigned char storage_[N * sizeof(T)];  // NOLINT(bugprone-sizeof-expression)
};

}  // namespace vj
