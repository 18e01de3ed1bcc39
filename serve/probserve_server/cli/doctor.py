"""`probserve doctor`."""

import platform
from collections.abc import Iterator
from importlib import metadata
from typing import TYPE_CHECKING

import click
from packaging.requirements import Requirement

from probserve_server.cli.serve import device_flag
from probserve_server.compute.cores import usable_cores
from probserve_server.errors import SetupError
from probserve_server.progress import working

if TYPE_CHECKING:
    from probserve_server.compute.devices import Device

Finding = tuple[bool, str]
"""Whether all is well, and what was found."""


@click.command()
@device_flag("A device that must work, as given to `serve`. Repeatable.")
def doctor(devices: tuple[str, ...]) -> None:
    """Check the installation: its versions, its devices, and the demo models' answers on each.

    The exit status is 1 if anything is wrong.
    """
    click.echo("Versions")
    problems = _report(_versions())
    with working("Starting TensorFlow"):
        from probserve_server.compute.devices import all_devices

        found = all_devices(usable_cores())
    click.echo("Devices")
    problems += _report(_devices(found))
    problems += _report(_requested(devices))
    click.echo("The demo models, against stored answers")
    for device in found:
        problems += _report(_answers(device))
    if problems:
        raise SetupError(f"{problems} of the checks failed")
    click.echo("All is well.")


def _report(findings: Iterator[Finding]) -> int:
    """Prints each as it comes, so that a crash shows how far it got. Returns the faults."""
    problems = 0
    for is_well, text in findings:
        click.echo(f"  {'ok    ' if is_well else 'FAILED'}  {text}")
        problems += not is_well
    return problems


def _versions() -> Iterator[Finding]:
    yield True, f"probserve {metadata.version('probserve')}"
    yield True, f"Python {platform.python_version()} on {platform.platform()}"
    for needed in map(Requirement, metadata.requires("probserve") or []):
        if needed.marker is None or needed.marker.evaluate({"extra": ""}):
            yield _dependency(needed)


def _dependency(needed: Requirement) -> Finding:
    try:
        version = metadata.version(needed.name)
    except metadata.PackageNotFoundError:
        return False, f"{needed.name} is not installed"
    if needed.specifier.contains(version, prereleases=True):
        return True, f"{needed.name} {version}"
    return False, f"{needed.name} {version}; expected {needed.specifier}"


def _devices(found: list["Device"]) -> Iterator[Finding]:
    from probserve_server.compute import cuda

    for device in found:
        yield True, f"{device}: {device.describe()}"
    if not any(device.is_gpu for device in found):
        yield not cuda.expects_gpu(), f"no GPU is used: {cuda.why_no_gpu()}"
    if cuda.has_gpu_extra():
        problem = cuda.library_problem()
        yield not problem, problem or "the `gpu` extra is installed, and its libraries load"


def _requested(choices: tuple[str, ...]) -> Iterator[Finding]:
    from probserve_server.compute.devices import choose_device

    for choice in choices:
        try:
            yield True, f"--device {choice} is {choose_device(choice.rpartition('=')[2], 1)}"
        except SetupError as error:
            yield False, f"--device {choice}: {error}"


def _answers(device: "Device") -> Iterator[Finding]:
    from probserve_server.doctor.answers import largest_difference, stored_answers

    for name, stored in stored_answers().items():
        try:
            size, where = largest_difference(name, stored["calls"], device)
        except Exception as error:  # Whatever a broken device raises is the finding.
            yield False, f"{name} on {device}: {type(error).__name__}: {error}"
        else:
            text = f"{name} on {device}: off by at most {size:.1e} (bound {stored['bound']:.0e})"
            yield (True, text) if size <= stored["bound"] else (False, f"{text}, in {where}")
