"""Whether a request comes from a program on this machine, and not from a web page."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def is_from_local_program(headers: Mapping[str, str]) -> bool:
    """Whether a request's headers are those of a local program and not of a web page.

    A browser gives itself away by its page's `Origin`, and under DNS rebinding by a foreign `Host`.
    """
    is_page = "origin" in headers or headers.get("sec-fetch-site", "none") != "none"
    return not is_page and is_loopback(hostname(headers.get("host", "localhost")))
