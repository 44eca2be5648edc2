"""Prints the build, and checks the kernels on every device that it finds."""

import argparse

import torch

import kmlip
from kmlip._base.self_check import CHECKS


def _outcome_on(device: torch.device) -> str | None:
    """What went wrong, if anything did."""
    for name, check in CHECKS.items():
        for dtype in (torch.float32, torch.float64):
            try:
                check(device, dtype)
            except Exception as error:  # One device's failure should not hide the others' results.
                return f"{name} in {dtype}: {error}"
    return None


def add_options(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> None:
    info = kmlip.build_info()
    for key, value in info.items():
        print(f"{key:20} {value or 'none'}")
    names = {torch.device("cpu"): f"{torch.get_num_threads()} threads"}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        names[torch.device("cuda", index)] = torch.cuda.get_device_name(index)
    n_failed = 0
    for device, name in names.items():
        if device.type == "cuda" and not info["device_backend"]:
            print(f"{device} ({name}): not checked, since this build is for the CPU alone")
        elif failure := _outcome_on(device):
            print(f"{device} ({name}): FAILED: {failure}")
            n_failed += 1
        else:
            print(f"{device} ({name}): {', '.join(CHECKS)} are right")
    if info["device_backend"] and len(names) == 1:
        print("No GPU is visible, so the GPU library was not checked")
    if n_failed:
        raise SystemExit(1)
