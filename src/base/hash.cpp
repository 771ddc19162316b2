#include "base/hash.h"

#include <array>
#include <cmath>

#include "base/text.h"

namespace vj {
namespace {

using State = std::array<uint32_t, 8>;
constexpr size_t kBlockBytes = 64;

// The standard's constants are the first 32 fractional bits of roots of the first primes.
template <size_t N>
std::array<uint32_t, N> root_fractions(double (*root)(double)) {
  std::array<uint32_t, N> words{};
  size_t found = 0;
  for (int candidate = 2; found < N; ++candidate) {
    int divisor = 2;
    while (candidate % divisor != 0) ++divisor;
    if (divisor == candidate) words[found++] = static_cast<uint64_t>(root(candidate) * 0x1p32);
  }
  return words;
}

void absorb(State& state, std::string_view block) {
  static const auto round_constants = root_fractions<64>(std::cbrt);
  using std::rotr;
  std::array<uint32_t, 64> w{};
  for (size_t i = 0; i < kBlockBytes; ++i)
    w[i / 4] = w[i / 4] << 8 | static_cast<uint8_t>(block[i]);
  for (size_t i = 16; i < w.size(); ++i) {
    w[i] = w[i - 16] + w[i - 7] + (rotr(w[i - 15], 7) ^ rotr(w[i - 15], 18) ^ w[i - 15] >> 3) +
           (rotr(w[i - 2], 17) ^ rotr(w[i - 2], 19) ^ w[i - 2] >> 10);
  }
  State v = state;
  for (size_t i = 0; i < w.size(); ++i) {
    const auto [a, b, c, d, e, f, g, h] = v;
    const uint32_t t1 = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) +
                        round_constants[i] + w[i];
    const uint32_t t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    v = {t1 + t2, a, b, c, d + t1, e, f, g};
  }
  for (size_t i = 0; i < state.size(); ++i) state[i] += v[i];
}

}  // namespace

std::string sha256(std::string_view data) {
  static const State initial = root_fractions<8>(std::sqrt);
  const size_t whole = data.size() / kBlockBytes * kBlockBytes;
  std::string tail = std::string(data.substr(whole)) + '\x80';
  while (tail.size() % kBlockBytes != kBlockBytes - 8) tail += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) tail += static_cast<char>(data.size() * 8 >> shift);

  State state = initial;
  for (const std::string_view part : {data.substr(0, whole), std::string_view(tail)}) {
    for (size_t at = 0; at < part.size(); at += kBlockBytes) absorb(state, part.substr(at));
  }
  std::string digits;
  for (const uint32_t word : state) digits += strf("{:08x}", word);
  return digits;
}

}  // namespace vj
