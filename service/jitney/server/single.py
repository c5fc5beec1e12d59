"""A server as one process."""

import asyncio
import signal
from collections.abc import Sequence

from jitney.server import ports
from jitney.server.models import Announce, load_at_start, open_keeper
from jitney.server.transports import Transports
from jitney.serving.service import Service
from jitney.settings import Settings


async def serve(models: Sequence[str], settings: Settings, announce: Announce) -> bool:
    """Serve until a signal, answering health checks while the models load. False if none of them loaded."""
    keeper = open_keeper(models, settings, crashed=())
    service = Service(keeper, settings)
    ports.check_transports(settings)
    listener, transports = ports.listen(settings.host, settings.port), Transports(service)
    url, loading = ports.url_of(listener, settings), list[asyncio.Task[bool]]()

    async def on_loaded() -> None:
        announce(keeper, settings, url)

    async def load() -> bool:
        is_of_use = await load_at_start(keeper, settings, on_loaded)
        transports.should_exit |= not is_of_use
        return is_of_use

    def on_listening(grpc_port: int | None) -> None:
        ports.log_listening(listener, grpc_port, keeper.models, settings, service.keys)
        loading.append(asyncio.create_task(load()))

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, transports.stop, number)
    await transports.serve_on(listener, settings.grpc_port, on_listening)
    await keeper.stop()
    return all(each.result() for each in loading if each.done())
