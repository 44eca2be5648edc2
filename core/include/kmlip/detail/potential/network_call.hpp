// What the evaluator gives a network, and the launches that the networks share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/potential/dense_cpu.hpp>
#include <kmlip/detail/potential/dense_gpu.hpp>
#include <kmlip/detail/potential/packed_model.hpp>
#include <kmlip/detail/segments/reader.hpp>

namespace kmlip::detail {

/// Takes an array that ends on a cache line, so that the next one starts on one.
template <class Type>
Type* take_lines(Arena& arena, std::int64_t count) {
  return reinterpret_cast<Type*>(arena.take<std::byte>(round_up(count * std::int64_t{sizeof(Type)}, 64)));
}

/// The sizes that a network's workspace depends on.
struct NetworkSizes {
  int n_atoms, n_centers, n_elements;
  int chunk;  // The most atoms that go through the dense layers at a time.
};

/// A network computes `learned` for some members of a group, and the gradient of their sum.
template <class Space, class Scalar, class Schedule>
struct NetworkCall : NetworkSizes {
  static constexpr bool gpu_form = uses_gpu_form<Space, Schedule>;

  const Space& space;
  const Schedule& schedule;
  const std::byte* weights;
  const MemberGroup& group;
  int first_member, n_members;  // Within the group.
  PairGroups pairs;
  const std::int64_t* species;
  const Scalar* vectors;
  Scalar* learned;  // (centers, n_members)
  bool with_gradient;
  Scalar* grad_vectors;  // Starts as zeros.

  template <class Element = Scalar>
  const Element* stored(Stored place) const {
    return place.in<Element>(weights);
  }

  /// Calls visit(first, count) for each chunk of the atoms from `begin` to `end`.
  template <class Visit>
  static void for_each_chunk(int begin, int end, int size, const Visit& visit) {
    for (int count = 0; begin < end; begin += count) visit(begin, count = smaller(size, end - begin));
  }

  void run(const Dense<Scalar>& dense) const {
    if constexpr (gpu_form) {
      dense_gpu<Schedule>(space, dense);
    } else {
      const DenseCpu<Scalar> kernel{dense};
      launch_solo_teams("kmlip::potential::dense", space, kernel.size(), kernel);
    }
  }
};

}  // namespace kmlip::detail
