import asyncio

from nextpick.live.visitors import NOBODY
from nextpick.ranking.query import InvalidQuery, Query


def test_requests_that_come_a_turn_of_the_loop_apart_are_ranked_together(empty):
    async def views():
        answers = []
        for count in 3, 1, 1:
            answers += [empty.context.recommender.recommend(NOBODY, Query()) for _ in range(count)]
            await asyncio.sleep(0)
        return [view for view, _ in await asyncio.gather(*answers)]

    assert len({id(view) for view in empty.http.portal.call(views)}) == 1


def test_a_faulty_filter_fails_no_other_request_of_its_batch(empty):
    async def outcomes():
        queries = Query(), Query(filter={"colour": "red"}), Query()
        answers = [empty.context.recommender.recommend(NOBODY, query) for query in queries]
        return await asyncio.gather(*answers, return_exceptions=True)

    assert list(map(type, empty.http.portal.call(outcomes))) == [tuple, InvalidQuery, tuple]
