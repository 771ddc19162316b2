// A Device is where values live. A Target is what kernels are generated for; it needs no hardware.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace vj {

enum class DeviceKind : uint8_t { Cpu, Cuda };

struct Device {
  DeviceKind kind = DeviceKind::Cpu;
  int index = 0;

  bool is_cuda() const { return kind == DeviceKind::Cuda; }
  bool operator==(const Device&) const = default;
};

struct Target {
  DeviceKind kind = DeviceKind::Cpu;
  std::string arch = "cpu";  // or "sm_90" and the like
  int processors = 1;        // a GPU's multiprocessors
  int capability = 0;        // 90 for sm_90

  bool is_cuda() const { return kind == DeviceKind::Cuda; }
  // And launches that overlap the end of the kernel before, which came with them.
  bool has_clusters() const { return capability >= 90; }
  bool has_mma_sync() const { return capability >= 80; }  // with bfloat16, and cp.async
  // By mma.sync or wgmma. sm_100 and its kin have neither for fp8, and would convert it.
  bool has_fp8_products() const { return capability >= 89 && capability / 20 != 5; }
  bool has_wgmma() const { return capability == 90; }
};

std::string to_string(Device device);
void check_same_device(std::string_view op, Device a, Device b);
Device parse_device(std::string_view text);
Target parse_target(std::string_view text);

}  // namespace vj
