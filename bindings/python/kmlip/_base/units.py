"""The units that kmlip knows, in eV and Å. The factors are ASE's, from CODATA 2014."""

ENERGY_UNITS = {
    "eV": 1.0,
    "meV": 1e-3,
    "hartree": 27.211386024367243,
    "rydberg": 13.605693012183622,
    "kcal/mol": 0.04336410390059322,
    "kJ/mol": 0.010364269574711572,
}
LENGTH_UNITS = {"Å": 1.0, "bohr": 0.5291772105638411, "nm": 10.0}
