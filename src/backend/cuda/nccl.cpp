#include "backend/cuda/nccl.h"

#include <array>

#include "backend/backend.h"
#include "base/host.h"

namespace vj {

// The CUDA Toolkit has no nccl.h, so this declares the part of NCCL 2's interface that is used.
struct NcclSession {
  using Status = int;
  using Communicator = void*;
  struct Id {
    std::array<char, 128> bytes;
  };
  enum Type : int { kU8 = 1, kI32, kU32, kI64, kU64, kF32 = 7, kF64 };
  enum Reduction : int { kSum = 0 };

  using InitRank = Status(Communicator*, int ranks, Id, int rank);
  using AllReduce = Status(const void*, void*, size_t, Type, Reduction, Communicator, CUstream);
  using Broadcast = Status(const void*, void*, size_t, Type, int root, Communicator, CUstream);
  using AllGather = Status(const void*, void*, size_t, Type, Communicator, CUstream);

  const Queue& queue;
  Communicator communicator = nullptr;  // lasts until the process ends, like its back end

  Library library{host.locate("nccl")};
  const char* (*error_text)(Status) = library.find<const char*(Status)>("ncclGetErrorString");
  Status (*make_id)(Id*) = library.find<Status(Id*)>("ncclGetUniqueId");
  InitRank* init_rank = library.find<InitRank>("ncclCommInitRank");
  AllReduce* all_reduce = library.find<AllReduce>("ncclAllReduce");
  Broadcast* broadcast = library.find<Broadcast>("ncclBroadcast");
  AllGather* all_gather = library.find<AllGather>("ncclAllGather");

  void check(Status status) const {
    if (status != 0) fail(ErrorKind::Device, "distributed: NCCL reports: {}", error_text(status));
  }
};

namespace {

NcclSession::Type nccl_type(DType dtype) {
  switch (dtype) {
    case DType::Int32:
      return NcclSession::kI32;
    case DType::UInt32:
      return NcclSession::kU32;
    case DType::Int64:
      return NcclSession::kI64;
    case DType::UInt64:
      return NcclSession::kU64;
    case DType::Float32:
      return NcclSession::kF32;
    case DType::Float64:
      return NcclSession::kF64;
    default:
      ensure(dtype == DType::UInt8, "a collective of words or bytes");
      return NcclSession::kU8;
  }
}

}  // namespace

std::shared_ptr<NcclSession> open_nccl(const Queue& queue, int gpu) {
  // With two, processes could pair one's first GPU with another's second.
  static bool is_open = false;
  if (is_open) fail(ErrorKind::Device, "distributed: a rank's collectives must all use one GPU");
  refuse_shared_gpus({DeviceKind::Cuda, gpu});
  auto session = std::make_shared<NcclSession>(NcclSession{queue});
  const InContext context(queue);
  NcclSession::Id id{};
  if (world.rank == 0) session->check(session->make_id(&id));
  char* const bytes = id.bytes.data();
  world.collective({Collective::Pattern::Broadcast, DType::UInt8, sizeof(id), 0, bytes, bytes});
  const Unlocked unlocked;
  session->check(session->init_rank(&session->communicator, world.size, id, world.rank));
  is_open = true;
  return session;
}

void enqueue_collective(const NcclSession& session, const Collective& collective) {
  const auto& [pattern, dtype, count, root, from, to] = collective;
  const NcclSession::Type type = nccl_type(dtype);
  const NcclSession::Communicator peers = session.communicator;
  CUstream stream = session.queue.stream;
  const InContext context(session.queue);
  const Unlocked unlocked;  // the first of a kind connects to the other processes
  switch (pattern) {
    case Collective::Pattern::Sum:
      return session.check(
          session.all_reduce(from, to, count, type, NcclSession::kSum, peers, stream));
    case Collective::Pattern::Broadcast:
      return session.check(session.broadcast(from, to, count, type, root, peers, stream));
    case Collective::Pattern::Gather:
      return session.check(session.all_gather(from, to, count, type, peers, stream));
  }
}

}  // namespace vj
