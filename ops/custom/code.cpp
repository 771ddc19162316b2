#include "ops/custom/code.h"

#include <map>

#include "cache/includes.h"
#include "codegen/instantiate.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

// CUDA's limits.
constexpr std::array<int64_t, 3> kMaxGridSides{INT32_MAX, 65535, 65535},
    kMaxBlockSides{1024, 1024, 64};
constexpr int64_t kMaxBlockThreads = 1024, kMaxSharedBytes = 1 << 20;
constexpr int64_t kMaxCpuBlocks = INT32_MAX;

struct CodeOp : Op {
  const UserKernel* kernel;
};

struct CodeAttributes {
  UserLaunch launch;
  std::vector<UserArray> arrays;

  VJ_ATTRIBUTES(launch, arrays)
};

// What follows the address in an Array.
Dims layout_words(const UserArray& array) {
  if (array.by_value) return {};
  const Shape shape = array.shape.empty() ? Shape{1} : array.shape;
  const Dims strides = row_major_strides(shape);
  Dims words{element_count(shape)};
  words.append(shape.begin(), shape.end());
  words.append(strides.begin(), strides.end());
  return words;
}

KernelSource user_source(const UserKernel& kernel, const CodeAttributes& call, size_t inputs,
                         const Target& target) {
  const bool cuda = target.is_cuda();
  const UserKernel::Text& text = cuda ? kernel.cuda : kernel.cpu;
  const std::string_view device = cuda ? "cuda" : "cpu";
  if (!text.body) fail(ErrorKind::Value, "code: {} has no {} body", kernel.name, device);
  std::string types, fields, locals;
  bool complex = false;
  for (size_t i = 0; i < call.arrays.size(); ++i) {
    const UserArray& array = call.arrays[i];
    const std::string& name = kernel.names[i];
    complex |= is_complex(array.dtype);
    types += strf("using {}_type = {};\n", name, info(array.dtype).kernel_type);
    fields += array.by_value ? strf("  alignas(8) {}_type at{};\n", name, i)
                             : strf("  vj::Array<{}{}_type, {}> at{};\n",
                                    i < inputs ? "const " : "", name, array.shape.size(), i);
    locals += strf("  const auto& {} = vj_arguments.at{};\n", name, i);
  }
  if (cuda) types += strf("constexpr int block_size = {};\n", element_count(call.launch.block));

  KernelSource source{"code_" + kernel.name,
                      {},
                      "code",
                      {},
                      strf("{} (vj.code at {})", kernel.name, kernel.origin)};
  const std::string written = text.header + '\n' + *text.body;
  if (has_includes(written)) {
    if (cuda) use_toolkit_headers(source);
    source.text += strf("// Included files: {}\n", digest_of_includes(written, target));
  }
  // Whatever the user's text leaves open, the lines that follow it are reported as the wrapper's.
  const auto quoted = [&](std::string_view part, const std::string& given) {
    return strf("#line 1 \"{0}.{1}\"\n{2}\n\n#line 1 \"{0}.end_of_{1}\"\n", kernel.name, part,
                given);
  };
  source.text += strf(
      "{}#include \"{}/code.h\"\n\n{}\n{}\nstruct vj_Arguments {{\n  i64 "
      "blocks;\n{}}};\n\nVJ_CODE({}) {{\n{}  {{\n{}  }}\n}}\n",
      complex ? "#include \"common/complex.h\"\n" : "", device, types,
      text.header.empty() ? "" : quoted(strf("{}_header", device), text.header), fields,
      source.name, locals, quoted(device, *text.body));
  return source;
}

// The last input is only there to name the device.
Launches lower_code(const CallSite& site) {
  const auto call = site.attributes.as<CodeAttributes>();
  const auto& [grid, block, shared_bytes, cpu_blocks, zeroed] = call.launch;
  const size_t inputs = site.inputs.size() - 1;
  const bool cuda = site.target.is_cuda();
  Launch launch{
      user_source(*static_cast<const CodeOp&>(site.op).kernel, call, inputs, site.target)};
  launch.blocks = cuda ? element_count(grid) : cpu_blocks;
  launch.work = cpu_blocks > 1 ? INT32_MAX : 0;
  if (cuda) {
    launch.threads = static_cast<int>(element_count(block));
    launch.grid_sides = {static_cast<unsigned>(grid[1]), static_cast<unsigned>(grid[2])};
    launch.block_sides = {static_cast<unsigned>(block[1]), static_cast<unsigned>(block[2])};
    launch.shared_bytes = static_cast<int>(shared_bytes);
  }

  Launches result;
  launch.arguments.push_back(Argument::literal(launch.blocks));
  for (size_t i = 0; i < call.arrays.size(); ++i) {
    const UserArray& array = call.arrays[i];
    const int64_t bytes = element_count(array.shape) * size_of(array.dtype);
    Argument address = Argument::literal(0);
    if (i < inputs) {
      address = site.inputs[i].argument;
    } else if (bytes > 0) {
      const auto wanted = site.results.find(static_cast<int64_t>(i - inputs));
      address = wanted == site.results.end() ? result.reserve(bytes) : wanted->second;
      if (zeroed) result.launches.push_back(clear_memory(cuda, address, bytes));
    }
    launch.arguments.push_back(address);
    for (const int64_t word : layout_words(array))
      launch.arguments.push_back(Argument::literal(word));
    launch.work += element_count(array.shape);
  }
  result.launches.push_back(std::move(launch));
  return result;
}

// Plans are found by the address of an op, so it lives until the process ends, as its kernels do.
const Op& op_for(UserKernel kernel) {
  static auto* ops = new std::map<UserKernel, CodeOp>;
  const auto [at, is_new] = ops->try_emplace(std::move(kernel));
  if (is_new)
    at->second = {{.name = at->first.name,
                   .kind = Kind::Call,
                   .lower = lower_code,
                   .multi_output = true,
                   .vmap = map_one_by_one},
                  &at->first};
  return at->second;
}

Dims three_sides(std::string_view name, Dims sides, const std::array<int64_t, 3>& most) {
  const Dims given = sides;
  if (sides.size() < most.size()) sides.resize(most.size(), 1);
  if (!std::ranges::equal(sides, most,
                          [](int64_t side, int64_t limit) { return side >= 1 && side <= limit; })) {
    fail(ErrorKind::Value, "code: {} must be from (1, 1, 1) to {}, got {}", name,
         to_string(Dims(most.begin(), most.end())), to_string(given));
  }
  return sides;
}

}  // namespace

Exprs code(UserKernel kernel, const UserLaunch& launch, std::span<const UserArray> arrays,
           Exprs inputs, Device device) {
  if (!(device.is_cuda() ? kernel.cuda : kernel.cpu).body) {
    fail(ErrorKind::Value, "code: {} is to run on {}, but has no {} body", kernel.name,
         to_string(device), device.is_cuda() ? "cuda" : "cpu");
  }
  int64_t words = 1;
  for (const UserArray& array : arrays) {
    check_shape("code", array.shape);
    words += 1 + std::ssize(layout_words(array));
  }
  check_between("code", "the bytes of all addresses, shapes and strides", 8 * words, 8,
                8 * kMaxArgumentWords);
  const std::span<const UserArray> outputs = arrays.subspan(inputs.size());
  CodeAttributes described{launch, {arrays.begin(), arrays.end()}};
  auto& [grid, block, shared_bytes, cpu_blocks, zeroed] = described.launch;
  block = three_sides("block", block, kMaxBlockSides);
  check_between("code", "the threads of a block", element_count(block), 1, kMaxBlockThreads);
  if (grid.empty())
    grid = {std::clamp<int64_t>(
        ceil_div(element_count(outputs.front().shape), element_count(block)), 1, INT32_MAX)};
  grid = three_sides("grid", grid, kMaxGridSides);
  check_between("code", "shared_bytes", shared_bytes, 0, kMaxSharedBytes);
  check_between("code", "cpu_blocks", cpu_blocks, 1, kMaxCpuBlocks);

  const Expr null = full({}, 0, DType::Int64, device);
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_same_device("code", device, inputs[i]->device);
    if (!arrays[i].by_value) inputs[i] = inputs[i]->size() == 0 ? null : identity(inputs[i]);
  }
  inputs.push_back(null);
  const Expr whole =
      call({&op_for(std::move(kernel)), DType::Bool, {}, described}, std::move(inputs));
  Exprs results;
  for (const auto& [dtype, shape, by_value] : outputs) {
    results.push_back(element_count(shape) == 0
                          ? full(shape, false, dtype, device)
                          : make_result(whole, std::ssize(results), dtype, shape));
  }
  return results;
}

}  // namespace vj
