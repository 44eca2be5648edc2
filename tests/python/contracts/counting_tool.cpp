// A Kokkos Tools library that counts what the Kokkos inside kmlip does.
#include <cstdint>
#include <string_view>

namespace {

struct Counts {
  std::int64_t launches, unlabelled, allocations, fences;
} counts;

struct SpaceHandle {
  char name[64];
};

void count_launch(std::string_view label) {
  ++counts.launches;
  if (label.rfind("kmlip::", 0) != 0) ++counts.unlabelled;
}

}  // namespace

extern "C" {

Counts* kmlip_counts() { return &counts; }

void kokkosp_begin_parallel_for(const char* label, std::uint32_t /*instance*/, std::uint64_t* /*id*/) {
  count_launch(label);
}
void kokkosp_begin_parallel_reduce(const char* label, std::uint32_t /*instance*/, std::uint64_t* /*id*/) {
  count_launch(label);
}
void kokkosp_begin_parallel_scan(const char* label, std::uint32_t /*instance*/, std::uint64_t* /*id*/) {
  count_launch(label);
}

void kokkosp_allocate_data(SpaceHandle /*space*/, const char* /*label*/, const void* /*data*/, std::uint64_t size) {
  if (size > 0) ++counts.allocations;
}

void kokkosp_begin_fence(const char* label, std::uint32_t /*instance*/, std::uint64_t* /*id*/) {
  // Kokkos itself fences round every kernel while a tool listens.
  if (std::string_view(label).find("Profile Tool Fence") == std::string_view::npos) ++counts.fences;
}
}
