import socket

import pytest

from secondsight import InputError
from secondsight.core.distributed import resolve_bind_address


def stub_resolver(monkeypatch, addresses):
    records = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 1)) for address in addresses]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: records)


@pytest.mark.parametrize(
    ("coordinator", "addresses", "expected"),
    [
        ("node1:29500", ["192.0.2.7"], "node1:29500"),
        ("node1:29500", ["127.0.1.1", "fe80::1", "192.0.2.7"], "192.0.2.7:29500"),
        ("node1:29500", ["127.0.1.1", "2001:db8::7"], "[2001:db8::7]:29500"),
        ("localhost:29500", ["127.0.0.1"], "localhost:29500"),
        ("127.0.0.1:29500", ["127.0.0.1"], "127.0.0.1:29500"),
        ("[::1]:29500", ["::1"], "[::1]:29500"),
    ],
)
def test_resolve_bind_address_selects_one_interface(monkeypatch, coordinator, addresses, expected):
    stub_resolver(monkeypatch, addresses)
    assert resolve_bind_address(coordinator, 2) == expected


def test_resolve_bind_address_rejects_a_loopback_host_name(monkeypatch):
    stub_resolver(monkeypatch, ["127.0.1.1"])
    with pytest.raises(InputError, match=r"node1 resolves to the loopback address 127\.0\.1\.1"):
        resolve_bind_address("node1:29500", 2)
