import asyncio
import contextlib

from nextpick.live import turns


def test_the_loop_answers_between_the_parts_of_long_work(monkeypatch):
    monkeypatch.setattr(turns, "WORKING_SECONDS", -1)
    monkeypatch.setattr(turns, "LONGEST_PAUSE", 60)
    order = []

    def work(loop):
        for part in turns.in_turns(loop, "abc"):
            order.append(part)
            loop.call_soon_threadsafe(order.append, "-")

    async def serve():
        await asyncio.to_thread(work, asyncio.get_running_loop())

    asyncio.run(serve())
    assert "".join(order) == "a-b-c-"


def test_the_work_ends_even_if_the_loop_gets_no_turn(monkeypatch):
    monkeypatch.setattr(turns, "WORKING_SECONDS", -1)
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        assert list(turns.in_turns(loop, "abc")) == ["a", "b", "c"]
