// kmlip for LibTorch programs. These functions call the torch.ops.kmlip operators, so they are differentiable
// to any order and run on the current stream. docs/python.md gives their formulas and conventions.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#define KMLIP_API __attribute__((visibility("default")))

namespace kmlip::ops {

/// Items grouped by id. Get one from group_ids or from a Pairs.
struct Segments {
  at::Tensor ids;
  at::Tensor offsets;
  at::Tensor order;
  at::Tensor status;
};

/// Pair p has the receiver by_first.ids[p] and the sender by_second.ids[p].
struct Pairs {
  Segments by_first;
  Segments by_second;
  c10::SymInt n_atoms;
  at::Tensor shifts;   ///< Defined where the list was searched with a cell.
  Segments by_system;  ///< The atoms of each system, where the list was searched.
};

/// Groups ids from 0 to n - 1, in any order. Throws for one out of range.
KMLIP_API Segments group_ids(const at::Tensor& ids, std::int64_t n);
KMLIP_API at::Tensor gather_rows(const at::Tensor& values, const Segments& segments);
KMLIP_API at::Tensor segment_sum(const at::Tensor& values, const Segments& segments);

/// Groups anyone's pair list. Throws for an index out of range.
KMLIP_API Pairs group_pairs(const at::Tensor& first, const at::Tensor& second, std::int64_t n_atoms);
KMLIP_API Pairs neighbor_list(const at::Tensor& positions, double cutoff, const std::optional<at::Tensor>& cell = {},
                              const std::optional<at::Tensor>& pbc = {}, const std::optional<at::Tensor>& batch = {});
KMLIP_API at::Tensor pair_vectors(const at::Tensor& positions, const Pairs& pairs,
                                  const std::optional<at::Tensor>& cell = {});

KMLIP_API at::Tensor envsum(const at::Tensor& sense, const at::Tensor& features, const Pairs& pairs);
KMLIP_API at::Tensor sensesum(const at::Tensor& env, const at::Tensor& features, const Pairs& pairs);
KMLIP_API at::Tensor featsum(const at::Tensor& env, const at::Tensor& sense, const Pairs& pairs);
KMLIP_API at::Tensor tensor_interaction(const at::Tensor& harmonics, const at::Tensor& sense,
                                        const at::Tensor& weighted, const Pairs& pairs);

}  // namespace kmlip::ops
