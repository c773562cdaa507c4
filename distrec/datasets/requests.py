"""Logs with one row a request, turned into one row a shown item."""

import pyarrow as pa
import pyarrow.compute as pc

REQUEST, TIME, LABEL = "impression_id", "impression_time", "clicked"
DATA = {"label": LABEL, "time": TIME, "request": REQUEST}
CONTEXT = {"hour": "category", "slate_size": "number"}
# Every prepared row has a slot for each member that is read.
HISTORY = {"kind": "sequence", "max_length": 50}
TEXT = {"kind": "text", "max_length": 32}


def explode(requests: pa.Table, item_id: str, shown: pa.Array, clicked: pa.Array) -> pa.Table:
    """`shown` and `clicked` have a list of items for each request. The other columns are repeated."""
    rows, items = pc.list_parent_indices(shown), shown.flatten()
    # As text, a pair of row and item is one value, whatever the ID's type.
    shown_pairs, clicked_pairs = (
        pc.binary_join_element_wise(
            pc.list_parent_indices(lists).cast(pa.string()), lists.flatten().cast(pa.string()), " "
        )
        for lists in (shown, clicked)
    )
    requests = requests.append_column("hour", pc.hour(requests[TIME]))
    requests = requests.append_column("slate_size", pc.list_value_length(shown))
    labels = pc.is_in(shown_pairs, clicked_pairs).cast(pa.int8())
    return requests.take(rows).append_column(item_id, items).append_column(LABEL, labels)
