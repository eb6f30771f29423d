"""A master over ZeroMQ on the asyncio reactor, used from asyncio tasks. Prints what came of each call."""

import asyncio
import json
import sys
from pathlib import Path

from twisted.internet import asyncioreactor
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from tmaster.client import MasterDown, NoMinions, Order
from tmaster.client.minion import MinionClient, ZeroMq
from tmaster.services import MasterService
from tmaster.testing import key_for


def build(reactor):
    root = Path(sys.argv[1])
    (root / "pki").mkdir(0o700)
    (root / "pki/master.pem").write_bytes(key_for("the master").to_pem())
    config = {"id": "test", "root_dir": root, "pki_dir": "pki", "interface": "127.0.0.1", "pillar_roots": {}}
    config |= {"ret_port": 0, "publish_port": 0, "tmaster": {"salt_helper": {"enabled": False}}}
    return MasterService(config, reactor)


async def main(reactor):
    master, found, waiting = build(reactor), {}, asyncio.Event()

    async def pillar(minion, so_far):
        async with asyncio.timeout(60):  # It works only in a task.
            await asyncio.sleep(0)
        return {"word": "from the pillar"}

    async def mixed():
        await asyncio.sleep(0)
        await deferLater(reactor, 0)
        return list(await master.connected())

    async def forever():
        try:
            waiting.set()
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            found["cancelled"] = True
            raise

    async def twisted_coroutine():
        return list(await master.run("a", "test.ping"))

    master.add_pillar("app", pillar)
    master.add_runner("app.mixed", mixed)
    master.add_runner("app.forever", forever)
    master.startService()
    await master.when_ready()
    await master.keys.preseed({"a": key_for("a").public.pem})
    loop = asyncio.get_running_loop()
    minion = MinionClient(reactor, ZeroMq(reactor), "127.0.0.1", master.ports["zeromq"].request, "a", key_for("a"))
    with master.events("salt/minion/*/start") as starts:
        try:
            await asyncio.wait_for(anext(starts), 0.001)
        except TimeoutError as error:
            found["timeout"] = type(error).__name__
        await minion.serve(lambda job: minion.pillar["word"]).asFuture(loop)
        found["event"] = (await anext(starts)).data["id"]
    job = await master.publish(Order("a", "test.echo", hold=60))
    found["echo"] = (await master.results(job, timeout=60))["a"].value
    found["followed"] = [result.minion async for result in master.follow(Order("*", "test.ping"))]
    found["runner"], error = await asyncio.gather(
        master.runner("app.mixed"), master.run("nobody", "test.ping"), return_exceptions=True
    )
    found["error"] = type(error).__name__ if isinstance(error, NoMinions) else repr(error)
    found["twisted"] = await Deferred.fromCoroutine(twisted_coroutine()).asFuture(loop)
    master.runner("app.forever").addErrback(lambda failure: failure.trap(MasterDown))
    await waiting.wait()
    await minion.close().asFuture(loop)
    await master.stopService()
    print(json.dumps(found))


async def install_and_run():
    asyncioreactor.install(asyncio.get_running_loop())
    from twisted.internet import reactor

    await asyncio.wait_for(main(reactor), 80)


if __name__ == "__main__":
    asyncio.run(install_and_run())
