"""A cache from cell values to levels, for columns with very many levels, such as areas."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab.support import hashing


class LevelCache:
    """Caches the levels of about `most` values of one Arrow type, sorted by their hashes."""

    def __init__(
        self, match: Callable[[pa.Array], np.ndarray], kind: pa.DataType, most: int
    ) -> None:
        self._match = match
        self._most = most
        self._values = pa.nulls(1, kind)  # it equals nothing, and ends every search
        self._hashes = np.array([np.iinfo(np.uint64).max], np.uint64)
        self._levels = np.zeros(1, np.int32)

    def levels(self, values: pa.Array) -> np.ndarray:
        """Look up each value's level, calling `match` for those not seen before.

        A hash only says where to look, so a collision misreads nothing.
        """
        hashes = np.zeros(len(values), np.uint64)
        hashing.mix_texts(hashes, values)
        order = np.argsort(hashes)  # searching in order is kinder to the cache
        places = np.empty(len(values), np.int64)
        places[order] = np.searchsorted(self._hashes, hashes[order])
        is_known = pc.equal(self._values.take(places), values).fill_null(False)
        new = np.flatnonzero(~is_known.to_numpy(zero_copy_only=False))
        found = self._levels[places]
        found[new] = self._match(values.take(new))
        if len(new) and len(self._levels) < self._most:
            hashes = np.append(self._hashes, hashes[new])
            order = np.argsort(hashes, kind="stable")
            self._values = pa.concat_arrays([self._values, values.take(new)]).take(order)
            self._levels = np.append(self._levels, found[new])[order]
            self._hashes = hashes[order]
        return found
