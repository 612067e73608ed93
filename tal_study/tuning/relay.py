"""Calls from workers to an object in the driver's process. Ray has no such call, so an actor passes them on."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

PIECE = 2 * 2**20  # the most bytes of a file that one call carries
_CALLS_PER_EXCHANGE = 8
Call = tuple[str, tuple[Any, ...]]


class _Exchange:
    def __init__(self) -> None:
        self.calls: asyncio.Queue[tuple[int, Call]] = asyncio.Queue()
        self.unanswered: dict[int, asyncio.Future[Any]] = {}
        self.numbers = count()

    async def ask(self, call: Call) -> Any:
        number = next(self.numbers)
        answer = self.unanswered[number] = asyncio.get_running_loop().create_future()
        self.calls.put_nowait((number, call))
        return await answer

    async def swap(self, answers: list[tuple[int, Any]]) -> list[tuple[int, Call]]:
        """Hand in answers, and wait for more calls."""
        for number, answer in answers:
            self.unanswered.pop(number).set_result(answer)
        calls = [await self.calls.get()]
        while not self.calls.empty() and len(calls) < _CALLS_PER_EXCHANGE:
            calls.append(self.calls.get_nowait())
        return calls


class Relay:
    """The workers' end. A call raises what the served method raised."""

    def __init__(self, exchange: Any) -> None:
        self._exchange = exchange

    def __deepcopy__(self, memo: Any) -> Relay:
        return self  # Tune copies each trial's config several times

    def call(self, method: str, *arguments: Any) -> Any:
        error, value = ray.get(self._exchange.ask.remote((method, arguments)))
        if error:
            raise error
        return value


@contextmanager
def serving(served: Any) -> Iterator[Relay]:
    """Answer calls one at a time, on a thread of their own."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    # Workers' calls wait inside the actor, so their number must never keep the driver's call out.
    actor = ray.remote(num_cpus=0, max_concurrency=100_000, scheduling_strategy=here)(_Exchange)
    exchange = actor.remote()

    def answer(method: str, arguments: tuple[Any, ...]) -> tuple[Exception | None, Any]:
        try:
            return None, getattr(served, method)(*arguments)
        except Exception as error:
            return error, None

    def serve() -> None:
        answers: list[tuple[int, Any]] = []
        with suppress(ray.exceptions.RayError):  # ending the actor is what ends this thread
            while True:
                answers = [(number, answer(*call)) for number, call in ray.get(exchange.swap.remote(answers))]

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield Relay(exchange)
    finally:
        ray.kill(exchange)
        thread.join(timeout=10)
