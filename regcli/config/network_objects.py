"""Naming a network that is given as a torch module or a function, and sending it to workers."""

import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from regcli.config import objects
from regcli.config.fingerprint import Fingerprint
from regcli.config.keys import Document
from regcli.config.objects import Held
from regcli.config.schema import Config
from regcli.errors import SettingError, first_line

KEY = "model.name"
PREFIX = f"{objects.MEMORY}.py:"  # With this, the name has the form FILE.py:FUNCTION, and the same rules apply to it.


@dataclass(frozen=True, eq=False)
class Network:
    """A module, or a function that builds one."""

    given: Any

    @cached_property
    def pickled(self) -> bytes:
        """The object for a worker, with the user's own code in it. It is sent through a pipe and never stored."""
        import cloudpickle

        with ExitStack() as registered:
            for name, module in Fingerprint(self.given, with_weights=False).modules.items():
                if name not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    registered.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                return cloudpickle.dumps(self.given)
            except Exception as error:  # The user's objects decide what is raised.
                raise _explain_transfer(error) from None


def hold_network(given: object, name: str | None = None) -> Held:
    return objects.hold(name or f"{PREFIX}{id(given):x}", {KEY: Network(given)})


def find_network(name: str) -> Any:
    return objects.find(name, KEY).given


def name_network_objects(settings: Document, held: list[Held]) -> Document:
    """Return a config's document, or its overrides, with a provisional name in place of a module or a function."""

    def name(value: Any) -> Any:
        if callable(value):
            held.append(hold_network(value))
            return held[-1].name
        return value

    settings = {key: name(value) if key in ("model", KEY) else value for key, value in settings.items()}
    if isinstance(model := settings.get("model"), dict) and "name" in model:
        settings["model"] = model | {"name": name(model["name"])}
    return settings


def name_by_content(config: Config, held: list[Held]) -> Config:
    """Replace a provisional name by one with a hash of the network, which then decides the run's folder."""
    if not any(one.name == config.model.name and KEY in one.objects for one in held):
        return config
    given = find_network(str(config.model.name))
    is_module = objects.is_instance(given, "torch", "Module")
    if config.model.keep_weights and not is_module:
        raise SettingError("model.keep_weights", "it applies to a module. A function sets the weights itself.")
    fingerprint = Fingerprint(given, with_weights=bool(config.model.keep_weights) or not is_module)
    label = re.sub(r"\W", "", type(given).__name__ if is_module else getattr(given, "__name__", "function"))
    held.append(hold_network(given, f"{PREFIX}{label}-{fingerprint.digest[:12]}"))
    return config.model_copy(update={"model": config.model.model_copy(update={"name": held[-1].name})})


def pack_networks(configs: Iterable[Config]) -> dict[str, bytes]:
    """Return the networks in memory that these configs train, in the form that is sent to a worker."""
    names = {str(config.model.name) for config in configs if objects.is_in_memory(config.model.name)}
    return {name: objects.find(name, KEY).pickled for name in names}


@contextmanager
def unpack_networks(packed: dict[str, bytes]) -> Iterator[list[Held]]:
    """Make the networks that came with a task available in this worker, for the length of the block."""
    try:
        held = [hold_network(pickle.loads(content), name) for name, content in packed.items()]
    except Exception as error:
        raise _explain_transfer(error) from None
    yield held


def _explain_transfer(error: Exception) -> SettingError:
    return SettingError(
        KEY,
        f"the network cannot be sent to a worker process ({first_line(error)}). "
        "Pass workers=1, or give it as FILE.py:FUNCTION.",
    )
