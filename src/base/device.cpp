#include "base/device.h"

#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/gpu.h"

namespace vj {
namespace {

// A target given by name is planned for as many multiprocessors as an H100 has.
constexpr int kAssumedProcessors = 132;

std::optional<int> number_after(std::string_view prefix, std::string_view text) {
  if (!text.starts_with(prefix)) return std::nullopt;
  int number = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + prefix.size(), end, number);
  if (parsed.ec != std::errc{} || parsed.ptr != end || number < 0) return std::nullopt;
  return number;
}

}  // namespace

std::string to_string(Device device) {
  return device.is_cuda() ? strf("cuda:{}", device.index) : "cpu";
}

void check_same_device(std::string_view op, Device a, Device b) {
  if (a == b) return;
  fail(ErrorKind::Value, "{}: inputs are on both {} and {}; move one with to_device", op,
       to_string(a), to_string(b));
}

Device parse_device(std::string_view text) {
  if (text == "cpu") return {};
  if (text == "cuda") return {DeviceKind::Cuda, own_gpu};
  if (const auto index = number_after("cuda:", text)) return {DeviceKind::Cuda, *index};
  fail(ErrorKind::Value, "device must be 'cpu', 'cuda' or 'cuda:N', got '{:.40}'", text);
}

Target parse_target(std::string_view text) {
  if (text == "cpu") return {};
  const bool suffixed = text.ends_with('a') || text.ends_with('f');
  const auto capability = number_after("sm_", text.substr(0, text.size() - (suffixed ? 1 : 0)));
  if (!capability) {
    fail(ErrorKind::Value, "target must be 'cpu' or an architecture such as 'sm_90', got '{:.40}'",
         text);
  }
  return {DeviceKind::Cuda, std::string(text), kAssumedProcessors, *capability};
}

}  // namespace vj
