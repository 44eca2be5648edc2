// Reads and writes of a word that other threads of a kernel may be using. Kokkos::atomic_load and atomic_store
// are compare-and-swap loops, which make all readers of one word queue up.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>

namespace kmlip::detail {

KOKKOS_FORCEINLINE_FUNCTION std::int64_t peek(const std::int64_t* word) {
  KOKKOS_IF_ON_HOST((return __atomic_load_n(word, __ATOMIC_RELAXED);))
  KOKKOS_IF_ON_DEVICE((return *static_cast<const volatile std::int64_t*>(word);))
}

KOKKOS_FORCEINLINE_FUNCTION void publish(std::int64_t* word, std::int64_t value) {
  KOKKOS_IF_ON_HOST((__atomic_store_n(word, value, __ATOMIC_RELAXED);))
  KOKKOS_IF_ON_DEVICE((*static_cast<volatile std::int64_t*>(word) = value;))
}

}  // namespace kmlip::detail
