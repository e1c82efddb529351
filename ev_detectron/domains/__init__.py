"""Domains: the kinds of label, such as depth or normals, and the operators between them."""

from . import appearance, categorical, geometry  # noqa: F401  (they register the domains)
from .base import DOMAIN_REGISTRY, Domain, Encoding, get_domain
from .maps import Maps
from .targets import Targets, stored_origins

__all__ = [
    "DOMAIN_REGISTRY",
    "Domain",
    "Encoding",
    "Maps",
    "Targets",
    "get_domain",
    "stored_origins",
]
