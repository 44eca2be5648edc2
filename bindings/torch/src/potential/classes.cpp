// The classes of torch.classes.kmlip, which Python's kmlip.Potential is built on.
#include <ATen/ops/cat.h>
#include <torch/library.h>

#include <cstring>
#include <kmlip/torch/potential.hpp>

#include "dispatch/fields.hpp"

namespace kmlip::ops {
namespace {

using OptionalTensor = std::optional<Tensor>;

template <class Value>
std::map<std::string, Value> map_of(const c10::Dict<std::string, Value>& dictionary) {
  std::map<std::string, Value> entries;
  for (const auto& entry : dictionary) entries.emplace(entry.key(), entry.value());
  return entries;
}

struct Evaluator : torch::CustomClassHolder {
  Potential potential;

  Evaluator(const c10::Dict<std::string, std::string>& metadata, const c10::Dict<std::string, Tensor>& arrays,
            const Tensor& like, const std::string& name)
      : potential(map_of(metadata), map_of(arrays), like.options(), name) {}
};

std::vector<OptionalTensor> evaluate(const c10::intrusive_ptr<Evaluator>& self, const Tensor& numbers,
                                     const Tensor& positions, const OptionalTensor& cell, const OptionalTensor& pbc,
                                     const std::optional<c10::List<bool>>& axes, const OptionalTensor& batch,
                                     bool stress, bool spread, std::int64_t chunk_size) {
  const Periodicity periodicity = axes ? Periodicity(axes->get(0), axes->get(1), axes->get(2)) : Periodicity(pbc);
  const auto found = self->potential(numbers, positions, cell, periodicity, batch, {stress, spread, chunk_size});
  std::vector<OptionalTensor> results;
  for (const Tensor& result : {found.energy, found.atom_energies, found.forces, found.stress, found.status,
                               found.energy_spread, found.forces_spread})
    results.push_back(result.defined() ? OptionalTensor(result) : std::nullopt);
  return results;
}

/// Tells whether any of some tensors has changed. It compares their values, since a tensor's version misses a write
/// through `.data` or NumPy, and one by the replay of a GPU graph.
class Snapshot : public torch::CustomClassHolder {
 public:
  explicit Snapshot(Tensors tensors) : tensors_(std::move(tensors)) {
    const c10::AutoGradMode no_graph(false);
    for (const Tensor& tensor : tensors_) {
      aliases_.push_back(tensor.detach());
      if (tensor.is_cpu()) {
        on_host_.emplace_back(aliases_.back(), tensor.clone(at::MemoryFormat::Contiguous));
      } else {
        const auto is_alike = [&](const OnDevice& group) {
          return group.parts[0].options().type_equal(tensor.options()) && group.parts[0].device() == tensor.device();
        };
        auto group = std::ranges::find_if(on_devices_, is_alike);
        if (group == on_devices_.end()) group = on_devices_.emplace(group);
        // A strided tensor has no flat view, so it is flattened anew for each comparison.
        group->parts.push_back(tensor.is_contiguous() ? aliases_.back().flatten() : aliases_.back());
      }
    }
    for (OnDevice& group : on_devices_) group.copy = group.joined();
  }

  bool has_changed() const {
    for (std::size_t k = 0; k < tensors_.size(); ++k) {
      // Module.to and an assignment to `.data` give a tensor other memory.
      const Tensor &now = tensors_[k], &then = aliases_[k];
      if (now.const_data_ptr() != then.const_data_ptr() || now.scalar_type() != then.scalar_type() ||
          now.sizes() != then.sizes() || now.strides() != then.strides())
        return true;
    }
    const auto differs = [](const std::pair<Tensor, Tensor>& both) {
      const Tensor& copy = both.second;
      return copy.numel() > 0 &&
             std::memcmp(both.first.contiguous().const_data_ptr(), copy.const_data_ptr(), copy.nbytes()) != 0;
    };
    return std::ranges::any_of(on_host_, differs) ||
           std::ranges::any_of(on_devices_, [](const OnDevice& group) { return !group.joined().equal(group.copy); });
  }

 private:
  /// The tensors of one dtype on one GPU, which are compared at once.
  struct OnDevice {
    Tensors parts;
    Tensor copy;

    Tensor joined() const {
      Tensors flat;
      for (const Tensor& part : parts) flat.push_back(part.dim() == 1 ? part : part.flatten());
      return at::cat(flat);
    }
  };

  Tensors tensors_, aliases_;
  std::vector<std::pair<Tensor, Tensor>> on_host_;
  std::vector<OnDevice> on_devices_;
};

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  library.class_<Evaluator>("_Evaluator")
      .def(torch::init<c10::Dict<std::string, std::string>, c10::Dict<std::string, Tensor>, Tensor, std::string>())
      .def("evaluate", evaluate)
      .def("cutoff", [](const c10::intrusive_ptr<Evaluator>& self) { return self->potential.cutoff(); })
      .def("workspace_bytes",
           [](const c10::intrusive_ptr<Evaluator>& self) { return self->potential.workspace_bytes(); });
  library.class_<Snapshot>("_Snapshot").def(torch::init<Tensors>()).def("has_changed", &Snapshot::has_changed);
}

}  // namespace
}  // namespace kmlip::ops
