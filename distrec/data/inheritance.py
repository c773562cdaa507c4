"""The users, items and pairs that a warm start takes over from the earlier model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distrec import storage
from distrec.data.census import Census, Origin
from distrec.data.pairs import SPILLED
from distrec.features.catalogue import Catalogue
from distrec.features.encoder import Encoder
from distrec.features.keys import KeyIndex
from distrec.features.layout import UNKNOWN

_BYTES_PER_PAIR = 8


@dataclass(frozen=True)
class Inheritance:
    model: str
    encoder: Encoder
    """The grown one. An entity that it has forgotten is left behind, with its pairs."""
    learns: bool
    """If not, the entities of the held-out rows have yet to be learnt, and stay too."""

    @property
    def pair_count(self) -> int:
        return storage.filesystem(self.model).size(self._seen) // _BYTES_PER_PAIR

    def add_entities(self, side: str, census: Census) -> None:
        catalogue, tables = self._catalogue(side), self.encoder.side_tables
        known = self.encoder.codings[self.encoder.config.id_fields[side]].codes(catalogue.keys) != UNKNOWN
        census.add_listed(tables, catalogue.rows.filter(known), Origin.EARLIER_RUN)
        if not self.learns:
            census.add_listed(tables, catalogue.rows.filter(~known), Origin.CUT_TEST_ROW)

    def pairs(self, indexes: dict[str, KeyIndex]) -> Iterator[np.ndarray]:
        """A batch at a time, by the entities' places in the new catalogues."""
        places = {side: index.find(self._catalogue(side).keys) for side, index in indexes.items()}
        with storage.open_file(self._seen) as file:
            reader = pa.ipc.open_file(file)
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                pairs = np.zeros(batch.num_rows, SPILLED)
                for side, own in places.items():
                    pairs[side] = own[batch[side].to_numpy()]
                yield pairs[(pairs["user"] >= 0) & (pairs["item"] >= 0)]

    @property
    def _seen(self) -> str:
        return f"{self.model}/catalogue/seen.arrow"

    def _catalogue(self, side: str) -> Catalogue:
        return Catalogue.load(f"{self.model}/catalogue/{side}.arrow")
