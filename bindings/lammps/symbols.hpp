// The symbols of the elements.
// SPDX-License-Identifier: GPL-2.0-only
#pragma once

#include <cstdint>
#include <sstream>
#include <string>

namespace kmlip::lammps {

/// An atomic number that has no symbol is written in digits.
inline std::string symbol_of(std::int64_t number) {
  std::istringstream symbols(
      "X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr Rb Sr Y Zr "
      "Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt "
      "Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc "
      "Lv Ts Og");
  std::string symbol;
  for (std::int64_t k = 0; k <= number; ++k) {
    if (!(symbols >> symbol)) return std::to_string(number);
  }
  return symbol;
}

}  // namespace kmlip::lammps
