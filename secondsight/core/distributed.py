"""Setup of a distributed run, in which several processes train one model.

Process 0 hosts the coordinator service, writes the files, and evaluates the result alone.
"""

import json
import os
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import jax
import numpy as np
from jax.experimental import multihost_utils

from secondsight.core.errors import InputError, is_reportable, report_error

HEARTBEAT_TIMEOUT_SECONDS = 30
_FATAL_ERRORS = (OSError, ValueError, MemoryError, KeyboardInterrupt, jax.errors.JaxRuntimeError)


@contextmanager
def distributed_context(
    coordinator: str | None, *, process_count: int, process_index: int
) -> Iterator[None]:
    """Connect to the other processes, and run the body together with them.

    If the body fails while they are connected, this prints the cause and exits the process
    immediately, because a normal exit would wait for the others.

    Args:
        coordinator: The HOST:PORT of process 0. With None, the body runs in this process alone.
        process_count: The number of processes in the run.
        process_index: This process's index, from 0.

    Raises:
        InputError: If process 0 cannot listen at `coordinator`.
    """
    if coordinator is None:
        yield
        return
    # The preemption service would catch the signal by which a scheduler ends a job.
    jax.config.update("jax_enable_preemption_service", False)
    if process_index == 0:
        coordinator = resolve_bind_address(coordinator, process_count)
        _check_can_listen(coordinator)
    jax.distributed.initialize(
        coordinator,
        process_count,
        process_index,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
        coordinator_bind_address=coordinator,  # by default JAX listens on every interface
    )
    try:
        yield
    except _FATAL_ERRORS as error:
        if not jax.distributed.is_initialized():
            raise
        if not is_reportable(error):
            cause, _, _ = str(error).partition("\n")
            error = InputError(
                f"the distributed run failed, perhaps as a process was lost: {cause}"
            )
        os._exit(report_error(error))


def check_processes_match(value: object, description: str) -> None:
    """Check that all processes of a distributed run have the same `value`. Each must call this.

    Args:
        value: Anything that can be serialized as JSON.
        description: Completes the error message "the processes differ in ...".

    Raises:
        InputError: In every process, if any two values differ.
    """
    if jax.distributed.is_initialized():
        checksum = np.uint32(zlib.crc32(json.dumps(value).encode()))
        if len(np.unique(multihost_utils.process_allgather(checksum))) > 1:
            raise InputError(f"the processes differ in {description}")


def shutdown_distributed() -> None:
    """Disconnect from the other processes, so that they can exit while process 0 continues."""
    jax.distributed.shutdown()


def resolve_bind_address(coordinator: str, process_count: int) -> str:
    """Return the HOST:PORT at which process 0 listens.

    Debian's `/etc/hosts` maps a machine's own name to 127.0.1.1, which other machines cannot
    reach. Such a name is refused, since listening on every interface instead would expose an
    unauthenticated service to networks that the user did not name.

    Raises:
        InputError: If the host name does not resolve, or only to unreachable addresses.
    """
    host, port = coordinator.rsplit(":", 1)
    if process_count == 1 or host.lower() == "localhost" or _is_ip_address(host.strip("[]")):
        return coordinator
    try:
        records = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen at {coordinator}: {error}") from None
    addresses = [ip_address(host_address) for *_, (host_address, *_) in records]
    if not any(address.is_loopback for address in addresses):
        return coordinator
    for address in addresses:
        if not (address.is_loopback or address.is_link_local):
            return f"[{address}]:{port}" if address.version == 6 else f"{address}:{port}"
    raise InputError(
        f"--coordinator host {host} resolves to the loopback address {addresses[0]}, which other "
        "machines cannot reach; give this machine's IP address, or localhost for one machine"
    )


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _check_can_listen(coordinator: str) -> None:
    """Raise `InputError` if the address cannot be bound, because JAX would crash."""
    host, port = coordinator.rsplit(":", 1)
    try:
        address_family, *_, socket_address = socket.getaddrinfo(host.strip("[]"), port)[0]
        socket.create_server(socket_address, family=address_family).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cannot listen at {coordinator}; the host must be this machine, and the port free"
        ) from error
