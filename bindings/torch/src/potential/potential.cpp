// Runs the evaluator on tensors.
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <kmlip/backend/potential.hpp>
#include <kmlip/detail/potential/packing.hpp>
#include <kmlip/torch/potential.hpp>
#include <mutex>

#include "neighbors/search.hpp"

namespace kmlip::ops {
namespace {

/// The core's errors of input become the ValueError that every operator raises.
void with_value_errors(const auto& action) {
  try {
    action();
  } catch (const std::invalid_argument& error) {
    const std::string_view message = error.what();
    TORCH_CHECK_VALUE(false, message.substr(message.starts_with("kmlip: ") ? 7 : 0));
  }
}

ModelArray model_array(const Tensor& tensor) {
  const Tensor values = tensor.detach().to(at::kCPU, at::kDouble).contiguous();
  const auto* const start = values.const_data_ptr<double>();
  return {values.sizes().vec(), {start, start + values.numel()}};
}

}  // namespace

struct Potential::State {
  kmlip::detail::PackedModel model;
  Tensor weights;
  at::ScalarType dtype;

  std::mutex mutex;
  std::array<Tensor, 2> workspaces;
  std::optional<c10::Stream> stream;  // The one that the workspaces belong to.

  std::byte* workspace(const Call& call, int which, std::int64_t bytes) {
    Tensor& kept = workspaces[which];
    if (!kept.defined() || kept.numel() < bytes) {
      kept.reset();  // Freed first, so that the old and the new one need not fit together.
      kept = call.allocate({kmlip::detail::with_headroom(bytes)}, at::kByte);
    }
    return address(kept);
  }

  /// Kernels on the earlier stream may still be using the workspaces. torch's allocator reuses them only on that one.
  void follow_current_stream() {
    if (weights.is_cpu()) return;
    const c10::impl::VirtualGuardImpl guard(weights.device().type());
    const c10::Stream current = guard.getStream(weights.device());
    if (stream == current) return;
    workspaces = {};
    guard.recordDataPtrOnStream(weights.storage().data_ptr(), current);
    stream = current;
  }
};

Potential::Potential(const std::map<std::string, std::string>& metadata, const std::map<std::string, Tensor>& arrays,
                     at::TensorOptions options, const std::string& name)
    : state_(std::make_shared<State>()) {
  state_->dtype = options.dtype().toScalarType();
  TORCH_CHECK_TYPE(state_->dtype == at::kFloat || state_->dtype == at::kDouble,
                   "dtype must be float32 or float64; got ", c10::getDtypeNames(state_->dtype).first);
  TORCH_CHECK_VALUE(options.device().is_cpu() || options.device().is_cuda(), "device must be a CPU or a GPU; got ",
                    options.device());
  ModelContents contents{metadata, {}};
  for (const auto& [key, tensor] : arrays) contents.arrays[key] = model_array(tensor);
  std::vector<std::byte> image;
  with_value_errors([&] {
    state_->model = state_->dtype == at::kFloat ? kmlip::detail::pack_model<float>(contents, name, image)
                                                : kmlip::detail::pack_model<double>(contents, name, image);
  });
  state_->weights =
      at::from_blob(image.data(), {std::ssize(image)}, at::kByte).to(options.device(), at::kByte, false, /*copy=*/true);
}

double Potential::cutoff() const { return state_->model.cutoff; }

std::int64_t Potential::workspace_bytes() const {
  const std::lock_guard lock(state_->mutex);
  std::int64_t bytes = 0;
  for (const Tensor& workspace : state_->workspaces) bytes += workspace.defined() ? workspace.numel() : 0;
  return bytes;
}

PotentialPrediction Potential::operator()(const Tensor& numbers, const Tensor& positions,
                                          const std::optional<Tensor>& cell, const Periodicity& pbc,
                                          const std::optional<Tensor>& batch, const PotentialOptions& options) const {
  const c10::AutoGradMode no_graph(false);
  const Named given{"positions", positions};
  expect_same_device(given, {"the potential", state_->weights});
  expect_dimensions(given, 2, "(atoms, 3)");
  Call("positions", positions).precision();
  const bool has_cell = cell && cell->defined();
  if (has_cell) expect_same_dtype({"cell", *cell}, given);
  TORCH_CHECK_VALUE(has_cell || !options.stress, "stress needs a cell; got None");
  expect_within_limit("chunk_size", options.chunk_size);

  Search search =
      search_of(positions.to(at::kDouble), cutoff(), has_cell ? cell->to(at::kDouble) : Tensor(), pbc, batch, {});
  Call call("positions", search.positions);
  TORCH_CHECK(!call.is_capturing(), "A Potential reads from the device, which a graph cannot capture");
  backend::SizedSystems systems = search.systems(call);
  std::int64_t& n_systems = systems.arrays.n_systems;
  if (n_systems < 0) {
    // The search reports a batch whose last entry is out of range.
    const auto last = search.batch[-1].item<std::int64_t>();
    n_systems = last >= 0 && last < max_systems ? last + 1 : 1;
  }
  TORCH_CHECK_TYPE(numbers.defined(), "numbers must be a Tensor; got None");
  const Address atom_numbers = call.indices({"numbers", numbers}, {systems.n_atoms}, "(atoms,)");

  PotentialPrediction prediction;
  PotentialResults<Pointers> results;
  const auto allocated = [&](Tensor& result, c10::SymIntArrayRef shape) {
    return address(result = call.allocate(shape));
  };
  results.energies = allocated(prediction.energy, {n_systems});
  results.atom_energies = allocated(prediction.atom_energies, {systems.n_atoms});
  results.forces = allocated(prediction.forces, {systems.n_atoms, 3});
  if (options.stress) results.stresses = allocated(prediction.stress, {n_systems, 3, 3});
  if (options.spread) {
    results.energy_spread = allocated(prediction.energy_spread, {n_systems});
    results.forces_spread = allocated(prediction.forces_spread, {systems.n_atoms, 3});
  }
  results.status = address(prediction.status = call.allocate({}, at::kInt));
  with_value_errors([&] {
    const std::lock_guard lock(state_->mutex);
    state_->follow_current_stream();
    const auto precision = state_->dtype == at::kFloat ? backend::Precision::float32 : backend::Precision::float64;
    call.run(&backend::PotentialTable::evaluate,
             backend::PotentialCall{
                 precision, state_->model, address(state_->weights), systems, atom_numbers, results, options.chunk_size,
                 [&](int which, std::int64_t bytes) { return state_->workspace(call, which, bytes); }});
  });
  for (Tensor* const result : {&prediction.forces, &prediction.stress, &prediction.forces_spread}) {
    if (result->defined()) *result = result->to(positions.scalar_type());
  }
  return prediction;
}

}  // namespace kmlip::ops
