// Computes an AEV by one of three routes: from a given list, from a search, or from all pairs of small molecules.
// After a fault it finds the atom that caused it.
#include "aev/aev.hpp"
#include "neighbors/search.hpp"

namespace kmlip::ops {
namespace {

/// Up to this size, looking at every pair in a molecule is cheaper than a search.
constexpr std::int64_t most_atoms_without_search = 128;

double cutoff_of(const AevTerms& terms) { return std::max(terms.radial_cutoff, terms.angular_cutoff); }

/// Throws for the first atom with an unknown species or a position that is not finite, if there is one.
void name_aev_culprit(const Tensor& species, const Tensor& positions, std::int64_t n_species) {
  expect_nowhere(species.lt(-1).logical_or(species.ge(n_species)), species,
                 c10::str("species must be from 0 to ", n_species - 1, ", or -1 for padding"));
  if (positions.dim() == species.dim() + 1)
    expect_nowhere(species.ge(0).logical_and(positions.isfinite().all(-1).logical_not()), positions,
                   "positions must be finite");
}

/// check_status for an AEV, with the atom that caused a fault.
Tensor check_aev_kernel(const Tensor& status, const Tensor& species, const Tensor& positions, std::int64_t n_species) {
  try {
    return check_status(status);
  } catch (const c10::ValueError&) {
    name_aev_culprit(species, positions, n_species);
    throw;
  }
}

const Operator check_aev_op("_check_aev(Tensor status, Tensor species, Tensor positions, int n_species) -> Tensor",
                            check_aev_kernel, {.no_gradient = true, .reads_device = true});

std::array<Tensor, 2> pairs_route(const Tensor& species, const Tensor& vectors, const AevTerms& terms,
                                  const WholePairs& pairs) {
  expect_to_reach(pairs, cutoff_of(terms), "the AEV's");
  TORCH_CHECK_VALUE((species.dim() == 1 || species.dim() == 2) && holds(species.sym_numel().sym_eq(pairs.n_atoms)),
                    "species must hold the ", pairs.n_atoms, " atoms of the pairs; got shape ", species.sym_sizes());
  return aev_of(vectors, pairs.n_centers() != pairs.n_atoms ? species.flatten() : species, terms, pairs);
}

/// One read finds every fault, since screened_atoms turns an unknown species into a position that is not finite.
Pairs checked_search(Search search, const Tensor& species, std::int64_t n_species) {
  const Tensor positions = search.positions;
  auto [screened, is_real] = screened_atoms(positions, species, n_species);
  // One molecule is searched as one system, which needs no batch.
  const bool is_flat = species.dim() == 1 || (species.size(0) == 1 && !search.batch.defined() && !search.n_systems);
  search.positions = is_flat ? screened : screened.view_as(positions);
  search.mask = is_flat ? is_real : is_real.view_as(species);
  try {
    return pairs_of(search, search_list(search, {}), {});
  } catch (const c10::ValueError&) {
    name_aev_culprit(species, positions, n_species);
    throw;
  }
}

/// The results are the features, the status, and three tensors of the list if there was a search. The first two of
/// those tell how long a padded list had to be. A tracer needs every size that depends on the data in some result.
std::array<Tensor, 5> systems_route(const Tensor& species, Search search, const AevTerms& terms,
                                    const OptionalSize& max_pairs) {
  const Tensor positions = search.positions;
  Shape shape(species.sym_sizes());
  shape.emplace_back(3);
  TORCH_CHECK_VALUE((species.dim() == 1 || species.dim() == 2) && positions.sym_sizes() == c10::SymIntArrayRef(shape),
                    "species and positions must have shapes (atoms,) and (atoms, 3), or (molecules, atoms) and "
                    "(molecules, atoms, 3); got ",
                    species.sym_sizes(), " and ", positions.sym_sizes());
  expect_same_device({"species", species}, {"positions", positions});
  expect_within_limit("max_pairs", max_pairs.value_or(0));
  const auto checked = [&](const Tensor& status) {
    return max_pairs ? status : check_aev_op(status, species, positions, terms.n_species);
  };

  const bool is_open = !search.cell.defined() && !search.pbc.defined() && !search.batch.defined();
  if (is_open && species.dim() == 2 && shape[1] <= most_atoms_without_search &&
      search.n_systems.value_or(shape[0]) == shape[0]) {
    const auto [features, status] = aev_of(positions, species, terms, {});
    return {features, checked(status)};
  }
  // A compiled search runs outside this function, where its fault could not be caught and named.
  const bool is_traced =
      positions.key_set().has_any(c10::python_ks.add(c10::DispatchKey::Functionalize)) || positions.is_meta();
  const bool is_screened = !max_pairs && !is_traced;
  if (!is_screened) search.mask = species.ne(-1);
  const ListOptions list{.max_pairs = max_pairs};
  const Pairs pairs = is_screened ? checked_search(search, species, terms.n_species)
                                  : pairs_of(search, search_list(search, list), list);
  const auto [features, status] = aev_of(pair_vectors(positions, pairs, search.cell), species, terms, pairs);
  return {features, is_screened ? status : checked(status), pairs.first(), pairs.count, pairs.by_system.offsets};
}

const Operator pairs_route_op(
    "_aev_of_pairs(Tensor species, Tensor vectors, {}, {}) -> (Tensor features, Tensor status)", pairs_route,
    {.composite = true});
const Operator systems_route_op(
    "_aev_of_systems(Tensor species, {}, {}, SymInt? max_pairs) -> "
    "(Tensor features, Tensor status, Tensor? first, Tensor? count, Tensor? batch_offsets)",
    systems_route, {.composite = true});

}  // namespace

double AEV::cutoff() const { return cutoff_of(terms_); }

Tensor AEV::operator()(const Tensor& species, const Tensor& positions, const std::optional<Tensor>& cell,
                       const Periodicity& pbc, const AevOptions& options) {
  const Search search = search_of(positions, cutoff(), cell, pbc, options.batch, {.n_systems = options.n_systems});
  const auto [features, status, first, count, batch_offsets] =
      systems_route_op(species, search, terms_, options.max_pairs);
  n_centers_ = species.numel();
  std::tie(status_, first_, count_) = std::tuple(status, count.defined() ? first : Tensor(), count);
  return features;
}

Tensor AEV::from_pairs(const Tensor& species, const Tensor& vectors, const Pairs& pairs) {
  const auto [features, status] = pairs_route_op(species, vectors, terms_, {{pairs}});
  n_centers_ = known(pairs.n_centers());
  std::tie(status_, first_, count_) = std::tuple(status, pairs.count.defined() ? pairs.first() : Tensor(), pairs.count);
  return features;
}

void AEV::check() const {
  if (count_.defined()) {
    check_status(status_, {first_}, {n_centers_}, {"first"}, {count_});
  } else if (status_.defined()) {
    check_status(status_);
  }
}

}  // namespace kmlip::ops
