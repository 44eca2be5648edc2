// One force evaluation as an MD engine does it: with its own Kokkos, its own arrays and ghost atoms.
//
// The energy is the sum of density^2 / 2 over the atoms, with density = sum of (1 - r / cutoff)^2 weight[neighbour].
// Reads the edge of a periodic cube and then "weight x y z" for each atom in it. Prints the energy and the forces.
#include <Kokkos_Core.hpp>
#include <array>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <kmlip/message_passing.hpp>
#include <kmlip/neighbors.hpp>
#include <stdexcept>
#include <vector>

using Space = Kokkos::DefaultExecutionSpace;
template <class Data>
using Array = Kokkos::View<Data, Kokkos::LayoutRight, Space>;

constexpr double cutoff = 3.0;

struct Atom {
  double weight;
  std::array<double, 3> position;
  std::size_t owner;
};

/// Appends the images that lie within the cutoff of the cube.
void add_ghosts(std::vector<Atom>& atoms, double edge) {
  for (int axis = 0; axis < 3; ++axis) {
    for (const Atom& atom : std::vector<Atom>(atoms)) {
      for (const double shift : {-edge, edge}) {
        Atom ghost = atom;
        ghost.position[axis] += shift;
        if (ghost.position[axis] > -cutoff && ghost.position[axis] < edge + cutoff) atoms.push_back(ghost);
      }
    }
  }
}

/// Owns the arrays of a list whose receivers are the local atoms.
class NeighborList {
 public:
  NeighborList(const Space& space, const Array<double**>& positions, std::int64_t n_local) {
    const kmlip::Systems<Space, double> systems{positions};
    kmlip::SearchOptions options{cutoff};
    options.n_centers = n_local;
    const Array<kmlip::SearchSummary> summary("summary");
    const Array<std::byte*> workspace("workspace", kmlip::search_workspace(systems, options));
    kmlip::count_neighbors(space, systems, options, summary, workspace);
    const auto found = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), summary);
    if (found().fault() != 0) throw std::invalid_argument("the search has refused the positions");

    const std::int64_t n_pairs = found().n_pairs;
    const std::size_t n_atoms = positions.extent(0);
    first_ = Array<std::int64_t*>("first", n_pairs);
    second_ = Array<std::int64_t*>("second", n_pairs);
    first_offsets_ = Array<std::int32_t*>("first_offsets", n_local + 1);
    second_offsets_ = Array<std::int32_t*>("second_offsets", n_atoms + 1);
    second_order_ = Array<std::int32_t*>("second_order", n_pairs);
    const Array<std::int32_t**> shifts("shifts", n_pairs, 3);
    const Array<std::int64_t*> system_ids("system_ids", n_atoms);
    const Array<std::int32_t*> system_offsets("system_offsets", 2);
    const Array<std::byte*> write_workspace("workspace", kmlip::write_neighbors_workspace(n_pairs, options));
    const kmlip::NeighborArrays<Space> arrays{
        first_,     second_,        shifts, first_offsets_, second_offsets_, second_order_,
        system_ids, system_offsets, {},     status_};
    kmlip::write_neighbors(space, systems, options, summary, arrays, workspace, write_workspace);
    space.fence();
  }

  kmlip::Pairs<Space> pairs() const {
    return {{first_, first_offsets_, {}, status_}, {second_, second_offsets_, second_order_, status_}};
  }

 private:
  Array<std::int64_t*> first_, second_;
  Array<std::int32_t*> first_offsets_, second_offsets_, second_order_;
  Array<std::int32_t> status_{"status"};
};

/// Returns the energy, and writes its gradient for every atom, ghosts included.
double evaluate(const Array<double**>& positions, const Array<double**>& weights, std::int64_t n_local,
                const Array<double**>& gradient) {
  const Space space;
  const NeighborList list(space, positions, n_local);
  const kmlip::Pairs<Space> pairs = list.pairs();
  const Kokkos::RangePolicy<Space> each_pair(space, 0, pairs.by_first.n_items());
  const Array<double**> vectors("vectors", each_pair.end(), 3);
  const Array<double**> sense("sense", each_pair.end(), 1);
  const Array<double***> density("density", n_local, 1, 1);

  kmlip::pair_vectors<Space, double>(space, positions, {}, pairs, {}, 2 * cutoff, vectors);
  Kokkos::parallel_for(
      each_pair, KOKKOS_LAMBDA(std::int64_t p) {
        sense(p, 0) = Kokkos::pow(1 - Kokkos::hypot(vectors(p, 0), vectors(p, 1), vectors(p, 2)) / cutoff, 2);
      });
  kmlip::envsum<Space, double>(space, sense, weights, pairs, density);

  // The energy's gradient for the density equals the density. From here on, each array is overwritten by its gradient.
  kmlip::sensesum<Space, double>(space, density, weights, pairs, sense);
  Kokkos::parallel_for(
      each_pair, KOKKOS_LAMBDA(std::int64_t p) {
        const double length = Kokkos::hypot(vectors(p, 0), vectors(p, 1), vectors(p, 2));
        const double slope = -2 / cutoff * (1 - length / cutoff) * sense(p, 0);
        for (int axis = 0; axis < 3; ++axis) vectors(p, axis) *= slope / length;
      });
  kmlip::pair_vectors_transpose<Space, double>(space, vectors, pairs, {}, gradient, {});

  double energy = 0;
  Kokkos::parallel_reduce(
      Kokkos::RangePolicy<Space>(space, 0, n_local),
      KOKKOS_LAMBDA(std::int64_t atom, double& sum) { sum += density(atom, 0, 0) * density(atom, 0, 0) / 2; }, energy);
  return energy;
}

void run() {
  double edge = 0;
  if (!(std::cin >> edge) || edge < cutoff) throw std::invalid_argument("the edge must be at least the cutoff");
  std::vector<Atom> atoms;
  for (Atom atom{}; std::cin >> atom.weight; ++atom.owner) {
    for (double& x : atom.position) {
      if (!(std::cin >> x) || x < 0 || x > edge) throw std::invalid_argument("an atom needs three numbers in the cube");
    }
    atoms.push_back(atom);
  }
  if (!std::cin.eof()) throw std::invalid_argument("a weight must be a number");
  const std::size_t n_local = atoms.size();
  add_ghosts(atoms, edge);

  const Array<double**> positions("positions", atoms.size(), 3);
  const Array<double**> weights("weights", atoms.size(), 1);
  const Array<double**> gradient("gradient", atoms.size(), 3);
  const auto host_positions = Kokkos::create_mirror_view(positions);
  const auto host_weights = Kokkos::create_mirror_view(weights);
  for (std::size_t k = 0; k < atoms.size(); ++k) {
    host_weights(k, 0) = atoms[k].weight;
    for (int axis = 0; axis < 3; ++axis) host_positions(k, axis) = atoms[k].position[axis];
  }
  Kokkos::deep_copy(positions, host_positions);
  Kokkos::deep_copy(weights, host_weights);
  std::cout << std::setprecision(17) << evaluate(positions, weights, std::int64_t(n_local), gradient) << '\n';

  // A ghost's force goes to its owner.
  const auto host_gradient = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), gradient);
  std::vector<std::array<double, 3>> forces(n_local);
  for (std::size_t k = 0; k < atoms.size(); ++k) {
    for (int axis = 0; axis < 3; ++axis) forces[atoms[k].owner][axis] -= host_gradient(k, axis);
  }
  for (const auto& [x, y, z] : forces) std::cout << x << ' ' << y << ' ' << z << '\n';
}

int main(int argc, char** argv) {
  try {
    const Kokkos::ScopeGuard kokkos(argc, argv);
    run();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
