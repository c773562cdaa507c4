"""What a column's name suggests. A name only settles what the values leave open."""

import re

CODE = "id uid uuid guid key code type kind category cat class zip zipcode postcode hash cluster bucket"
QUANTITY = (
    "num n count cnt total sum days age year price amount cost duration time ms seconds secs minutes "
    "length len size width height score quantity qty distance"
)
TEXT = "title text description desc query headline caption summary body abstract"
SEQUENCE = "seq sequence history hist recent last latest"
VECTOR = "vector vec embedding emb"
TIME = "time timestamp ts date datetime dt day at epoch"
EVENT = "event request impression log ms utc"
# What a user does once an item is shown, and what marks a name as being about earlier rows.
OUTCOME = (
    "click clicked like liked dislike disliked hate hide skip skipped report follow subscribe comment share "
    "shared forward favorite favourite save saved play played watch watched stay dwell finish finished "
    "complete completed cart order ordered buy bought purchase purchased paid revenue conversion converted"
)
EARLIER = "prev previous prior past last recent hist history avg mean since before"
LAYOUT = "position pos rank slot placement page"
SIDES = {"user": "user u customer member visitor viewer", "item": "item i product ad article"}


def words_of(name: str) -> list[str]:
    """`playTime_ms2` gives play, time and ms."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def suggests(name: str, words: str) -> bool:
    return not set(words.split()).isdisjoint(words_of(name))


def is_event_time(name: str) -> bool:
    """`timestamp` or `event_time_ms`, but not `register_time`."""
    return set(words_of(name)) <= {*TIME.split(), *EVENT.split()}


def is_outcome(name: str) -> bool:
    return suggests(name, OUTCOME) and not suggests(name, EARLIER) and not re.search(r"\d[dhw]\b", name)
