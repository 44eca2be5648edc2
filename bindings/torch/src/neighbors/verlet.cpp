// The Verlet list: a neighbour list that stays valid while the atoms move only a little.
#include <ATen/ops/ones.h>
#include <c10/core/InferenceMode.h>

#include "neighbors/search.hpp"

namespace kmlip::ops {
namespace {

/// The inputs of the last search.
struct OldInputs {
  Tensor positions, cell, pbc, batch, mask;
};

void fields(OldInputs& old, auto&& field) {
  field("Tensor old_positions", old.positions);
  field("Tensor? old_cell", old.cell);
  field("Tensor? old_pbc", old.pbc);
  field("Tensor? old_batch", old.batch);
  field("Tensor? old_mask", old.mask);
}

/// The positions, cell, pbc, batch and mask of a Search or of OldInputs.
auto inputs_of(auto& search) {
  return std::array{&search.positions, &search.cell, &search.pbc, &search.batch, &search.mask};
}

Tensor check_skin_kernel(Search now, double skin, const OldInputs& old, const Tensor& status) {
  Call call("positions", now.positions);
  expect_not_negative("skin", skin);
  Search then{old.positions, now.cutoff,    old.cell, old.pbc,      now.axes,
              old.batch,     now.n_systems, old.mask, now.n_centers};
  const backend::SizedSystems systems = now.systems(call);
  if (then.positions.dim() == 3) {
    // Padded systems of one shape have one batch, which is made only once.
    expect_shape({"old_positions", then.positions}, call.leader.tensor.sym_sizes(), "of positions");
    then.flatten(now.batch);
  }
  call.run(&backend::NeighborsTable::check_skin,
           backend::SkinCall{systems, then.systems(call), now.cutoff, skin,
                             call.array({"status", status}, at::kInt, {}, "()"), call.result({}, at::kBool)});
  return std::move(call.results[0]);
}

const Operator check_skin_op("check_skin({}, float skin, {}, Tensor status) -> Tensor", check_skin_kernel,
                             {.no_gradient = true});

void check_verlet(double cutoff, double skin) {
  expect_positive("cutoff", cutoff);
  expect_not_negative("skin", skin);
}

Search with_skin(Search search, double skin) {
  search.cutoff += skin;
  return search;
}

/// Searches into `list` where it is stale, with no read, and returns whether it was. `old` holds the inputs of the last
/// search that are defined, and is updated too.
Tensor update_steps(const Search& search, double skin, bool half, bool by_second, const Tensors& old,
                    const Tensors& list) {
  const auto now = inputs_of(search);
  TORCH_CHECK_VALUE(
      std::ranges::count_if(now, &Tensor::defined) == std::ssize(old) && std::ssize(list) == n_list_arrays,
      "old and list must suit the search");
  OldInputs then;
  auto next = old.begin();
  for (std::size_t k = 0; k < now.size(); ++k) *inputs_of(then)[k] = now[k]->defined() ? *next++ : Tensor();
  Tensor stale = check_skin_op(search, skin, then, list[status_array]);
  refresh_list(with_skin(search, skin), half, by_second, stale, list);
  for (std::size_t k = 0; k < now.size(); ++k) {
    const Tensor& kept = *inputs_of(then)[k];
    if (kept.defined()) kept.copy_(now[k]->detach().where(stale, kept));
  }
  return stale;
}

const Operator check_verlet_op("_check_verlet(float cutoff, float skin) -> ()", check_verlet, {.composite = true});
const Operator update_verlet_op(
    "_update_verlet({}, float skin, bool half, bool by_second, Tensor(a!)[] old, Tensor(b!)[] list) -> Tensor",
    update_steps, {.composite = true});

}  // namespace

struct VerletList::Built {
  Search search;  // It holds copies of the inputs.
  Tensors arrays;
  Pairs pairs;

  /// Whether another search has the same options, and inputs of the same shapes, dtypes and devices.
  bool suits(const Search& other) const {
    const auto alike = [](const Tensor* one, const Tensor* two) {
      if (!one->defined() || !two->defined()) return one->defined() == two->defined();
      return one->sizes() == two->sizes() && one->scalar_type() == two->scalar_type() && one->device() == two->device();
    };
    return search.axes == other.axes && search.n_systems == other.n_systems && search.n_centers == other.n_centers &&
           std::ranges::equal(inputs_of(search), inputs_of(other), alike);
  }
};

VerletList::VerletList(double cutoff, double skin, ListOptions list)
    : cutoff_(cutoff), skin_(skin), list_(std::move(list)) {
  check_verlet(cutoff, skin);
}
VerletList::VerletList(VerletList&&) noexcept = default;
VerletList& VerletList::operator=(VerletList&&) noexcept = default;
VerletList::~VerletList() = default;

Pairs VerletList::operator()(const Tensor& positions, const std::optional<Tensor>& cell, const Periodicity& pbc,
                             const std::optional<Tensor>& batch, const AtomOptions& atoms) {
  Search search = search_of(positions, cutoff_, cell, pbc, batch, atoms);
  if (!built_ || !built_->suits(search)) {
    rebuilt_ = at::ones({}, positions.options().dtype(at::kBool));
  } else if (list_.max_pairs) {
    Tensors old;
    for (const Tensor* kept : inputs_of(built_->search)) {
      if (kept->defined()) old.push_back(*kept);
    }
    rebuilt_ = update_verlet_op(search, skin_, list_.half, list_.by_second, old, built_->arrays);
    return built_->pairs;
  } else {
    const Search& old = built_->search;
    Call("positions", positions).expect_to_read("A VerletList without max_pairs");
    rebuilt_ =
        check_skin_op(search, skin_, {old.positions, old.cell, old.pbc, old.batch, old.mask}, built_->pairs.status());
    if (!rebuilt_.item<bool>()) return built_->pairs;
  }
  // Later calls may be outside inference mode, and could neither save nor overwrite tensors that were made in it.
  std::optional<c10::InferenceMode> ordinary_mode;
  if (c10::InferenceMode::is_enabled()) ordinary_mode.emplace(false);
  const Tensors arrays = search_list(with_skin(search, skin_), list_);
  for (Tensor* kept : inputs_of(search)) {
    if (kept->defined()) *kept = kept->detach().clone(at::MemoryFormat::Contiguous);
  }
  built_ = std::make_unique<Built>(Built{search, arrays, pairs_of(search, arrays, list_)});
  return built_->pairs;
}

}  // namespace kmlip::ops
