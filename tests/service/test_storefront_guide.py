import json
import re
from collections import Counter, defaultdict
from pathlib import Path

from tests.service.harness import ADMIN_KEY, STOREFRONT_KEY, item_ids

GUIDE = Path(__file__).parents[2] / "docs" / "storefront.md"


def test_the_guide_fills_each_slot_as_it_says(embedded_shop):
    shop, slots, cursor = embedded_shop, defaultdict(list), ""
    for path, text in re.findall(r"```http\nPOST (\S+)\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        shop.http.headers["X-API-Key"] = ADMIN_KEY if path == "/items" else STOREFRONT_KEY
        body = json.loads(text.replace("NEXT_CURSOR", cursor))
        answer = shop.ok("POST", path, body)
        cursor = answer.get("next_cursor") or ""
        slots[body.get("placement", path)].append(answer)

    def ids(slot):
        return [item_id for page in slots[slot] for item_id in item_ids(page)]

    def values(slot, name):
        return [item["attributes"][name] for page in slots[slot] for item in page["items"]]

    shop.http.headers["X-API-Key"] = ADMIN_KEY
    events = shop.ok("GET", "/users/u1")["events"]
    bought = {event["item_id"] for event in events if event["behavior"] == "purchase"}
    assert slots["/users/merge"] == [{"merged_events": 1}]
    assert slots["home"][0]["strategy"] == "personal"
    assert len(ids("home")) == 8
    assert max(Counter(values("home", "brand")).values()) <= 2
    assert ids("home-again")
    assert set(ids("home-again")) <= bought
    assert len(ids("product")) == 6
    assert not any(item_id.startswith("i3-") for item_id in ids("product"))
    assert len(ids("cart")) == 4
    assert max(values("cart", "price")) < 30
    assert values("category", "category") == ["mugs"] * len(set(ids("category")))
    assert [bool(page["next_cursor"]) for page in slots["category"]] == [True, False]
    assert sorted(ids("search")) == ["i28", "i38", "i8", "i9"]
    assert (slots["no-consent"][0]["strategy"], len(ids("no-consent"))) == ("session", 6)
