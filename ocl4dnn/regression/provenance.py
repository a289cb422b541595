"""provenance.json: what computed a case, so that a failure can say what has changed since."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import ocl4dnn
from ocl4dnn.errors import Error
from ocl4dnn.net import Net, executor_of

VERSION = 1


@dataclass(frozen=True)
class Provenance:
    setting: dict[str, str]
    """The library, device, driver and precision."""
    files: dict[str, str]
    """A digest of each file, by its role in the case."""
    kernels: dict[str, list[str]]
    """The kernels that computed each value, by its stored name."""

    @classmethod
    def of(cls, net: Net, files: Mapping[str, Path], kernels: dict[str, list[str]]) -> "Provenance":
        digests = {role: _digest(file) for role, file in files.items() if file.is_file()}
        return cls(setting_of(net), digests, kernels)

    @classmethod
    def read(cls, file: Path) -> "Provenance":
        try:
            content = json.loads(file.read_bytes())
            if content["version"] > VERSION:
                raise Error(f"{file}: has version {content['version']}, and this ocl4dnn reads {VERSION}")
            kernels = {name: list(map(str, names)) for name, names in content["kernels"].items()}
            return cls(dict(content["setting"]), dict(content["files"]), kernels)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise Error(f"{file}: is damaged ({error})") from error

    def write(self, file: Path) -> None:
        file.write_text(json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n", "utf-8")

    def changes(self, now: "Provenance") -> list[str]:
        found = [
            f"the {key} was {self.setting[key]}, and is {value}"
            for key, value in now.setting.items()
            if self.setting.get(key, value) != value
        ]
        roles = dict.fromkeys([*self.files, *now.files])
        found += [f"the file of the {role} differs" for role in roles if self.files.get(role) != now.files.get(role)]
        return found + [
            f"the layer ran on {', '.join(self.kernels[name])}"
            for name, kernels in now.kernels.items()
            if self.kernels.get(name) and self.kernels[name] != kernels
        ]


def setting_of(net: Net) -> dict[str, str]:
    device = net.queue.device
    return {
        "library": f"ocl4dnn {ocl4dnn.__version__}",
        "device": net.device,
        "driver": f"{device.driver_version.strip()} ({' '.join(device.platform.version.split())})",
        "precision": executor_of(net).options.precision,
    }


def _digest(file: Path) -> str:
    content = file.read_bytes()
    if file.suffix not in (".caffemodel", ".npz"):
        content = content.replace(b"\r\n", b"\n")  # git changes the line ends of text on Windows
    return hashlib.sha256(content).hexdigest()
