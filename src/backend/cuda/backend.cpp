// The CUDA back end: one stream and one stream-ordered memory pool for each device.
#include "backend/backend.h"

#include <bit>
#include <cstring>
#include <limits>

#include "backend/block_cache.h"
#include "backend/cuda/blas.h"
#include "backend/cuda/conditionals.h"
#include "backend/cuda/events.h"
#include "backend/cuda/fft.h"
#include "backend/cuda/launcher.h"
#include "backend/cuda/nccl.h"
#include "backend/cuda/solver.h"
#include "backend/cuda/stopwatch.h"
#include "backend/cuda/tensor_map.h"
#include "base/flags.h"
#include "base/host.h"

namespace vj {
namespace {

constexpr int64_t kStagedBytes = 256 << 10;

CUdeviceptr address_of(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

using FreeList = BlockCache::FreeList;

class DeviceBuffer : public Buffer {
 public:
  DeviceBuffer(const Queue& queue, std::shared_ptr<FreeList> list, CUdeviceptr address,
               int64_t bytes)
      : Buffer(std::bit_cast<void*>(address)),
        queue_(queue),
        list_(std::move(list)),
        bytes_(bytes) {
    stats.count_bytes(bytes);
  }

  // Errors are ignored: at exit the driver may be gone already.
  ~DeviceBuffer() override {
    if (shared) {  // the other library's streams may still read it
      const InContext context(queue_);
      queue_.driver.cuCtxSynchronize();
    }
    list_->give(address_of(data));
    stats.count_bytes(-bytes_);
  }

 private:
  const Queue& queue_;
  std::shared_ptr<FreeList> list_;
  int64_t bytes_;
};

class CudaKernel : public CudaLaunchable {
 public:
  CudaKernel(const Queue& queue, Launcher& launcher, const Target& target, const std::string& name,
             const std::string& binary)
      : CudaLaunchable(launcher), queue_(queue), overlaps_(target.has_clusters()) {
    const Driver& driver = queue.driver;
    const InContext context(queue);
    driver.check(driver.cuModuleLoadData(&module_, binary.data()), "loading " + name);
    driver.check(driver.cuModuleGetFunction(&function_, module_, name.c_str()), "loading " + name);
  }

  ~CudaKernel() override {
    launcher().flush_quietly();
    const InContext context(queue_);
    queue_.driver.cuStreamSynchronize(queue_.stream);
    queue_.driver.cuModuleUnload(module_);
  }

  bool is_patchable() const override { return true; }

  void enqueue(const Launch& launch, std::span<const int64_t> words,
               CUstream stream) const override {
    const auto [grid_y, grid_z] = launch.grid_sides;
    const auto [block_y, block_z] = launch.block_sides;
    const int64_t grid_x = launch.blocks / (int64_t{grid_y} * grid_z);
    if (launch.shared_bytes > shared_bytes_) allow_shared(launch.shared_bytes);
    if (grid_x > std::numeric_limits<int32_t>::max()) {
      fail(ErrorKind::Value, "cuda: a kernel needs {} blocks, past the limit of 2**31",
           launch.blocks);
    }
    void* arguments = const_cast<int64_t*>(words.data());
    // Each kernel waits for the one before it: see VJ_KERNEL.
    CUlaunchAttribute overlap{};
    overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    overlap.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config{static_cast<unsigned>(grid_x),
                                grid_y,
                                grid_z,
                                launch.threads / (block_y * block_z),
                                block_y,
                                block_z,
                                static_cast<unsigned>(launch.shared_bytes),
                                stream,
                                &overlap,
                                overlaps_ ? 1U : 0U};
    queue_.driver.check(queue_.driver.cuLaunchKernelEx(&config, function_, &arguments, nullptr),
                        "launching a kernel");
  }

 private:
  void allow_shared(int bytes) const {
    const CUresult result = queue_.driver.cuFuncSetAttribute(
        function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
    if (result == CUDA_ERROR_INVALID_VALUE)
      fail(ErrorKind::Value, "cuda: a block cannot have {} more bytes of shared memory on this GPU",
           bytes);
    queue_.driver.check(result, "allowing shared memory");
    shared_bytes_ = bytes;
  }

  const Queue& queue_;
  bool overlaps_;
  mutable int shared_bytes_ = 0;  // that a launch may ask for
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
};

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(int index) : index_(index) {
    driver_.check(driver_.cuDeviceGet(&device_, index), "opening the device");
    target_ = parse_target(strf("sm_{}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)));
    target_.processors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);

    driver_.check(driver_.cuDevicePrimaryCtxRetain(&queue_.context, device_), "opening the device");
    const InContext context(queue_);
    queue_.stream = new_stream(driver_);
    driver_.check(driver_.cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "making an event");
    make_pool(index);
    grow_counters(kCounterCount);
  }

  const Target& target() const override { return target_; }

  std::string description() const override {
    std::array<char, 256> name{};
    driver_.check(driver_.cuDeviceGetName(name.data(), name.size(), device_),
                  "asking the device's name");
    return strf("{} ({}, {} multiprocessors)", name.data(), target_.arch, target_.processors);
  }

  bool is_usable() const override { return !driver_is_lost; }

  int64_t reserved_bytes() const override {
    cuuint64_t bytes = 0;  // and stays so after a fork
    driver_.cuMemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return static_cast<int64_t>(bytes);
  }

  // The pool gives up a block only once the host has seen the stream reach its free.
  void release_memory() override {
    const InContext context(queue_);
    blocks_.clear();
    wait();
    finish_stream();
    driver_.check(driver_.cuMemPoolTrimTo(pool_, 0), "releasing memory");
  }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override {
    return allocate_from(blocks_.list_for(bytes), bytes);
  }

  Slot make_slot(int64_t bytes) override {
    return [this, bytes, list = std::make_shared<FreeList>(blocks_, bytes)] {
      return allocate_from(list, bytes);
    };
  }

  void upload(void* to, const void* from, int64_t bytes) override {
    launcher_.flush();
    const InContext context(queue_);
    const Unlocked unlocked;
    driver_.check(driver_.cuMemcpyHtoDAsync(address_of(to), from, bytes, queue_.stream),
                  "copying to the device");
    // Pageable memory has been staged by now, but pinned memory is read later.
    const bool is_pinned = pointer_attribute(from, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0) != 0;
    if (is_pinned) finish_stream();
  }

  // A copy to pageable memory waits for the stream, and cannot be interrupted. So a large one waits
  // first, and a small one goes by way of pinned memory, which spares it a second round trip.
  void download(void* to, const void* from, int64_t bytes) override {
    const InContext context(queue_);
    const auto copy_to = [&](void* target) {
      driver_.check(driver_.cuMemcpyDtoHAsync(target, address_of(from), bytes, queue_.stream),
                    "copying to the host");
    };
    if (bytes > kStagedBytes) {
      wait();
      const Unlocked unlocked;
      copy_to(to);
      return finish_stream();
    }
    if (stages_.empty()) stages_.push_back(allocate_pinned(kStagedBytes));
    void* const stage = stages_.back();
    stages_.pop_back();
    const ScopeExit give_back([&] { stages_.push_back(stage); });
    launcher_.flush();
    copy_to(stage);
    events_.wait();
    std::memcpy(to, stage, bytes);
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    launcher_.flush();
    const InContext context(queue_);
    driver_.check(driver_.cuMemcpyDtoDAsync(address_of(to), address_of(from), bytes, queue_.stream),
                  "copying on the device");
  }

  void collective(const Collective& collective) override {
    if (!nccl_) nccl_ = open_nccl(queue_, index_);
    launcher_.flush();
    enqueue_collective(*nccl_, collective);
  }

  void wait() override {
    launcher_.flush();
    const InContext context(queue_);
    events_.wait();
  }

  void drain() noexcept override {
    launcher_.flush_quietly();
    const InContext context(queue_);
    driver_.cuStreamSynchronize(queue_.stream);
  }

  std::shared_ptr<Launchable> load(const std::string& name, const std::string& binary) override {
    return std::make_shared<CudaKernel>(queue_, launcher_, target_, name, binary);
  }

  std::shared_ptr<Launchable> prepare(const LibraryCall& call) override {
    if (const auto* transform = std::get_if<FourierTransform>(&call))
      return prepare_cufft(queue_, launcher_, *transform);
    if (const auto* routine = std::get_if<MatrixRoutine>(&call)) {
      if (!solver_) solver_ = open_solver(queue_, *this);
      return prepare_solver(solver_, launcher_, *routine);
    }
    if (!blas_) blas_ = open_blas(queue_, *this);
    return prepare_cublas(blas_, launcher_, std::get<Gemm>(call));
  }

  void encode(const TensorMap& map, std::span<int64_t> words) const override {
    const InContext context(queue_);
    encode_tensor_map(driver_, map, words.subspan(map.first_word, kTensorMapWords));
  }

  std::unique_ptr<GraphCache> make_graph_cache(int64_t launches, bool has_conditions) override {
    return launcher_.make_graph_cache(launches, has_conditions);
  }

  bool tests_conditions() const override { return has_conditional_nodes(driver_); }

  // Making one may give up the host's lock.
  Stopwatch& stopwatch() override {
    if (stopwatch_) return *stopwatch_;
    std::unique_ptr<Stopwatch> made = make_cuda_stopwatch(queue_, launcher_, *this);
    if (!stopwatch_) stopwatch_ = std::move(made);
    return *stopwatch_;
  }

  void* counters(int64_t count) override {
    if (count > counter_count_) grow_counters(ceil_pow2(count));
    return std::bit_cast<void*>(counters_);
  }

  FaultRecord* allocate_records(int count) override {
    const size_t bytes = count * sizeof(FaultRecord);
    return static_cast<FaultRecord*>(std::memset(allocate_pinned(bytes), 0, bytes));
  }

  intptr_t stream() const override { return std::bit_cast<intptr_t>(queue_.stream); }

  // DLPack's numbers for the two default streams are also the driver's handles for them.
  void hand_over(intptr_t stream) override {
    order(queue_.stream, std::bit_cast<CUstream>(stream));
  }
  void take_over(intptr_t stream) override {
    order(std::bit_cast<CUstream>(stream), queue_.stream);
  }

  Device device_of(const void* address) const override {
    const InContext context(queue_);
    const int index = pointer_attribute(address, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, -1);
    if (index < 0) fail(ErrorKind::Buffer, "cuda: address {} is not in a GPU's memory", address);
    return {DeviceKind::Cuda, index};
  }

 private:
  void order(CUstream first, CUstream then) {
    launcher_.flush();
    const InContext context(queue_);
    driver_.check(driver_.cuEventRecord(event_, first), "recording an event");
    driver_.check(driver_.cuStreamWaitEvent(then, event_, 0), "ordering streams");
  }

  // The old ones stay, since launches that are held back may use them.
  void grow_counters(int64_t count) {
    const InContext context(queue_);
    CUdeviceptr grown = 0;
    driver_.check(try_allocate(grown, count * sizeof(uint32_t)), "allocating counters");
    driver_.check(driver_.cuMemsetD32Async(grown, 0, count, queue_.stream), "clearing counters");
    counters_ = grown;
    counter_count_ = count;
  }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    driver_.check(driver_.cuDeviceGetAttribute(&value, which, device_), "asking about the device");
    return value;
  }

  // The pool keeps what is freed, so that a repeated step never goes to the operating system.
  void make_pool(int index) {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, index};
    driver_.check(driver_.cuMemPoolCreate(&pool_, &properties), "making a memory pool");
    cuuint64_t keep = std::numeric_limits<cuuint64_t>::max();
    driver_.check(driver_.cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep),
                  "making a memory pool");
  }

  CUresult try_allocate(CUdeviceptr& address, size_t bytes) const {
    return driver_.cuMemAllocFromPoolAsync(&address, bytes, pool_, queue_.stream);
  }

  std::shared_ptr<Buffer> allocate_from(std::shared_ptr<FreeList> list, int64_t bytes) {
    const CUdeviceptr address = list->take([&](int64_t size) { return allocate_from_pool(size); });
    return std::make_shared<DeviceBuffer>(queue_, std::move(list), address, bytes);
  }

  CUdeviceptr allocate_from_pool(int64_t bytes) {
    const InContext context(queue_);
    CUdeviceptr address = 0;
    CUresult result = try_allocate(address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {  // kept blocks and queued frees may make room
      release_memory();
      result = try_allocate(address, bytes);
    }
    if (result != CUDA_SUCCESS) driver_.check(result, strf("allocating {} bytes", bytes));
    return address;
  }

  // Never freed.
  void* allocate_pinned(size_t bytes) const {
    const InContext context(queue_);
    void* address = nullptr;
    driver_.check(driver_.cuMemHostAlloc(&address, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
                  "allocating pinned memory");
    return address;
  }

  // `value` stays as it is for memory that the driver does not know.
  int pointer_attribute(const void* pointer, CUpointer_attribute which, int value) const {
    void* answer = &value;
    driver_.cuPointerGetAttributes(1, &which, &answer, address_of(pointer));
    return value;
  }

  void finish_stream() const {
    driver_.check(driver_.cuStreamSynchronize(queue_.stream), "running kernels");
  }

  int index_;
  const Driver& driver_ = load_driver();
  Queue queue_{driver_};
  CUdevice device_ = 0;
  Target target_;
  CUevent event_ = nullptr;
  Events events_{queue_, CU_EVENT_DISABLE_TIMING};
  CUmemoryPool pool_ = nullptr;
  Launcher launcher_{queue_};
  BlockCache blocks_{[this](CUdeviceptr address) {
    launcher_.flush_quietly();
    const InContext context(queue_);
    driver_.cuMemFreeAsync(address, queue_.stream);
  }};
  std::vector<void*> stages_;  // pinned, and not in use by any thread
  CUdeviceptr counters_ = 0;
  int64_t counter_count_ = 0;
  std::shared_ptr<BlasSession> blas_;
  std::shared_ptr<SolverSession> solver_;
  std::shared_ptr<NcclSession> nccl_;
  std::unique_ptr<Stopwatch> stopwatch_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(int index) {
  return std::make_unique<CudaBackend>(index);
}

int ask_gpu_count() {
  const Driver& driver = load_driver();
  int count = 0;
  driver.check(driver.cuDeviceGetCount(&count), "counting devices");
  return count;
}

GpuId ask_gpu_id(int index) {
  const Driver& driver = load_driver();
  CUdevice device = 0;
  CUuuid id{};
  driver.check(driver.cuDeviceGet(&device, index), "finding the device");
  // The first version gives all MIG instances of a GPU one id, and is CUDA 12's default.
  const auto get_id = driver.library.find<CUresult(CUuuid*, CUdevice)>("cuDeviceGetUuid_v2");
  driver.check(get_id(&id, device), "asking the device's id");
  return std::bit_cast<GpuId>(id);
}

}  // namespace vj
