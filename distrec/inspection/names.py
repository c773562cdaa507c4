"""What a column's name suggests. A name only settles what the values leave open."""

import re

CODE = "id uid uuid guid key code type kind category cat class zip zipcode postcode hash cluster bucket"
TALLY = "num n count cnt total sum"
QUANTITY = (
    f"{TALLY} days age year price amount cost duration time ms seconds secs minutes "
    "length len size width height score quantity qty distance"
)
TEXT = "title text description desc query headline caption summary body abstract"
SEQUENCE = "seq sequence history hist recent last latest"
VECTOR = "vector vec embedding emb"
TIME = "time timestamp ts date datetime dt day at epoch"
CALENDAR = f"{TIME} month hour hr minute when"
EVENT = "event request impression log ms utc"
ORIGIN = (
    "register registered registration reg signup sign join joined birth birthday born dob since account "
    "upload uploaded publish published release released launch launched listed expiry expires first last"
)
# What a user does once an item is shown, and what marks a name as being about earlier rows.
OUTCOME = (
    "click clicked like liked dislike disliked hate hide skip skipped report follow subscribe comment share "
    "shared forward favorite favourite save saved play played watch watched stay dwell finish finished "
    "complete completed cart order ordered buy bought purchase purchased paid revenue conversion converted"
)
# These are responses only as the name of a flag: `long_view`, but not `page_view_depth`.
OUTCOME_FLAG = "view viewed opened read enter entered engaged tap tapped install installed checkout booked"
EARLIER = "prev previous prior past last recent hist history avg mean since before"
LAYOUT = "position pos rank slot placement page"
SETTING = f"{LAYOUT} top tab device platform os browser mobile app hour weekday weekend holiday"
REQUEST = "request req impression imp search srch query slate list serp pageview page view pv auction"
POSITION = "position pos rank slot"
# What may stand beside those words without changing what the column is.
OF_REQUEST = "id uuid guid key no number hash"
OF_POSITION = "display displayed shown result results item ad in on index idx"
RETRIEVAL = "retrieval recall candidate popularity sales"
OTHER_GROUP = "session sess visit order basket cart transaction invoice device cookie ip"
SIDES = {"user": "user u customer member visitor viewer", "item": "item i product ad article"}


def words_of(name: str) -> list[str]:
    """`playTime_ms2` gives play, time and ms."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def suggests(name: str, words: str) -> bool:
    return not set(words.split()).isdisjoint(words_of(name))


def is_event_time(name: str) -> bool:
    """`timestamp` or `event_time_ms`, but not `register_time`."""
    return set(words_of(name)) <= {*TIME.split(), *EVENT.split()}


def is_origin_time(name: str) -> bool:
    """`register_time` or `user_created_at`, which say nothing of when a row happened."""
    return suggests(name, ORIGIN) or (suggests(name, "created") and suggests(name, " ".join(SIDES.values())))


def is_id_of(side: str, name: str) -> bool:
    """`user`, `customer_id` or `ProductID`."""
    words = [word for word in words_of(name) if word != "id"]
    return len(words) == 1 and len(words[0]) > 1 and words[0].removesuffix("id") in SIDES[side].split()


def is_request_id(name: str) -> bool:
    """`impression_id`, `SearchID` or `requestid`, but not `request_time` or `search_session_id`."""
    words = [word.removesuffix("id") for word in words_of(name) if word not in OF_REQUEST.split()]
    # Alone, `query` is what was typed and `page` is a page's number.
    vague = set(words) <= {"query", "search", "list", "page", "view"}
    bare = vague and not name.lower().endswith(("id", "key"))
    return bool(words) and set(words) <= set(REQUEST.split()) and not bare


def is_other_group(name: str) -> bool:
    """`session_id` or `orderid`, whose rows may share a user and a time without having been one list."""
    groups = {*OTHER_GROUP.split(), *SIDES["user"].split()}
    return any(word.removesuffix("id") in groups for word in words_of(name))


def is_position(name: str) -> bool:
    """`position` or `rank_in_list`, but not `price_rank`."""
    known = f"{POSITION} {OF_POSITION} {REQUEST}".split()
    return suggests(name, POSITION) and set(words_of(name)) <= set(known)


def is_earlier(name: str) -> bool:
    return suggests(name, EARLIER) or bool(re.search(r"\d[dhw]\b", name))


def is_outcome(name: str, words: str = OUTCOME) -> bool:
    return suggests(name, words) and not is_earlier(name)
