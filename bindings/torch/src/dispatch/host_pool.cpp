#include "dispatch/host_pool.hpp"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/native/TensorFactories.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <bit>
#include <list>
#include <mutex>

namespace kmlip::ops {
namespace {

constexpr std::size_t smallest_pooled = std::size_t{256} << 10;
constexpr std::size_t huge_page = std::size_t{2} << 20;
// The bound goes by threads, since a cluster gives a job its memory by cores.
constexpr std::size_t kept_per_thread = std::size_t{64} << 20;
constexpr std::size_t most_kept = std::size_t{1} << 30;

struct HostBlock {
  c10::DataPtr memory;
  std::size_t size;
  std::size_t bound;  // The most that the pool may keep once this block returns to it.
};

/// Blocks move between lists without an allocation, which a deleter could not report as failed.
using HostBlocks = std::list<HostBlock>;

/// No thread waits for the lock, so a child that was forked while another thread held it cannot hang.
class HostPool final : public c10::Allocator {
 public:
  /// It is never destroyed, since a tensor may outlive all static objects.
  static HostPool& instance() {
    static auto* const pool = new HostPool;
    return *pool;
  }

  c10::DataPtr allocate(std::size_t n_bytes) override {
    if (n_bytes < smallest_pooled) return c10::GetCPUAllocator()->allocate(n_bytes);
    const std::size_t bound = std::min(kept_per_thread * at::get_num_threads(), most_kept);
    auto taken = std::make_unique<HostBlocks>(take(n_bytes));
    if (taken->empty()) {
      // The room to grow lets a block serve the next step of dynamics, whose list is a little longer.
      const std::size_t step = std::bit_floor(n_bytes) / 16;
      const std::size_t size = n_bytes < bound ? std::min((n_bytes / step + 1) * step, bound) : n_bytes;
      taken->push_back({fresh(size), size, 0});
    }
    taken->front().bound = bound;
    void* const data = taken->front().memory.get();
    return {data, taken.release(), give_back, c10::DeviceType::CPU};
  }

  void copy_data(void* target, const void* source, std::size_t count) const override {
    default_copy_data(target, source, count);
  }

 private:
  /// The block that came back last among those that fit with at most a quarter to spare, or none.
  HostBlocks take(std::size_t n_bytes) {
    HostBlocks taken;
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      const auto fits = [&](const HostBlock& block) {
        return block.size >= n_bytes && block.size - n_bytes <= n_bytes / 4;
      };
      if (const auto found = std::ranges::find_if(kept_, fits); found != kept_.end()) {
        n_kept_bytes_ -= found->size;
        taken.splice(taken.end(), kept_, found);
      }
    }
    return taken;
  }

  c10::DataPtr fresh(std::size_t size) {
    c10::DataPtr memory;
    try {
      memory = c10::GetCPUAllocator()->allocate(size);
    } catch (const c10::Error&) {
      keep({}, 0);  // What the pool kept may be what is missing.
      memory = c10::GetCPUAllocator()->allocate(size);
    }
    if (size >= 2 * huge_page) {
      char* const data = static_cast<char*>(memory.get());
      const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(data) % huge_page;
      madvise(data + skipped, (size - skipped) / huge_page * huge_page, MADV_HUGEPAGE);
    }
    return memory;
  }

  /// Adds `blocks`, and frees the oldest until at most `bound` bytes are kept. They are freed outside the lock.
  void keep(HostBlocks blocks, std::size_t bound) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    for (const HostBlock& block : blocks) n_kept_bytes_ += block.size;
    kept_.splice(kept_.begin(), blocks);
    while (n_kept_bytes_ > bound) {
      n_kept_bytes_ -= kept_.back().size;
      blocks.splice(blocks.end(), kept_, std::prev(kept_.end()));
    }
  }

  static void give_back(void* context) {
    const std::unique_ptr<HostBlocks> blocks(static_cast<HostBlocks*>(context));
    const std::size_t bound = blocks->front().bound;
    if (blocks->front().size <= bound) instance().keep(std::move(*blocks), bound);
  }

  std::mutex mutex_;
  HostBlocks kept_;  // The newest first.
  std::size_t n_kept_bytes_ = 0;
};

}  // namespace

at::Tensor empty_on_host(c10::IntArrayRef shape, at::ScalarType dtype) {
  at::Tensor tensor =
      at::detail::empty_generic(shape, &HostPool::instance(), c10::DispatchKeySet(c10::DispatchKey::CPU), dtype, {});
  const at::Context& context = at::globalContext();
  if (context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory())
    at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

}  // namespace kmlip::ops
