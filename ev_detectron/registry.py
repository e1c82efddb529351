"""A Detectron2 registry whose entries go by the short names that configs use."""

from typing import Any

from detectron2.utils.registry import Registry

from .errors import InputError, suggestion


class NamedRegistry(Registry):
    """Registers a class under its own `name` attribute, or else under its class name."""

    def _do_register(self, name: str, obj: Any) -> None:
        super()._do_register(vars(obj).get("name", name), obj)

    def get(self, name: str) -> Any:
        """Return the entry, or raise an `InputError` that lists the choices."""
        if name not in self:
            names = [registered for registered, _ in self]
            raise InputError(
                f"Unknown {self._name} '{name}'.{suggestion(name, names)} The choices are "
                f"{', '.join(names)}; --import MODULE loads your own."
            )
        return super().get(name)
