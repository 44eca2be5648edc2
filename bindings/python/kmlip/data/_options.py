"""How files are read: the names of their labels, their units and their format."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ase import units

from kmlip._base.units import ENERGY_UNITS, LENGTH_UNITS
from kmlip.data._errors import DataError

NO_LABEL = "none"

STRESS_UNITS = {"eV/Å³": 1.0, "GPa": units.GPa, "kbar": 1000 * units.bar, "bar": units.bar}
STRESS_SIGNS = {"tension": 1.0, "compression": -1.0}
_SPELLINGS = {"ha": "hartree", "eh": "hartree", "ry": "rydberg"}
_SPELLINGS |= dict.fromkeys(["a", "ang", "angstrom", "angstroms", "ångström"], "Å")
_SPELLINGS |= dict.fromkeys(["ev/a^3", "ev/a3", "ev/å^3", "ev/ang^3"], "eV/Å³")


def name_among(known: Mapping[str, float], meaning: str, given: str) -> str:
    """The spelling that `known` uses."""
    if given in known:
        return given
    spellings = _SPELLINGS | {name.lower(): name for name in known}
    if (name := spellings.get(given.strip().lower(), "")) not in known:
        raise DataError(f"the {meaning} must be one of {', '.join(known)}; got {given!r}")
    return name


class Units(NamedTuple):
    energy: str = "eV"
    length: str = "Å"
    is_fixed: bool = False  # Whether the format allows no others. If not, the options replace them.


@dataclass
class ReadOptions:
    """None leaves a choice to the reader. `kmlip.data.read` explains each."""

    energy_key: str | None = None
    force_key: str | None = None
    stress_key: str | None = None
    virial_key: str | None = None
    energy_unit: str | None = None
    length_unit: str | None = None
    stress_unit: str | None = None
    stress_sign: str | None = None
    virial_sign: str | None = None
    format: str | None = None

    def __post_init__(self) -> None:
        if self.stress_key and self.virial_key:
            raise DataError("give --stress-key or --virial-key, not both")
        choices = {"energy_unit": ENERGY_UNITS, "length_unit": LENGTH_UNITS, "stress_unit": STRESS_UNITS}
        for option, known in (choices | {"stress_sign": STRESS_SIGNS, "virial_sign": STRESS_SIGNS}).items():
            if (given := getattr(self, option)) is not None:
                setattr(self, option, name_among(known, option.replace("_", " "), given))

    def units_for(self, own: Units) -> Units:
        if own.is_fixed:
            return own
        energy = self.energy_unit or name_among(ENERGY_UNITS, "file's energy unit, or --energy-unit,", own.energy)
        return Units(
            energy, self.length_unit or name_among(LENGTH_UNITS, "file's length unit, or --length-unit,", own.length)
        )
