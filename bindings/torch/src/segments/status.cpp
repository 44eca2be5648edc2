// Reads a status word, and raises the fault that it holds.
#include <kmlip/detail/common/fault_rules.hpp>

#include "segments/groups.hpp"

namespace kmlip::ops {
namespace {

Tensor check_status_kernel(const Tensor& status, const Tensors& ids, const std::vector<c10::SymInt>& sizes,
                           const std::vector<std::string>& names, const std::vector<std::optional<Tensor>>& counts) {
  Call call("status", status);
  call.array(call.leader, at::kInt, {}, "()");
  TORCH_CHECK_VALUE(ids.size() == sizes.size() && ids.size() == names.size() && ids.size() == counts.size(),
                    "ids, sizes, names and counts must be equally long");
  if (status.is_meta()) return status.clone();
  call.expect_to_read("Checking indices");
  Tensor copy = status.clone();  // Enqueued before the read, whose wait then hides its cost.
  const int faults = status.item<std::int32_t>();
  if (faults == 0) return copy;

  TORCH_CHECK_VALUE((faults & species_out_of_range) == 0,
                    "species must be from 0 to n_species - 1, or -1 for padding; got another");
  TORCH_CHECK_VALUE((faults & atoms_coincide) == 0, "positions must be distinct; got two atoms in the same place");
  if ((faults & capacity_exceeded) != 0) {
    const Tensor count = counts.empty() ? Tensor() : counts[0].value_or(Tensor());
    TORCH_CHECK_VALUE(count.defined(), "max_pairs must be at least the count of the pairs; got less");
    TORCH_CHECK_VALUE(false, "max_pairs must be at least ", count.item<std::int64_t>(), "; got ", ids[0].size(0));
  }
  const std::string rule = kmlip::detail::rule_of_search(faults);
  TORCH_CHECK_VALUE(rule.empty(), rule,
                    "; got otherwise. The same search with a read from the device names the culprit.");
  for (std::size_t k = 0; k < ids.size(); ++k) {
    const std::int64_t length = ids[k].size(0);
    const std::optional<Tensor>& count = counts[k];
    const std::int64_t n_real = count ? count->item<std::int64_t>() : length;
    TORCH_CHECK_VALUE(n_real >= 0 && n_real <= length, "count must be from 0 to the length of ", names[k], ", ", length,
                      "; got ", n_real);
    const Tensor real = ids[k].narrow(0, 0, n_real);
    const Tensor culprits = real.lt(0).logical_or(real.ge(sizes[k].expect_int())).nonzero();
    if (culprits.size(0) == 0) continue;
    const auto index = culprits[0].item<std::int64_t>();
    TORCH_CHECK_INDEX(false, names[k], " must hold indices in [0, ", sizes[k], "); got ",
                      real[index].item<std::int64_t>(), " at position ", index);
  }
  TORCH_CHECK_INDEX(false, "an index, count or int32 shift was out of range when these indices were grouped (status ",
                    faults, ")");
}

const Operator check_status_op(
    "check_status(Tensor status, Tensor[] ids, SymInt[] sizes, str[] names, Tensor?[] counts) -> Tensor",
    check_status_kernel, {.no_gradient = true, .reads_device = true});

}  // namespace

Tensor check_status(const Tensor& status, const Tensors& ids, const std::vector<c10::SymInt>& sizes,
                    const std::vector<std::string>& names, const std::vector<std::optional<Tensor>>& counts) {
  return check_status_op(status, ids, sizes, names, counts);
}

}  // namespace kmlip::ops
