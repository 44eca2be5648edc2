#include "dispatch/checks.hpp"

#include <ATen/ops/empty.h>
#include <sys/mman.h>

namespace kmlip::ops {
namespace {

// A large result is fresh memory, and faulting it in by small pages takes longer than computing it.
void prefer_huge_pages(const at::Tensor& tensor) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t huge_page = std::uintptr_t{2} << 20;
  if (tensor.nbytes() < 2 * huge_page) return;
  char* const data = data_of<char>(tensor);
  const std::uintptr_t skipped = -reinterpret_cast<std::uintptr_t>(data) % huge_page;
  madvise(data + skipped, (tensor.nbytes() - skipped) / huge_page * huge_page, MADV_HUGEPAGE);
#endif
}

}  // namespace

void expect_dimensions(const Named& argument, std::int64_t n_dimensions, const char* meaning) {
  TORCH_CHECK_VALUE(argument.tensor.dim() == n_dimensions, argument.name, " must have shape ", meaning, "; got ",
                    argument.tensor.sym_sizes());
}

void expect_shape(const Named& argument, c10::SymIntArrayRef shape, const char* meaning) {
  const c10::SymIntArrayRef sizes = argument.tensor.sym_sizes();
  bool same = sizes.size() == shape.size();
  for (std::size_t axis = 0; same && axis < shape.size(); ++axis) same = holds(sizes[axis].sym_eq(shape[axis]));
  TORCH_CHECK_VALUE(same, argument.name, " must have shape ", meaning, " = ", shape, "; got ", sizes);
}

void expect_dtype(const Named& argument, at::ScalarType dtype) {
  TORCH_CHECK_TYPE(argument.tensor.scalar_type() == dtype, argument.name, " must be ", c10::getDtypeNames(dtype).first,
                   "; got ", c10::getDtypeNames(argument.tensor.scalar_type()).first);
}

void expect_integers(const Named& argument) {
  const at::ScalarType dtype = argument.tensor.scalar_type();
  TORCH_CHECK_TYPE(dtype == at::kInt || dtype == at::kLong, argument.name, " must be int32 or int64; got ",
                   c10::getDtypeNames(dtype).first);
}

void expect_same_device(const Named& argument, const Named& other) {
  TORCH_CHECK_VALUE(argument.tensor.device() == other.tensor.device(), argument.name, " must be on the device of ",
                    other.name, ", ", other.tensor.device(), "; got ", argument.tensor.device());
}

void expect_same_dtype(const Named& argument, const Named& other) {
  expect_same_device(argument, other);
  TORCH_CHECK_TYPE(argument.tensor.scalar_type() == other.tensor.scalar_type(), argument.name,
                   " must have the dtype of ", other.name, ", ", c10::getDtypeNames(other.tensor.scalar_type()).first,
                   "; got ", c10::getDtypeNames(argument.tensor.scalar_type()).first);
}

void expect_within_limit(const char* name, const c10::SymInt& size, std::int64_t limit) {
  // A symbolic size is left alone, since a bound would become a guard of the traced program.
  const std::optional<std::int64_t> value = size.maybe_as_int();
  TORCH_CHECK_VALUE(!value || (*value >= 0 && *value <= limit), name, " must be from 0 to ", limit, "; got ", size);
}

backend::Precision precision_of(const Named& argument) {
  const at::ScalarType dtype = argument.tensor.scalar_type();
  TORCH_CHECK_TYPE(dtype == at::kFloat || dtype == at::kDouble, argument.name, " must be float32 or float64; got ",
                   c10::getDtypeNames(dtype).first);
  return dtype == at::kFloat ? backend::Precision::float32 : backend::Precision::float64;
}

Segments checked(const Segments& segments, const Named& values) {
  const auto check = [&](const Named& part, at::ScalarType dtype, std::int64_t n_dimensions) {
    if (!part.tensor.defined()) return;
    expect_same_device({"the pairs or segments", part.tensor}, values);
    expect_dtype(part, dtype);
    expect_dimensions(part, n_dimensions, n_dimensions == 0 ? "()" : "(n,)");
  };
  check({"ids", segments.ids}, at::kLong, 1);
  check({"offsets", segments.offsets}, at::kInt, 1);
  check({"order", segments.order}, at::kInt, 1);
  check({"status", segments.status}, at::kInt, 0);
  if (segments.order.defined()) expect_shape({"order", segments.order}, {n_items_of(segments)}, "(items,)");
  TORCH_CHECK_VALUE(!segments.offsets.defined() || holds(n_segments_of(segments).sym_ge(0)),
                    "offsets must not be empty");
  return {segments.ids.contiguous(), contiguous(segments.offsets), contiguous(segments.order), segments.status};
}

Pairs checked(const Pairs& pairs, const Named& values) {
  Pairs result{checked(pairs.by_first, values), checked(pairs.by_second, values), pairs.n_atoms, {}, {}};
  expect_shape({"second", pairs.by_second.ids}, {n_items_of(pairs.by_first)}, "(pairs,)");
  if (pairs.by_second.offsets.defined())
    expect_shape({"second_offsets", pairs.by_second.offsets}, {pairs.n_atoms + 1}, "(atoms + 1,)");
  return result;
}

void expect_by_second(const Pairs& pairs, const char* needed_by) {
  TORCH_CHECK_VALUE(pairs.by_second.offsets.defined(), needed_by,
                    " sums over the pairs of each second atom, but the list was built with by_second=False");
}

backend::SegmentsData data_of(const Segments& segments, std::int64_t n_segments) {
  return {data_of<std::int64_t>(segments.ids),
          data_of<std::int32_t>(segments.offsets),
          data_of<std::int32_t>(segments.order),
          data_of<std::int32_t>(segments.status),
          segments.ids.size(0),
          n_segments};
}

backend::PairsData data_of(const Pairs& pairs) {
  return {data_of(pairs.by_first, pairs.by_first.offsets.size(0) - 1),
          data_of(pairs.by_second, pairs.n_atoms.expect_int())};
}

at::Tensor allocate(c10::SymIntArrayRef shape, const at::Tensor& like, std::optional<at::ScalarType> dtype) {
  at::Tensor tensor = at::empty_symint(shape, like.options().dtype(dtype.value_or(like.scalar_type())));
  if (tensor.is_cpu()) prefer_huge_pages(tensor);
  return tensor;
}

Workspace::Workspace(std::int64_t size, const at::Tensor& like)
    : tensor_(size > 0 ? allocate({size}, like, at::kByte) : at::Tensor()) {}

}  // namespace kmlip::ops
