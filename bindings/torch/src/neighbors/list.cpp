// The forms of a neighbour search. The sizes of neighbor_list depend on the data, so its fake kernel is in Python.
#include <cmath>
#include <tuple>
#include <utility>
#include <vector>

#include "dispatch/operator.hpp"
#include "neighbors/search.hpp"

namespace kmlip::ops {
namespace {

using at::Tensor;
using backend::NeighborsTable;

/// The arrays of a list, in the order that the operators return and take them.
struct List {
  enum Part : std::uint8_t {
    first,
    second,
    shifts,
    first_offsets,
    second_offsets,
    second_order,
    batch,
    batch_offsets,
    status,
    count,
    n_parts
  };
  struct Form {
    c10::SymDimVector shape;
    at::ScalarType dtype;
  };
  static constexpr const char* schema =
      "Tensor first, Tensor second, Tensor shifts, Tensor first_offsets, Tensor second_offsets, Tensor second_order, "
      "Tensor batch, Tensor batch_offsets, Tensor status";

  std::array<Tensor, n_parts> parts;

  static std::array<Form, n_parts> forms(const Search& search, bool by_second, const c10::SymInt& capacity,
                                         const c10::SymInt& n_systems) {
    return {{{{capacity}, at::kLong},
             {{capacity}, at::kLong},
             {{capacity, 3}, at::kInt},
             {{search.n_centers + 1}, at::kInt},
             {{by_second ? search.n_atoms() + 1 : 0}, at::kInt},
             {{by_second ? capacity : 0}, at::kInt},
             {{search.n_atoms()}, at::kLong},
             {{n_systems + 1}, at::kInt},
             {{}, at::kInt},
             {{}, at::kLong}}};
  }

  void allocate_parts(std::initializer_list<Part> wanted, const std::array<Form, n_parts>& all, const Tensor& like) {
    for (const Part part : wanted) parts[part] = allocate(all[part].shape, like, all[part].dtype);
  }

  void write(const Target& target, const Counted& counted) const {
    const auto& table = target.table<NeighborsTable>();
    const std::int64_t capacity = parts[first].size(0);
    const Workspace workspace(table.write_workspace(capacity, counted.call().options), parts[first]);
    table.write(target.launch(), counted.call(),
                {data_of<std::int64_t>(parts[first]), data_of<std::int64_t>(parts[second]),
                 data_of<std::int32_t>(parts[shifts]), data_of<std::int32_t>(parts[first_offsets]),
                 data_of<std::int32_t>(parts[second_offsets]), data_of<std::int32_t>(parts[second_order]),
                 data_of<std::int64_t>(parts[batch]), data_of<std::int32_t>(parts[batch_offsets]),
                 data_of<std::int64_t>(parts[count]), data_of<std::int32_t>(parts[status]), capacity,
                 parts[batch_offsets].size(0) - 1, workspace.bytes()});
  }

  template <std::size_t... Index>
  auto as_tuple(std::index_sequence<Index...> /*indices*/) {
    return std::make_tuple(std::move(parts[Index])...);
  }
};

c10::SymInt known_systems(const Search& search) {
  TORCH_CHECK_VALUE(search.n_systems,
                    "n_systems must be given with max_pairs, unless cell or pbc has a row per system; got None");
  return *search.n_systems;
}

auto neighbor_list_kernel(KMLIP_SEARCH_PARAMETERS, bool half, bool by_second) {
  const Search search = KMLIP_SEARCH_FROM_PARAMETERS;
  const Target target(positions.device());
  target.expect_to_read("neighbor_list without max_pairs");
  const Counted counted(target, search, half, by_second);
  List list;
  // What needs no count is allocated while the device works.
  list.allocate_parts({List::first_offsets, List::second_offsets, List::batch, List::status},
                      List::forms(search, by_second, 0, 0), positions);
  const SearchSummary summary = counted.read_summary();
  if (summary.fault() != 0) search.raise(summary);
  list.allocate_parts({List::first, List::second, List::shifts, List::second_order, List::batch_offsets},
                      List::forms(search, by_second, summary.n_pairs, summary.n_systems), positions);
  list.write(target, counted);
  return list.as_tuple(std::make_index_sequence<List::count>());
}

auto padded_kernel(KMLIP_SEARCH_PARAMETERS, bool half, bool by_second,
                   c10::SymInt max_pairs) {  // NOLINT(performance-unnecessary-value-param): torch's signature.
  const Search search = KMLIP_SEARCH_FROM_PARAMETERS;
  expect_within_limit("max_pairs", max_pairs);
  const auto forms = List::forms(search, by_second, max_pairs, known_systems(search));
  List list;
  for (std::size_t part = 0; part < forms.size(); ++part) {
    list.parts[part] = allocate(forms[part].shape, positions, forms[part].dtype);
  }
  if (!positions.is_meta()) {
    const Target target(positions.device());
    list.write(target, Counted(target, search, half, by_second));
  }
  return list.as_tuple(std::make_index_sequence<List::n_parts>());
}

void refresh_kernel(KMLIP_SEARCH_PARAMETERS, bool half, bool by_second, const Tensor& stale, at::TensorList parts) {
  const Search search = KMLIP_SEARCH_FROM_PARAMETERS;
  expect_same_device({"stale", stale}, {"positions", positions});
  expect_dtype({"stale", stale}, at::kBool);
  expect_dimensions({"stale", stale}, 0, "()");
  TORCH_CHECK_VALUE(parts.size() == List::n_parts, "list must hold what padded_neighbor_list returned; got ",
                    parts.size(), " tensors");
  expect_dimensions({"list", parts[List::first]}, 1, "(pairs,)");
  const auto forms = List::forms(search, by_second, parts[List::first].sym_size(0), known_systems(search));
  List list;
  for (std::size_t part = 0; part < forms.size(); ++part) {
    const Named named{"each tensor of list", list.parts[part] = parts[part]};
    expect_same_device(named, {"positions", positions});
    expect_dtype(named, forms[part].dtype);
    expect_shape(named, forms[part].shape, "as padded_neighbor_list returned it");
    TORCH_CHECK_VALUE(named.tensor.is_contiguous(), "each tensor of list must be contiguous; got a strided one");
  }
  if (positions.is_meta()) return;
  // Autograd may have saved the list for an earlier step, and must then refuse it.
  for (const Tensor& part : parts) {
    if (!part.is_inference()) part.unsafeGetTensorImpl()->bump_version();
  }
  const Target target(positions.device());
  list.write(target, Counted(target, search, half, by_second, data_of<bool>(stale)));
}

Tensor check_skin_kernel(KMLIP_SEARCH_PARAMETERS, double skin, const Tensor& old_positions,
                         const OptionalTensor& old_cell, const OptionalTensor& old_pbc, const OptionalTensor& old_batch,
                         const OptionalTensor& old_mask, const Tensor& status) {
  const Search then(old_positions, cutoff, old_cell, old_pbc, axes, old_batch, n_systems, old_mask, n_centers);
  const Search now = KMLIP_SEARCH_FROM_PARAMETERS;
  TORCH_CHECK_VALUE(skin >= 0 && std::isfinite(skin), "skin must be finite and not negative; got ", skin);
  expect_same_dtype({"old_positions", old_positions}, {"positions", positions});
  expect_same_device({"status", status}, {"positions", positions});
  expect_dtype({"status", status}, at::kInt);
  expect_dimensions({"status", status}, 0, "()");
  Tensor stale = allocate({}, positions, at::kBool);
  if (positions.is_meta()) return stale;
  const Target target(positions.device());
  target.table<NeighborsTable>().check_skin(
      target.launch(), {now.data(), then.data(), cutoff, skin, data_of<std::int32_t>(status), data_of<bool>(stale)});
  return stale;
}

auto nearest_kernel(KMLIP_SEARCH_PARAMETERS,
                    c10::SymInt k,  // NOLINT(performance-unnecessary-value-param): torch's signature.
                    const OptionalTensor& given_species) {
  const Search search = KMLIP_SEARCH_FROM_PARAMETERS;
  const c10::SymInt& n_rows = search.n_centers;
  expect_within_limit("k", k);
  expect_within_limit("k times the number of centers", n_rows * k);
  Tensor atom_species;
  if (given_species) {
    expect_same_device({"species", *given_species}, {"positions", positions});
    expect_integers({"species", *given_species});
    expect_shape({"species", *given_species}, {search.n_atoms()}, "(atoms,)");
    atom_species = as_indices(*given_species);
  }
  Tensor indices = allocate({n_rows, k}, positions, at::kLong);
  Tensor shifts = allocate({n_rows, k, 3}, positions, at::kInt);
  Tensor vectors = allocate({n_rows, k, 3}, positions);
  Tensor species = allocate({given_species ? n_rows : 0, k}, positions, at::kLong);
  Tensor dropped = allocate({n_rows}, positions, at::kInt);
  Tensor status = allocate({}, positions, at::kInt);
  Tensor outcome = allocate({}, positions, at::kInt);
  if (!positions.is_meta()) {
    const Target target(positions.device());
    const auto& table = target.table<NeighborsTable>();
    const Counted counted(target, search, false, false);
    const Workspace workspace(table.nearest_workspace(n_rows.expect_int(), k.expect_int()), positions);
    table.write_nearest(
        target.launch(), counted.call(),
        {data_of<std::int64_t>(atom_species), data_of<std::int64_t>(indices), data_of<std::int32_t>(shifts),
         data_of(vectors), data_of<std::int64_t>(species), data_of<std::int32_t>(dropped),
         data_of<std::int32_t>(status), data_of<std::int32_t>(outcome), k.expect_int(), workspace.bytes()});
  }
  return std::make_tuple(indices, shifts, vectors, species, dropped, status, outcome);
}

/// On the Autograd key, because further down torch.func has unwrapped its tensors.
void refuse_derivatives(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  for (const c10::IValue& argument : torch::jit::last(*stack, handle.schema().arguments().size())) {
    TORCH_CHECK(!argument.isTensor() || !is_differentiated(argument.toTensor()), handle.schema().name(),
                " has no derivative. kmlip.nearest_neighbors has them in reverse mode, outside vmap.");
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  handle.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
}

}  // namespace

Pairs neighbor_list(const Tensor& positions, double cutoff, const OptionalTensor& cell, const OptionalTensor& pbc,
                    const OptionalTensor& batch) {
  static const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow("kmlip::neighbor_list", "");
  const c10::IValue none;
  torch::jit::Stack stack{positions, cutoff, cell,  pbc, std::array{true, true, true}, batch, none,
                          none,      none,   false, true};
  handle.callBoxed(stack);
  const auto part = [&](List::Part which) { return stack[which].toTensor(); };
  const Tensor status = part(List::status);
  return {{part(List::first), part(List::first_offsets), {}, status},
          {part(List::second), part(List::second_offsets), part(List::second_order), status},
          positions.sym_size(0),
          cell ? part(List::shifts) : Tensor(),
          {part(List::batch), part(List::batch_offsets), {}, status}};
}

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  const auto define = [&](const std::string& name, const std::string& rest, std::vector<at::Tag> tags = {}) {
    tags.push_back(at::Tag::pt2_compliant_tag);
    library.def((name + "(" KMLIP_SEARCH_SCHEMA ", " + rest).c_str(), std::as_const(tags));
    auto autograd = name == "nearest_neighbors" ? torch::CppFunction::makeFromBoxedFunction<refuse_derivatives>()
                                                : torch::CppFunction::makeFallthrough();
    library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::Autograd, std::move(autograd)));
    register_autocast(library, name.c_str());
  };
  const std::string list = List::schema;
  define("neighbor_list", "bool half, bool by_second) -> (" + list + ")",
         {at::Tag::cudagraph_unsafe, at::Tag::dynamic_output_shape});
  define("padded_neighbor_list", "bool half, bool by_second, SymInt max_pairs) -> (" + list + ", Tensor count)");
  define("refresh_neighbor_list", "bool half, bool by_second, Tensor stale, Tensor(a!)[] list) -> ()");
  define("check_skin",
         "float skin, Tensor old_positions, Tensor? old_cell, Tensor? old_pbc, Tensor? old_batch, Tensor? old_mask, "
         "Tensor status) -> Tensor");
  define("nearest_neighbors",
         "SymInt k, Tensor? species) -> (Tensor indices, Tensor shifts, Tensor vectors, Tensor species, "
         "Tensor dropped, Tensor status, Tensor outcome)");
  for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl("neighbor_list", torch::dispatch(key, TORCH_FN(neighbor_list_kernel)));
  }
  register_kernel(library, "padded_neighbor_list", TORCH_FN(padded_kernel));
  register_kernel(library, "refresh_neighbor_list", TORCH_FN(refresh_kernel));
  register_kernel(library, "check_skin", TORCH_FN(check_skin_kernel));
  register_kernel(library, "nearest_neighbors", TORCH_FN(nearest_kernel));
}

}  // namespace kmlip::ops
