"""The `kmlip` command."""

import argparse
import contextlib
import importlib
import sys
from collections.abc import Iterator, Sequence

# The module of each command is imported on use, so that `check` needs no more than torch.
_COMMANDS = {
    "train": ("training", "train a model on labelled frames"),
    "test": ("scoring", "report a model's errors on labelled frames"),
    "predict": ("predicting", "write a model's energies, forces and stress as extended XYZ"),
    "export": ("exporting", "write a model as one file for the evaluator, which needs no torch"),
    "check": ("check", "print the build and check it on every device; the default"),
}
_EXTRA_PACKAGES = {"ase", "dpdata", "h5py", "matplotlib", "numpy", "tqdm"}


def main(arguments: Sequence[str] | None = None) -> None:
    given = list(sys.argv[1:] if arguments is None else arguments) or ["check"]
    parser = argparse.ArgumentParser("kmlip", description="Trains, tests and runs interatomic potentials.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    with ending_in_a_message(parser):
        for name, (module_name, summary) in _COMMANDS.items():
            own = commands.add_parser(name, help=summary)
            if name == given[0]:
                module = importlib.import_module(f"{__name__}.{module_name}")
                own.description = module.__doc__
                module.add_options(own)
        options = parser.parse_args(given)
        del options.command
        module.run(options)


@contextlib.contextmanager
def ending_in_a_message(parser: argparse.ArgumentParser) -> Iterator[None]:
    """Shows a fault in the user's files or options without a traceback."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _EXTRA_PACKAGES:
            raise
        cure = f"pip install {' '.join(sorted(_EXTRA_PACKAGES))}"
        parser.exit(1, f"error: this needs {package}, one of kmlip's [train] extra: {cure}\n")
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")
